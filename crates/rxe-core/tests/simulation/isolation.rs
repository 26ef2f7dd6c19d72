//! Queue pairs in trouble keep out of their neighbours' way, and fail on time.

use rxe_core::Time;
use rxe_core::failure::Failure;
use rxe_core::link::SendError;
use rxe_core::wire::RnrTimer;

use crate::prelude::*;

const MEGABYTE: usize = 1 << 20;
const BULKY: Spec =
    Spec { kind: QpKind::Rc, depth: 64, cq_entries: 64, memory: MEGABYTE, srq: None };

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

/// What eight tries may take at most, with the usual attributes.
const ALL_TRIES: Duration = Duration::from_nanos(8 * 4 * (4096 << 12));
const MESSAGE: Spec =
    Spec { kind: QpKind::Rc, depth: 2, cq_entries: 2, memory: 64 << 10, srq: None };

/// Queue pairs on host 0 that each send a message to one on host 1 that has been destroyed.
fn orphans(world: &mut World, count: usize) -> Vec<End> {
    let orphan = |_| {
        let (end, peer) = world.connection([0, 1], MESSAGE, attributes());
        world.destroy(&peer);
        end.send(0, MESSAGE.memory);
        end
    };
    (0..count).map(orphan).collect()
}

#[test]
fn queue_pairs_whose_peers_are_gone_fail_on_time_and_hardly_delay_their_neighbour() {
    let (mut world, a, b) = World::pair(Spec::RC, attributes());
    latency(&mut world, &a, &b);
    let (orphans, end) = (orphans(&mut world, 500), world.now() + ALL_TRIES);
    while world.now() < end {
        assert!(latency(&mut world, &a, &b) < Duration::from_millis(2));
        world.run_for(Duration::from_millis(1));
    }
    assert!(orphans.iter().all(|end| end.sent() == all(1, RetryExceeded)));
}

#[test]
fn queue_pairs_whose_peers_are_gone_fail_on_time_in_the_line_of_a_slow_path() {
    let mut world = World::new(2, Family::V4, 0);
    world.network.bottleneck = Some(Bottleneck::new(world.hosts[1].address, 50e6, 256 << 10));
    let live: Vec<_> = (0..100).map(|_| world.connection([0, 1], MESSAGE, attributes())).collect();
    live.iter().for_each(|(from, to)| from.post(0, write(to.memory.remote(0)), MESSAGE.memory));
    world.run_for(Duration::from_millis(100));
    let orphans = orphans(&mut world, 20);
    // The wait in line counts as one more try.
    world.run_for(ALL_TRIES + ALL_TRIES / 8);
    assert!(orphans.iter().all(|end| end.sent() == all(1, RetryExceeded)));
    assert!(live.iter().any(|(from, _)| from.qp.outstanding_sends() > 0));
    world.settle();
    assert!(live.iter().all(|(from, _)| from.sent() == all(1, Success)));
}

#[test]
fn hundreds_of_queue_pairs_share_a_slow_path_and_none_fails() {
    const LEN: usize = 16 << 10;
    for (count, bits_per_second, buffer) in
        [(60, 10e6, 16 << 10), (300, 10e6, 16 << 10), (100, 2e6, 100 << 10), (600, 100e6, 32 << 10)]
    {
        let mut world = World::new(2, Family::V4, 0);
        let slow = Bottleneck::new(world.hosts[1].address, bits_per_second, buffer);
        world.network.bottleneck = Some(slow);
        let (spec, with) =
            (Spec { memory: LEN, ..MESSAGE }, Attributes { timeout: 14, ..attributes() });
        let pairs: Vec<_> =
            (0..count).map(|_| world.connection([0, 1], spec.clone(), with)).collect();
        for (from, to) in &pairs {
            (0..2).for_each(|id| from.post(id, write(to.memory.remote(0)), LEN));
        }
        let (start, bits) = (world.now(), (count * 2 * LEN * 8) as f64);
        world.run_for(Duration::from_secs_f64(bits / bits_per_second / 2.0));
        let counts =
            |world: &World| [Counter::Resends, Counter::PacketsSent].map(|c| world.count(0, c));
        let half_way = counts(&world);
        for (from, _) in &pairs {
            world.run_until(|_| from.qp.outstanding_sends() == 0);
            assert_eq!(from.sent(), all(2, Success), "{count}");
        }
        let used = bits / (world.now() - start).as_secs_f64() / bits_per_second;
        let [resent, sent] = [0, 1].map(|index| counts(&world)[index] - half_way[index]);
        assert!(used > 0.7 && resent * 4 < sent, "{count}: {used} used, {resent} of {sent} resent");
    }
}

#[test]
fn queue_pairs_fail_on_time_when_the_host_at_the_end_of_a_long_path_is_gone() {
    let (mut world, a, b) = World::pair(Spec::RC, attributes());
    world.network.delay = Duration::from_millis(2);
    latency(&mut world, &a, &b);
    let orphans = orphans(&mut world, 500);
    world.run_for(ALL_TRIES + ALL_TRIES / 8);
    assert!(orphans.iter().all(|end| end.sent() == all(1, RetryExceeded)));
}

#[test]
fn a_queue_pair_that_gets_no_answer_leaves_the_window_of_its_neighbours_alone() {
    let (mut world, a, b) = World::pair(BULKY, attributes());
    a.post(0, write(b.memory.remote(0)), MEGABYTE);
    world.run_until(|_| a.sent() == all(1, Success));
    let window = |world: &World| world.hosts[0].shard.paths().next().unwrap().window;
    let (before, orphans) = (window(&world), orphans(&mut world, 1));
    while orphans[0].qp.outstanding_sends() > 0 {
        latency(&mut world, &a, &b);
        world.run_for(Duration::from_millis(5));
    }
    assert_eq!(window(&world), before);
}

#[test]
fn queue_pairs_that_are_refused_neither_flood_their_path_nor_delay_their_neighbour() {
    let (mut world, a, b) = World::pair(Spec::RC, attributes());
    let hasty = Attributes { rnr_timer: RnrTimer::new(1), ..attributes() };
    let refused: Vec<_> = (0..200).map(|_| world.connection([0, 1], MESSAGE, hasty)).collect();
    refused.iter().for_each(|(from, _)| from.send(0, MESSAGE.memory));
    world.run_for(Duration::from_millis(20));
    let before = world.count(0, Counter::PacketsSent);
    for _ in 0..20 {
        assert!(latency(&mut world, &a, &b) < Duration::from_micros(50));
        world.run_for(Duration::from_millis(1));
    }
    assert!(world.count(0, Counter::PacketsSent) - before < 2500);
    refused.iter().for_each(|(_, to)| to.expect(0, MESSAGE.memory));
    world.settle();
    assert!(refused.iter().all(|(from, _)| from.sent() == all(1, Success)));
}

#[test]
fn a_link_that_takes_nothing_fails_the_request_on_time_and_is_named_as_the_cause() {
    for cause in [SendError::Busy, SendError::Refused { os_error: 1 }] {
        let (mut world, a, _b) = World::pair(Spec::RC, attributes());
        world.network.obstacle = Some(cause);
        a.send(0, 8);
        world.run_for(ALL_TRIES);
        assert_eq!(a.sent(), all(1, RetryExceeded));
        assert_eq!(a.log.failures(), [Failure::Unsent { peer: world.hosts[1].address, cause }]);
    }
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
