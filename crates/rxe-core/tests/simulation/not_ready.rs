//! Sending to a receiver that has no receive posted.

use rxe_core::wire::RnrTimer;

use crate::prelude::*;

#[test]
fn a_loss_at_the_end_of_a_burst_is_mended_without_a_timeout_after_an_rnr_nak_too() {
    for writes_before in 0..2 {
        let (mut world, a, b) = World::pair(Spec::RC, Attributes { timeout: 0, ..attributes() });
        (0..writes_before).for_each(|id| a.post(id, write(b.memory.remote(0)), 8));
        world.settle();
        a.send(writes_before, 8);
        world.run_until(|world| world.count(0, Counter::RnrNaksReceived) == 1);
        b.expect(0, 8);
        world.settle();
        world.network.lose(1, is_request);
        a.post(writes_before + 1, write(b.memory.remote(0)), 8);
        world.settle();
        assert_eq!(a.sent(), all(writes_before + 2, Success));
    }
}

#[test]
fn an_rnr_wait_longer_than_the_ack_timeout_is_kept_in_full_and_spends_no_retry() {
    let (rnr_timer, retry_count) = (RnrTimer::new(28), 0);
    let (mut world, a, b) =
        World::pair(Spec::RC, Attributes { rnr_timer, retry_count, ..attributes() });
    world.network.take_trace();
    a.send(0, 8);
    world.run_for(2 * rnr_timer.wait() + Duration::from_millis(1));
    b.expect(0, 8);
    world.settle();
    let sends: Vec<_> =
        world.network.take_trace().into_iter().filter(|seen| is_request(&seen.headers)).collect();
    assert!(sends.windows(2).all(|pair| pair[1].time - pair[0].time >= rnr_timer.wait()));
    assert_eq!((sends.len(), a.sent()), (4, all(1, Success)));
}

#[test]
fn a_slow_receiver_is_sent_no_more_than_one_packet_for_each_rnr_wait() {
    for len in [8, 5 * MTU] {
        let (mut world, a, b) =
            World::pair(Spec::RC, Attributes { rnr_timer: RnrTimer::new(1), ..attributes() });
        (0..50).for_each(|id| a.send(id, len));
        world.run_until(|world| world.count(0, Counter::RnrNaksReceived) == 2);
        let counts = |world: &World| {
            [Counter::PacketsSent, Counter::RnrNaksReceived].map(|c| world.count(0, c))
        };
        let before = counts(&world);
        for id in 0..50 {
            world.run_for(Duration::from_millis(1));
            b.expect(id, len);
        }
        world.settle();
        assert_eq!((a.sent(), b.received()), (all(50, Success), all(50, Success)));
        let ([packets, waits], useful) = (counts(&world), 50 * len.div_ceil(MTU) as u64);
        assert!(
            waits > 1000 && packets - before[0] <= useful + waits - before[1],
            "{packets} {waits}"
        );
    }
}

/// A path that the first timeout comes too early for, with `writes` done, and then `sends` posted
/// of which the last finds no receive.
fn refusing_from_afar(
    round_trip: Duration,
    writes: u64,
    sends: u64,
    rnr_retry: u8,
) -> (World, End, End) {
    let with = Attributes { timeout: 15, rnr_retry, ..attributes() };
    let (mut world, a, b) = World::pair(Spec::RC, with);
    world.network.delay = round_trip / 2;
    (0..writes).for_each(|id| a.post(id, write(b.memory.remote(0)), 8));
    world.settle();
    (1..sends).for_each(|id| b.expect(id, 8));
    (0..sends).for_each(|id| a.send(writes + id, 8));
    (world, a, b)
}

/// Round trips in milliseconds, with counts of WRITEs and SENDs.
fn long_paths() -> impl Iterator<Item = (Duration, u64, u64)> {
    let work = [(0, 1), (0, 2), (1, 1), (1, 2)];
    [200, 350, 600].into_iter().flat_map(move |milliseconds| {
        work.map(|(writes, sends)| (Duration::from_millis(milliseconds), writes, sends))
    })
}

#[test]
fn the_naks_for_probes_and_early_timeouts_spend_no_rnr_retries() {
    for case @ (round_trip, writes, sends) in long_paths() {
        let (mut world, a, _b) = refusing_from_afar(round_trip, writes, sends, 3);
        let start = world.now();
        world.run_until(|_| a.qp.outstanding_sends() == 0);
        assert_eq!(a.sent().pop(), Some((writes + sends - 1, RnrRetryExceeded)), "{case:?}");
        assert!(world.now() - start >= 4 * round_trip, "{case:?}: {:?}", world.now() - start);
    }
}

#[test]
fn a_refused_message_is_soon_sent_just_once_in_a_round_trip_of_a_long_path() {
    for case @ (round_trip, writes, sends) in long_paths() {
        let (mut world, _a, _b) = refusing_from_afar(round_trip, writes, sends, 7);
        world.run_for(10 * round_trip);
        let before = world.count(0, Counter::Resends);
        world.run_for(20 * round_trip);
        let resends = world.count(0, Counter::Resends) - before;
        assert!((19..=20).contains(&resends), "{case:?}: {resends}");
    }
}
