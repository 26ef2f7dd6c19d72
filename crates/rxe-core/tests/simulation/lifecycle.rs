//! Creating, changing and destroying things while packets and timers are in flight.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use rxe_core::cm::{Binding, Manager, PortSpace};
use rxe_core::limits::QPS_PER_SHARD;
use rxe_core::qp::{QpConfig, SendCapacity};
use rxe_core::shard::CreateError;
use rxe_core::{Qpn, Time};

use crate::prelude::*;

const LARGE: usize = 400 << 10;

fn large_pair() -> (World, End, End) {
    World::pair(Spec { memory: LARGE, ..Spec::RC }, attributes())
}

fn bare(depth: u32, sges: u32, inline_bytes: u32, log: &Arc<Log>) -> QpConfig {
    let (capacity, observer) = (SendCapacity { depth, sges, inline_bytes }, log.clone());
    QpConfig {
        kind: QpKind::XrcReceive,
        pd: PD,
        capacity,
        send_cq: None,
        signal_all: false,
        receives: None,
        observer,
    }
}

#[test]
fn a_queue_pair_destroyed_in_a_two_way_transfer_touches_nothing_afterwards() {
    let (mut world, a, b) = large_pair();
    let (c, d) = world.connection([0, 1], Spec::RC, attributes());
    b.memory.scribble(0, LARGE);
    a.expect(0, LARGE);
    a.post(0, read(b.memory.remote(0)), LARGE);
    b.send(0, LARGE);
    c.post(0, write(d.memory.remote(0)), 8 * MTU);
    world.run_for(Duration::from_micros(35));
    world.destroy(&a);
    let frozen = a.memory.contents();
    assert!(!a.memory.is_untouched());
    world.settle();
    assert!(a.memory.contents() == frozen && a.send_cq.is_empty() && a.receive_cq.is_empty());
    assert!(world.count(0, Counter::UnknownQp) > 0);
    assert_eq!((b.sent(), c.sent()), (all(1, RetryExceeded), all(1, Success)));
    assert_eq!(a.qp.post_receive(1, &[]), Err(PostError::State(State::Reset)));
}

#[test]
fn timers_of_a_destroyed_or_reset_queue_pair_do_nothing_to_its_successor() {
    for (destroy, refused) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut script = Script::new(Spec::RC, Attributes { retry_count: 0, ..attributes() });
        let before =
            Attributes { send_psn: psn(0), timeout: 20, ..script.world.query(&script.end) };
        script.end.send(7, 8);
        script.output();
        if refused {
            script.acknowledge(0, RNR + 20);
            script.output();
        }
        if destroy {
            script.world.destroy(&script.end);
            assert_eq!(script.world.hosts[0].shard.deadline(), Time::NEVER);
            script.end = script.world.successor(&script.end);
        } else {
            script.world.move_to(&script.end, State::Reset);
        }
        script.world.bring_up(&script.end, before);
        script.end.send(0, 8);
        assert_eq!(script.packets(), [(SEND_ONLY, 0)]);
        assert_eq!(script.output_for(Duration::from_secs(1)), []);
        script.acknowledge(0, ACK);
        assert_eq!(script.end.sent(), all(1, Success));
    }
}

#[test]
fn a_region_deregistered_during_a_transfer_is_not_touched_again() {
    for reads in [false, true] {
        let (mut world, a, b) = large_pair();
        let remote = b.memory.remote(0);
        a.memory.scribble(0, LARGE);
        a.post(0, if reads { read(remote) } else { write(remote) }, LARGE);
        world.run_for(Duration::from_micros(25));
        world.hosts[1].deregister(&b.memory);
        b.memory.write(0, &vec![0xdd; LARGE]);
        world.settle();
        assert_eq!(a.sent(), all(1, RemoteAccess));
        assert!(b.memory.contents() == vec![0xdd; LARGE]);
        assert!(!a.memory.contents().chunks(8).any(|word| word == [0xdd; 8]));
    }
}

