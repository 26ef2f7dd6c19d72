//! What is different through shared memory. `seeds` shows that all the rest is the same.

use rxe_core::Time;
use rxe_core::failure::Failure;
use rxe_core::link::Reach;

use crate::prelude::*;

const RING: Reach = Reach::Ring { capacity: 128 << 10 };
const LONG: usize = 1 << 20;
const MINUTE: Duration = Duration::from_secs(60);

fn bulky(kind: QpKind) -> Spec {
    Spec { memory: LONG, ..Spec::of(kind) }
}

fn pair(spec: Spec, with: Attributes) -> (World, End, End) {
    let (mut world, a, b) = World::pair(spec, with);
    world.set_reach(RING);
    (world, a, b)
}

/// Runs until a request of `end` is reported, and returns how and after how long.
fn outcome(world: &mut World, end: &End) -> (Status, Duration) {
    let start = world.now();
    world.run_until(|_| !end.send_cq.is_empty());
    (end.sent()[0].1, world.now() - start)
}

#[test]
fn a_long_message_takes_few_frames_and_keeps_its_psns() {
    for work in [write, read] {
        let (mut world, a, b) = pair(bulky(QpKind::Rc), attributes());
        a.post(0, work(b.memory.remote(0)), LONG);
        assert_eq!(outcome(&mut world, &a).0, Success);
        let frames: u64 = world.network.rings.values().map(|ring| ring.carried).sum();
        assert!(frames < 200, "{frames} frames for 1024 packets");
        assert_eq!(world.query(&b).receive_psn, attributes().send_psn + 1024);
    }
}

#[test]
fn a_stopped_peer_is_waited_for_wherever_it_stops_even_with_no_retries() {
    for (work, steps) in [write, read].into_iter().flat_map(|work| (0..6).map(move |n| (work, n))) {
        let (mut world, a, b) =
            pair(bulky(QpKind::Rc), Attributes { retry_count: 0, ..attributes() });
        a.post(0, work(b.memory.remote(0)), LONG);
        (0..steps).for_each(|_| _ = world.step(Time::NEVER));
        world.hosts[1].asleep_until = world.now() + MINUTE;
        let (status, took) = outcome(&mut world, &a);
        assert!(status == Success && took >= MINUTE, "{status:?} after {took:?}");
        assert!(world.count(0, Counter::Resends) <= 2);
    }
}

#[test]
fn a_queue_pair_that_is_gone_times_out_as_on_the_wire_beside_a_busy_one() {
    let [wire, ring] = [Reach::Wire, RING].map(|reach| {
        let (mut world, a, b) = World::pair(Spec::RC, attributes());
        let (c, d) = world.connection([0, 1], Spec::RC, attributes());
        world.set_reach(reach);
        world.destroy(&b);
        a.send(0, 8);
        let start = world.now();
        while a.send_cq.is_empty() {
            c.post(0, write(d.memory.remote(0)), 8);
            world.run_for(Duration::from_micros(500));
            assert_eq!(c.sent(), [(0, Success)]);
        }
        assert!(matches!(a.log.failures()[..], [Failure::NoReply { tries: 8, .. }]));
        world.now() - start
    });
    assert!(ring.abs_diff(wire) < wire / 10, "{ring:?} against {wire:?}");
}

#[test]
fn a_peer_that_dies_is_reported_within_a_second_however_long_the_timeout() {
    let (mut world, a, b) = pair(Spec::RC, Attributes { timeout: 22, ..attributes() });
    world.hosts[1].asleep_until = Time::NEVER;
    a.post(0, write(b.memory.remote(0)), 8);
    world.run_for(MINUTE);
    world.network.rings.clear();
    world.set_reach(Reach::Gone);
    let (status, took) = outcome(&mut world, &a);
    assert!(status == RetryExceeded && took < Duration::from_secs(1), "{status:?} after {took:?}");
}

#[test]
fn what_a_ring_took_with_it_is_sent_again_on_the_wire() {
    let (mut world, a, b) = pair(bulky(QpKind::Rc), attributes());
    world.hosts[1].asleep_until = world.now() + MINUTE;
    a.post(0, write(b.memory.remote(0)), LONG);
    world.run_for(MINUTE - Duration::from_millis(1));
    world.network.rings.clear();
    world.set_reach(Reach::Wire);
    assert_eq!(outcome(&mut world, &a).0, Success);
}

#[test]
fn an_unreliable_message_longer_than_the_ring_waits_for_room_and_arrives() {
    let (mut world, a, b) = pair(bulky(QpKind::Uc), attributes());
    world.hosts[1].asleep_until = world.now() + STALL / 2;
    b.expect(0, LONG);
    a.send(0, LONG);
    world.settle();
    assert_eq!((a.sent(), b.receipt().byte_len), (all(1, Success), LONG as u32));
}

#[test]
fn a_stopped_receiver_holds_up_datagrams_for_others_only_once() {
    let mut world = World::new(3, Family::V4, 0);
    let [sender, stopped, other] = [0, 1, 2].map(|host| world.end(host, Spec::of(QpKind::Ud)));
    [&sender, &stopped, &other].into_iter().for_each(|end| world.bring_up(end, attributes()));
    world.set_reach(RING);
    world.hosts[1].asleep_until = Time::NEVER;

    let start = world.now();
    for id in 0..100 {
        other.expect(id, 8192);
        for to in [&stopped, &other] {
            let target = world.datagram_target(&sender, to);
            sender
                .submit(SendRequest { target, ..request(id, SEND) }, &[sender.memory.sge(0, 4096)]);
        }
        world.run_until(|_| !other.receive_cq.is_empty());
        assert_eq!((other.received(), sender.sent().len()), (vec![(id, Success)], 2));
    }
    assert!((STALL..STALL * 2).contains(&(world.now() - start)));
    assert_eq!(world.count(0, Counter::SocketOverflows), 100 - 31);
}

#[test]
fn a_frame_that_is_not_whole_packets_is_dropped_and_counted() {
    let (mut world, _, b) = pair(Spec::RC, attributes());
    let headers = Headers::new(rxe_core::wire::Opcode(SEND_MIDDLE), b.qp.qpn(), psn(0));
    let (route, now) = (world.family.route(0, 1), world.now());
    for (packets, len) in [(0, 1024), (3, 1024), (1000, 1000), (1, 8192), (2, 16384)] {
        let bytes = Script::encode(headers, &vec![0; len]);
        deliver_frame(&mut world.hosts[1].shard, &route, packets, &bytes, now);
    }
    let counts = [Counter::Truncated, Counter::Oversized, Counter::PacketsReceived];
    assert_eq!(counts.map(|counter| world.count(1, counter)), [3, 2, 0]);
}
