//! Sharing a receiver's socket buffer, and a shard's attention.

use rxe_core::{Qpn, Time};

use crate::prelude::*;

const MEGABYTE: usize = 1 << 20;
const BULKY: Spec =
    Spec { kind: QpKind::Rc, depth: 64, cq_entries: 64, memory: MEGABYTE, srq: None };

/// Moves four megabytes over each of some connections to host 0, which looks at its socket late.
fn converge(senders: &[usize], reads: bool, mtu: Mtu, footprint: fn(usize) -> usize) -> World {
    let mut world = World::new(5, Family::V4, 1);
    (world.hosts[0].lag, world.hosts[0].footprint) = (Duration::from_micros(150), footprint);
    let pairs: Vec<_> = senders
        .iter()
        .map(|&host| world.connection([host, 0], BULKY, Attributes { mtu, ..attributes() }))
        .collect();
    for ((from, to), id) in pairs.iter().flat_map(|pair| (0..4).map(move |id| (pair, id))) {
        match reads {
            true => to.post(id, read(from.memory.remote(0)), MEGABYTE),
            false => from.post(id, write(to.memory.remote(0)), MEGABYTE),
        }
    }
    let data: Vec<_> = pairs.iter().map(|(from, _)| from.memory.scribble(0, MEGABYTE)).collect();
    world.settle();
    for ((from, to), data) in pairs.iter().zip(data) {
        assert!(
            [from.sent(), to.sent()].concat() == all(4, Success) && to.memory.contents() == data
        );
    }
    world
}

#[test]
fn a_208_kib_buffer_is_enough_for_writes_and_reads_on_any_number_of_queue_pairs() {
    for (reads, senders, mtu) in [
        (false, &[1][..], Mtu::B1024),
        (true, &[1], Mtu::B1024),
        (false, &[1; 3], Mtu::B4096),
        (true, &[1; 3], Mtu::B4096),
    ] {
        let world = converge(senders, reads, mtu, |len| len + 64);
        assert_eq!(world.hosts[0].overflows, 0);
    }
}

#[test]
fn a_buffer_that_overflows_costs_few_packets_and_progress_continues() {
    // Without receive coalescing, Linux charges a packet for about twice its length.
    for (reads, senders) in
        [(false, &[1][..]), (true, &[1]), (false, &[1, 2, 3]), (true, &[1, 2, 3])]
    {
        let world = converge(senders, reads, Mtu::B4096, |len| len.next_power_of_two() + 256);
        let (lost, needed) = (world.hosts[0].overflows, (senders.len() * MEGABYTE / 1024) as u64);
        assert!(lost > 0 && lost < needed / 5, "{lost} of {needed}");
    }
}

#[test]
fn the_window_grows_on_a_path_with_a_long_round_trip() {
    let (mut world, a, b) = World::pair(BULKY, Attributes { timeout: 18, ..attributes() });
    world.network.delay = Duration::from_millis(15);
    let start = world.now();
    a.post(0, write(b.memory.remote(0)), MEGABYTE);
    world.run_until(|_| a.sent() == all(1, Success));
    // The first window alone would take sixteen round trips.
    assert!(world.now() - start < 2 * world.network.delay * 12);
}

/// How long a small WRITE takes to complete.
fn latency(world: &mut World, from: &End, to: &End) -> Duration {
    let start = world.now();
    from.post(0, write(to.memory.remote(0)), 8);
    world.run_until(|_| from.sent() == all(1, Success));
    world.now() - start
}

#[test]
fn queue_pairs_to_silent_addresses_do_not_delay_a_live_one() {
    let (mut world, a, b) = World::pair(Spec::RC, attributes());
    let alone = latency(&mut world, &a, &b);
    let silent: Vec<_> = (2..100)
        .map(|address| {
            let end = world.end(0, Spec::RC);
            world.bring_up(
                &end,
                Attributes { route: world.family.route(0, address), ..attributes() },
            );
            (0..2).for_each(|id| end.send(id, 16 * MTU));
            end
        })
        .collect();
    for _ in 0..20 {
        world.run_for(Duration::from_millis(3));
        assert!(latency(&mut world, &a, &b) < 2 * alone);
    }
    world.settle();
    assert!(silent.iter().all(|end| end.sent() == [(0, RetryExceeded), (1, Flushed)]));
}

#[test]
fn a_queue_pair_whose_peer_is_gone_holds_up_its_neighbours_only_briefly() {
    let (mut world, a, b) = World::pair(Spec::RC, attributes());
    let orphan = world.end(0, BULKY);
    let peer_qpn = Qpn::new(b.qp.qpn().get() ^ 1);
    world.bring_up(
        &orphan,
        Attributes { route: world.family.route(0, 1), peer_qpn, timeout: 20, ..attributes() },
    );
    orphan.send(0, MEGABYTE);
    world.run_for(Duration::from_millis(1));
    assert!(latency(&mut world, &a, &b) < Duration::from_millis(10));
    assert!(latency(&mut world, &a, &b) < Duration::from_micros(50));
}

#[test]
fn a_greedy_reader_leaves_other_queue_pairs_their_share() {
    let (mut world, a, b) = World::pair(Spec::RC, attributes());
    let (greedy, source) = world.connection([0, 1], BULKY, attributes());
    (0..64).for_each(|id| greedy.post(id, read(source.memory.remote(0)), MEGABYTE));
    for _ in 0..10 {
        assert!(latency(&mut world, &a, &b) < Duration::from_micros(100));
    }
    assert!(greedy.qp.outstanding_sends() > 0);
}

#[test]
fn idle_queue_pairs_want_no_turn_and_set_no_timer() {
    let mut world = World::new(2, Family::V4, 0);
    for _ in 0..500 {
        let (a, b) = world.connection(
            [0, 1],
            Spec { memory: 8, depth: 1, cq_entries: 1, ..Spec::RC },
            attributes(),
        );
        latency(&mut world, &a, &b);
    }
    world.run_for(Duration::from_millis(20));
    assert!(
        world
            .hosts
            .iter()
            .all(|host| !host.shard.is_ready() && host.shard.deadline() == Time::NEVER)
    );
}
