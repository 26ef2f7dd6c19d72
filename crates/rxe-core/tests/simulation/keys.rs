//! What keys and windows grant, to the byte.

use rxe_core::memory::{Bind, Grant, Pd, WindowKind};

use crate::prelude::*;

/// Runs one request from `a` on a fresh connection's worth of state, and returns how it ended.
fn outcome(world: &mut World, a: &End, work: Work, len: usize) -> Status {
    a.post(0, work, len);
    world.settle();
    let [(_, status)] = a.sent()[..] else { panic!("one completion is due") };
    status
}

/// The status of a request on a connection of its own.
fn attempt(world: &mut World, work: Work, len: usize) -> Status {
    let (a, _) = world.connection([0, 1], Spec::RC, attributes());
    a.memory.scribble(0, len);
    outcome(world, &a, work, len)
}

fn two_hosts() -> World {
    World::new(2, Family::V4, 0)
}

fn grant(start: u64, length: u64) -> Grant {
    Grant { pd: PD, start, length, access: REGION_ACCESS }
}

/// A request to bind a new window of host 1's to bytes 100 to 199 of `memory`.
fn window(world: &mut World, kind: WindowKind, memory: &Memory) -> (Bind, Remote) {
    let (rkey, address) = (Rkey(world.hosts[1].window(kind).1.0 + 1), memory.address(100));
    let bind = Bind {
        rkey,
        kind,
        region: memory.lkey(),
        address,
        length: 100,
        access: Access::REMOTE_WRITE,
    };
    (bind, Remote { address, rkey })
}

#[test]
fn a_range_one_byte_outside_a_region_or_past_the_end_of_addresses_is_refused() {
    for start in [0x1000, 0, u64::MAX - 63] {
        let mut world = two_hosts();
        let memory = world.hosts[1].register_grant(grant(start, 64), 0);
        let outside = [
            (start.wrapping_sub(1), 1),
            (start.wrapping_sub(1), 8),
            (start + 1, 64),
            (start.wrapping_add(64), 1),
            (u64::MAX - 3, 8),
            (start, 3 * MTU),
        ];
        for (address, len) in outside {
            let remote = Remote { address, ..memory.remote(0) };
            assert_eq!(
                [write(remote), read(remote)].map(|work| attempt(&mut world, work, len)),
                [RemoteAccess; 2]
            );

            let (a, b) = world.connection([1, 0], Spec::RC, attributes());
            a.submit(
                request(0, read(b.memory.remote(0))),
                &[Sge { address, ..memory.sge(0, len) }],
            );
            world.settle();
            assert_eq!(a.sent(), all(1, LocalProtection));

            let (a, _) = world.connection([1, 0], Spec::RC, attributes());
            let bind = Bind {
                address,
                length: len as u64,
                ..window(&mut world, WindowKind::Type2, &memory).0
            };
            assert_eq!(outcome(&mut world, &a, Work::Bind(bind), 0), WindowBind);
        }
        assert_eq!(attempt(&mut world, increment(memory.remote(64)), 8), RemoteAccess);
        assert!(memory.is_untouched());
        assert_eq!(attempt(&mut world, write(memory.remote(0)), 64), Success);
    }
}

#[test]
fn an_unaligned_region_known_by_other_addresses_gets_exact_bytes_and_no_torn_atomic() {
    let (mut world, a, _) = World::pair(Spec::RC, attributes());
    let memory = world.hosts[1].register_grant(grant(0x5_0000_0000, 5000), 3);
    let data = a.memory.scribble(0, 4999);
    assert_eq!(outcome(&mut world, &a, write(memory.remote(1)), 4999), Success);
    assert!(memory.contents() == [&[0], &data[..]].concat());
    assert_eq!(outcome(&mut world, &a, increment(memory.remote(0)), 8), RemoteInvalidRequest);
}

#[test]
fn a_stale_key_a_foreign_key_and_a_key_without_the_right_are_refused() {
    let mut world = two_hosts();
    let freed = world.hosts[1].register(256, REGION_ACCESS);
    world.hosts[1].deregister(&freed);
    let foreign = world.hosts[1].register_grant(Grant { pd: Pd(2), ..grant(0, 256) }, 0);
    let local = world.hosts[1].register(256, Access::LOCAL_WRITE);
    for memory in [freed, foreign, local] {
        let remote = memory.remote(0);
        for work in [
            write(remote),
            read(remote),
            increment(remote),
            Work::AtomicWrite { remote, value: [1; 8] },
        ] {
            assert_eq!(attempt(&mut world, work, 8), RemoteAccess);
        }
        let (_, b) = world.connection([0, 1], Spec::RC, attributes());
        let (bind, _) = window(&mut world, WindowKind::Type2, &memory);
        assert_eq!(outcome(&mut world, &b, Work::Bind(bind), 0), WindowBind);
        assert!(memory.is_untouched());
    }
}