#[test]
fn a_local_buffer_deregistered_during_a_transfer_fails_its_request() {
    for reads in [false, true] {
        let (mut world, a, b) = large_pair();
        let remote = b.memory.remote(0);
        a.post(0, if reads { read(remote) } else { write(remote) }, LARGE);
        world.run_for(Duration::from_micros(25));
        world.hosts[0].deregister(&a.memory);
        world.settle();
        assert_eq!(a.sent(), all(1, LocalProtection));
    }
}

#[test]
fn thousands_of_faults_leave_no_reference_behind() {
    let (mut world, a, b) = World::pair(Spec::RC, Attributes { rnr_retry: 0, ..attributes() });
    for round in 0..2000 {
        a.post(0, if round % 2 == 0 { SEND } else { write(Remote::default()) }, 8);
        world.settle();
        assert_eq!(a.sent(), all(1, if round % 2 == 0 { RnrRetryExceeded } else { RemoteAccess }));
        for (end, peer) in [(&a, &b), (&b, &a)] {
            world.move_to(end, State::Reset);
            world.connect(end, peer, Attributes { rnr_retry: 0, ..attributes() });
        }
    }
    for end in [a, b] {
        world.destroy(&end);
        world.hosts[end.host].deregister(&end.memory);
        drop(end.qp);
        let queues = [
            Arc::strong_count(&end.send_cq),
            Arc::strong_count(&end.receive_cq),
            Arc::strong_count(&end.receives),
        ];
        // The simulated host keeps a reference to the region too.
        assert_eq!((queues, Arc::strong_count(&end.memory.region)), ([1; 3], 2));
    }
}

#[test]
fn a_queue_pair_that_cannot_be_built_leaves_nothing_and_the_limit_is_refused_quickly() {
    let (mut world, log) = (World::new(1, Family::V4, 0), Arc::new(Log::default()));
    let shard = &mut world.hosts[0].shard;
    for (depth, sges, inline_bytes) in [(u32::MAX, 1, 0), (1, 33, 0), (1, 1, 1025)] {
        assert!(matches!(
            shard.create_qp(bare(depth, sges, inline_bytes, &log)),
            Err(CreateError::Size(_))
        ));
    }
    assert_eq!(Arc::strong_count(&log), 1);
    let numbers: BTreeSet<_> =
        (0..QPS_PER_SHARD).map(|_| shard.create_qp(bare(1, 0, 0, &log)).unwrap().qpn()).collect();
    assert_eq!(numbers.len(), QPS_PER_SHARD);
    assert!(matches!(shard.create_qp(bare(1, 0, 0, &log)), Err(CreateError::Full)));
    shard.destroy_qp(*numbers.first().unwrap(), &mut world.network);
    assert!(!numbers.contains(&shard.create_qp(bare(1, 0, 0, &log)).unwrap().qpn()));
}

#[test]
fn queue_pair_numbers_are_random_and_not_reused_soon() {
    let draw = |seed| {
        let (mut world, log) = (World::new(1, Family::V4, seed), Arc::new(Log::default()));
        let cycle = |_| {
            let qpn = world.hosts[0].shard.create_qp(bare(1, 0, 0, &log)).unwrap().qpn();
            world.hosts[0].shard.destroy_qp(qpn, &mut world.network);
            qpn
        };
        (0..3000).map(cycle).collect::<Vec<Qpn>>()
    };
    let (numbers, others) = (draw(1), draw(2));
    assert_eq!(numbers.iter().collect::<BTreeSet<_>>().len(), numbers.len());
    assert!(numbers.iter().zip(&others).filter(|(a, b)| a == b).count() < 5);
    let steps: BTreeSet<_> =
        numbers.windows(2).map(|pair| pair[1].get().wrapping_sub(pair[0].get())).collect();
    assert!(steps.len() > 2000);
}

