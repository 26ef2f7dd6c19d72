//! What two rxe ends add to RoCEv2, and that nobody else sees it.

use rxe_core::wire::{Marks, Position, carry};

use crate::prelude::*;

const LEN: usize = 256 * MTU;
const ROUND_TRIP: Duration = Duration::from_millis(20);

fn cold(breeds: [Breed; 2]) -> (World, End, End) {
    let mut world = World::of(&breeds, LARGE_BUFFER, Family::V4, 0);
    world.network.delay = ROUND_TRIP / 2;
    let with = Attributes { timeout: 18, ..attributes() };
    let (a, b) = world.connection([0, 1], Spec { memory: LEN, ..Spec::RC }, with);
    (world, a, b)
}

/// A connection whose window holds a whole message.
fn warm(breeds: [Breed; 2]) -> (World, End, End) {
    let (mut world, a, b) = cold(breeds);
    (0..16).for_each(|id| a.post(id, write(b.memory.remote(0)), LEN));
    world.settle();
    assert_eq!(a.sent(), all(16, Success));
    (world, a, b)
}

/// How many whole round trips one message takes, of whose packets those in `lost` are lost once.
fn round_trips(world: &mut World, a: &End, b: &End, verb: Verb, lost: &[u32]) -> u128 {
    let (first, start) = (world.query(a).send_psn, world.now());
    let lost: Vec<_> = lost.iter().map(|&n| first + n).collect();
    world.network.lose(lost.len() as u32, move |headers| {
        let is_data =
            matches!(headers.opcode.operation(), Operation::Write | Operation::ReadResponse);
        is_data && lost.contains(&headers.psn)
    });
    let (from, to, work) = match verb {
        Verb::Write => (a, b, write(b.memory.remote(0))),
        Verb::Read => (b, a, read(b.memory.remote(0))),
    };
    let data = from.memory.scribble(0, LEN);
    a.post(0, work, LEN);
    world.run_until(|_| a.qp.outstanding_sends() == 0);
    assert!(a.sent() == all(1, Success) && to.memory.contents() == data);
    (world.now() - start).as_nanos() / ROUND_TRIP.as_nanos()
}

#[test]
fn many_holes_are_mended_in_one_round_trip_with_one_resend_each() {
    for verb in [Verb::Write, Verb::Read] {
        let (mut world, a, b) = warm([Breed::Rxe; 2]);
        let lost: Vec<_> = (0..40).map(|n| 6 * n).collect();
        assert_eq!(round_trips(&mut world, &a, &b, verb, &lost), 2);
        assert_eq!(world.count(0, Counter::Resends), 40);
    }
}

/// The loss of a burst's start cuts the window to less than its end, whose loss nothing shows.
#[test]
fn a_lost_tail_does_not_keep_the_window_shut_to_the_repairs_before_it() {
    let (mut world, a, b) = cold([Breed::Rxe; 2]);
    a.post(0, write(b.memory.remote(0)), 1);
    world.settle();
    assert_eq!(a.sent(), all(1, Success));
    let lost: Vec<_> = (0..60).filter(|&n| n != 20).collect();
    let trips = round_trips(&mut world, &a, &b, Verb::Write, &lost);
    assert!(trips < 25, "{trips} round trips");
}

/// The only round trip that has been measured is then far longer than a repair's.
#[test]
fn a_lost_tail_gives_way_even_if_the_first_answer_was_late() {
    let (mut world, a, b) = cold([Breed::Rxe; 2]);
    world.hosts[1].asleep_until = world.now() + 10 * ROUND_TRIP;
    let lost: Vec<_> = (0..86).filter(|&n| n != 20).collect();
    let trips = round_trips(&mut world, &a, &b, Verb::Write, &lost);
    assert!(trips < 100, "{trips} round trips");
}

#[test]
fn one_loss_costs_a_go_back_n_peer_one_round_trip_and_none_of_its_window() {
    for verb in [Verb::Write, Verb::Read] {
        let (mut world, a, b) = warm([Breed::Rxe, Breed::GoBackN]);
        let window = |world: &World| world.hosts[0].shard.paths().next().unwrap().window;
        let before = window(&world);
        assert_eq!(round_trips(&mut world, &a, &b, verb, &[100]), 2);
        assert!(window(&world) >= before);
    }
}

#[test]
fn only_two_ends_that_both_know_the_extension_see_more_of_it_than_the_offer() {
    use Breed::*;
    for breeds in
        [[Rxe, Rxe], [Rxe, Standard], [Rxe, GoBackN], [Standard, Rxe], [Standard, Standard]]
    {
        let (mut world, a, b) = warm(breeds);
        world.network.take_trace();
        for verb in [Verb::Write, Verb::Read] {
            round_trips(&mut world, &a, &b, verb, &[3, 9]);
        }
        let trace = world.network.take_trace();
        let seen = |which: fn(&Seen) -> bool| trace.iter().any(which);
        let found = [
            seen(|seen| seen.bytes[8] & 0x7f != 0),
            seen(|seen| seen.operation() == Operation::Ack && !seen.payload.is_empty()),
            !seen(|seen| {
                seen.operation() == Operation::ReadResponse
                    && seen.headers.opcode.position() == Position::Middle
            }),
        ];
        assert_eq!(found, [breeds == [Rxe, Rxe]; 3], "{breeds:?}");
    }
}

#[test]
fn a_report_on_packets_that_were_never_sent_resends_nothing() {
    let mut script = Script::rc();
    script.end.post(0, write(Remote::default()), 4 * MTU);
    script.output();
    let mut nak = Headers { marks: Marks::RXE, ..script.headers(ACKNOWLEDGE, 1, 0) };
    nak.aeth.syndrome = NAK_SEQUENCE.into();
    for words in [[901, 900, 1], [u32::MAX; 3]] {
        script.inject(nak, words.map(u32::to_be_bytes).as_flattened());
        assert_eq!(script.packets(), []);
    }
}

#[test]
fn a_packet_that_has_waited_long_is_executed_only_behind_a_repair() {
    let marked = Marks::RXE | Marks::RESENT;
    for (wait, marks, acknowledged) in
        [(50, Marks::RXE, 1), (500, Marks::RXE, 0), (500, marked, 1), (2500, marked, 0)]
    {
        let mut script = Script::rc();
        script.packet(WRITE_ONLY, 1, &[]);
        script.output_for(Duration::from_millis(wait));
        script.inject(Headers { marks, ..script.headers(WRITE_ONLY, 0, 0) }, &[]);
        assert_eq!(script.syndromes(), [(ACK, acknowledged)]);
    }
}

#[test]
fn an_ack_that_rides_on_a_request_is_taken_like_any_other() {
    let mut script = Script::rc();
    script.end.post(0, write(Remote::default()), 8);
    script.output();
    let request = Script::encode(script.headers(WRITE_ONLY, 0, 5), b"reply");
    let mut ack = Headers { marks: Marks::RXE, ..script.headers(ACKNOWLEDGE, 0, 0) };
    ack.aeth.syndrome = ACK.into();
    let mut both = [request, Script::encode(ack, &[])].concat();
    carry(&mut both);
    script.inject_damaged(both, |_| {});
    assert_eq!(script.syndromes(), [(ACK, 0)]);
    assert_eq!(script.end.sent(), all(1, Success));
    assert_eq!(script.end.memory.contents()[..6], *b"reply\0");
}