#[test]
fn a_window_grants_its_own_range_rights_and_key_and_no_more() {
    let (mut world, _, b) = World::pair(Spec::RC, attributes());
    let (bind, inside) = window(&mut world, WindowKind::Type1, &b.memory);
    assert_eq!(outcome(&mut world, &b, Work::Bind(bind), 0), Success);
    let (before, old_key) = (
        Remote { address: inside.address - 1, ..inside },
        Remote { rkey: Rkey(inside.rkey.0 - 1), ..inside },
    );
    for (work, len) in
        [(write(inside), 101), (write(before), 1), (read(inside), 1), (write(old_key), 1)]
    {
        assert_eq!(attempt(&mut world, work, len), RemoteAccess);
    }
    assert!(b.memory.is_untouched());
    assert_eq!(attempt(&mut world, write(inside), 100), Success);

    assert_eq!(outcome(&mut world, &b, Work::Bind(Bind { length: 0, ..bind }), 0), Success);
    assert_eq!(attempt(&mut world, write(inside), 1), RemoteAccess);
    assert!(!b.memory.region.has_windows());
}

#[test]
fn a_type_2_window_serves_only_the_queue_pair_that_bound_it_until_it_is_invalidated() {
    let (mut world, a, b) = World::pair(Spec::RC, attributes());
    let (bind, inside) = window(&mut world, WindowKind::Type2, &b.memory);
    assert_eq!(outcome(&mut world, &b, Work::Bind(bind), 0), Success);
    assert_eq!(attempt(&mut world, write(inside), 1), RemoteAccess);
    assert_eq!(outcome(&mut world, &a, write(inside), 100), Success);

    b.expect(0, 0);
    assert_eq!(outcome(&mut world, &a, Work::Send(Notice::Invalidate(bind.rkey)), 0), Success);
    assert_eq!(b.receipt().notice, Notice::Invalidate(bind.rkey));
    assert_eq!(outcome(&mut world, &a, write(inside), 1), RemoteAccess);
}

#[test]
fn a_bind_or_invalidation_that_breaks_a_rule_fails() {
    use WindowKind::*;
    type Steps = fn(Bind) -> Vec<Work>;
    let cases: [(WindowKind, Steps); 6] = [
        (Type2, |bind| {
            vec![Work::Bind(bind), Work::Invalidate(bind.rkey), Work::Invalidate(bind.rkey)]
        }),
        (Type1, |bind| vec![Work::Bind(bind), Work::Invalidate(bind.rkey)]),
        (Type2, |bind| vec![Work::Bind(bind), Work::Bind(bind)]),
        (Type2, |bind| vec![Work::Bind(Bind { length: 0, ..bind })]),
        (Type1, |bind| vec![Work::Bind(Bind { access: Access::ZERO_BASED, ..bind })]),
        (Type2, |bind| vec![Work::Invalidate(Rkey(bind.region.0))]),
    ];
    for (kind, steps) in cases {
        let (mut world, _, b) = World::pair(Spec::RC, attributes());
        let steps = steps(window(&mut world, kind, &b.memory).0);
        let mut statuses: Vec<_> =
            steps.into_iter().map(|work| outcome(&mut world, &b, work, 0)).collect();
        assert_eq!(statuses.pop(), Some(WindowBind));
        assert!(statuses.iter().all(|&status| status == Success));
    }
}

#[test]
fn a_window_that_outlives_its_queue_pair_stops_working_and_can_be_freed() {
    let (mut world, a, b) = World::pair(Spec::RC, attributes());
    let (handle, rkey) = world.hosts[1].window(WindowKind::Type2);
    let (bind, inside) = window(&mut world, WindowKind::Type2, &b.memory);
    assert_eq!(outcome(&mut world, &b, Work::Bind(Bind { rkey, ..bind }), 0), Success);
    let through_window = write(Remote { rkey, ..inside });
    assert_eq!(outcome(&mut world, &a, through_window, 1), Success);
    world.destroy(&b);
    // Any other queue pair was refused all along. This one has the same number and the same peer.
    let successor = world.successor(&b);
    world.connect(&successor, &a, Attributes { receive_psn: psn(1), ..attributes() });
    assert_eq!(outcome(&mut world, &a, through_window, 1), RemoteAccess);
    handle.unbind(world.hosts[1].shard.keys_mut());
    assert!(!b.memory.region.has_windows());
}