#[test]
fn connection_ids_are_random() {
    let draw = |seed| {
        let (mut manager, address) = (Manager::new(seed), SocketAddr::from(([192, 0, 2, 1], 0)));
        let binding = || Binding { space: PortSpace::Tcp, address, reuse: false, v6_only: false };
        (0..100).map(|_| manager.bind(binding()).unwrap().0.0).collect::<Vec<u32>>()
    };
    let (ids, others) = (draw(1), draw(2));
    assert!(ids.iter().all(|id| !others.contains(id)));
    let steps: BTreeSet<_> = ids.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).collect();
    assert_eq!(steps.len(), ids.len() - 1);
}

#[test]
fn a_change_under_load_is_applied_whole_or_refused_whole() {
    let (mut world, a, b) = large_pair();
    let data = b.memory.scribble(0, LARGE);
    (0..2).for_each(|id| a.post(id, read(b.memory.remote(0)), LARGE));
    world.run_for(Duration::from_micros(25));
    let (before, access) = (world.query(&b), Some(Access::REMOTE_READ));
    assert!(
        world
            .modify(&b, Changes { access, max_peer_reads: Some(1), ..Changes::default() })
            .is_err()
    );
    assert_eq!(world.query(&b), before);
    world.modify(&b, Changes { access, ..Changes::default() }).unwrap();

    world.drain(&a, false).unwrap();
    world.run_until(|world| !world.query(&a).draining);
    let (before, max_reads) = (world.query(&a), Some(1));
    assert!(
        world
            .modify(&a, Changes { max_reads, retry_count: Some(8), ..Changes::default() })
            .is_err()
    );
    assert_eq!(world.query(&a), before);
    world
        .modify(&a, Changes { max_reads, route: Some(before.route), ..Changes::default() })
        .unwrap();
    world.move_to(&a, State::ReadyToSend);
    a.post(2, write(b.memory.remote(0)), 8);
    world.settle();
    assert_eq!(a.sent(), [(0, Success), (1, Success), (2, RemoteInvalidRequest)]);
    assert!(a.memory.contents() == data);
}

#[test]
fn an_ack_that_is_being_held_leaves_before_its_queue_pair_goes() {
    let endings: [fn(&mut World, &End); 4] = [
        |world, end| world.destroy(end),
        |world, end| world.move_to(end, State::Error),
        |world, end| world.move_to(end, State::Reset),
        |world, _| world.hosts[0].shard.release_acks(&mut world.network),
    ];
    for ending in endings {
        let mut script = Script::rc();
        let turn = Duration::from_micros(2);
        // Prompt replies teach the responder to hold its ACKs for them.
        for n in 0..8 {
            script.packet(WRITE_ONLY, n, &[]);
            script.end.send(0, 0);
            script.output_for(turn);
            script.acknowledge(n, ACK);
        }
        script.packet(WRITE_ONLY, 8, &[]);
        assert_eq!(script.output_for(turn), []);
        ending(&mut script.world, &script.end);
        let [ack] = &script.world.network.take_trace()[..] else { panic!("the ACK is due") };
        assert_eq!((ack.operation(), ack.headers.psn), (Operation::Ack, psn(8)));
    }
}

#[test]
fn two_local_queue_pairs_and_one_connected_to_itself_work_and_are_checked_like_any() {
    for (family, to_itself) in
        Family::BOTH.into_iter().flat_map(|family| [(family, false), (family, true)])
    {
        let mut world = World::new(1, family, 0);
        let [a, other] = [0; 2].map(|host| world.end(host, Spec::RC));
        let b = if to_itself { &a } else { &other };
        world.connect(&a, b, attributes());
        world.connect(&other, &a, attributes());
        let data = a.memory.scribble(0, 3 * MTU);
        a.post(0, write(b.memory.remote(8 * MTU)), data.len());
        world.settle();
        assert!(a.sent() == all(1, Success) && b.memory.read(8 * MTU, data.len()) == data);
        a.post(0, read(Remote::default()), 8);
        world.settle();
        // Its own responder has failed the queue pair by the time that the NAK arrives.
        assert_eq!(a.sent(), all(1, if to_itself { Flushed } else { RemoteAccess }));
    }
}
