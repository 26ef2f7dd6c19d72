//! A scripted peer that does what kernel rxe and adapters do where they depart from the rules.

use crate::prelude::*;

#[test]
fn a_read_depth_rounded_up_to_a_power_of_two_and_uncounted_flushes_are_served() {
    let mut script = Script::new(Spec::RC, Attributes { max_peer_reads: 3, ..attributes() });
    (0..20).for_each(|n| script.inject(script.headers(FLUSH, n, 8), &[]));
    (20..24).for_each(|n| script.inject(script.headers(READ, n, 8), &[]));
    assert_eq!(script.packets(), (0..24).map(|n| (RESPONSE_ONLY, n)).collect::<Vec<_>>());
}

#[test]
fn a_sequence_nak_after_an_rnr_nak_neither_shortens_the_wait_nor_spends_a_retry() {
    let mut script =
        Script::new(Spec::RC, Attributes { retry_count: 0, rnr_retry: 1, ..attributes() });
    (0..3).for_each(|id| script.end.send(id, 8));
    script.output();
    script.acknowledge(0, RNR + 26);
    script.acknowledge(0, NAK_SEQUENCE);
    assert_eq!(script.output_for(Duration::from_micros(81_900)), []);
    assert_eq!(script.packets(), [(SEND_ONLY, 0)]);
    for n in 0..3 {
        script.acknowledge(n, ACK);
        script.output();
    }
    assert_eq!(script.end.sent(), all(3, Success));
}

#[test]
fn a_plain_ack_never_carries_the_psn_of_a_read_or_atomic() {
    for opcode in [READ, FETCH_ADD] {
        let mut script = Script::rc();
        script.packet(WRITE_ONLY, 0, &[]);
        script.packet(opcode, 1, &[]);
        script.output();
        script.packet(WRITE_ONLY, 0, &[]);
        assert_eq!(script.packets(), [(ACKNOWLEDGE, 0)]);
    }
}

/// A WRITE of packets 0 to 2 and a READ of `length` bytes, all answered once packet 1 has come late.
fn gap_filled_before_a_read(length: u32) -> Script {
    let mut script = Script::rc();
    script.inject(script.headers(WRITE_FIRST, 0, 3 * MTU as u32), FULL);
    script.packet(WRITE_LAST, 2, FULL);
    script.inject(script.headers(READ, 3, length), &[]);
    assert_eq!(script.syndromes(), [(NAK_SEQUENCE, 1)]);
    script.packet(WRITE_MIDDLE, 1, FULL);
    assert_eq!(script.packets()[0].1, 3);
    script
}

#[test]
fn a_requester_that_goes_back_gets_no_old_ack_between_two_responses_to_one_read() {
    let length = 2 * MTU as u32;
    let mut script = gap_filled_before_a_read(length);
    script.packet(WRITE_LAST, 2, FULL);
    assert_eq!(script.packets(), []);
    script.inject(script.headers(READ, 3, length), &[]);
    assert_eq!(script.packets(), [(RESPONSE_FIRST, 3), (RESPONSE_LAST, 4)]);
}

#[test]
fn a_requester_that_starts_again_before_an_answered_read_gets_its_ack() {
    for n in [1, 2] {
        let mut script = gap_filled_before_a_read(2 * MTU as u32);
        script.packet(WRITE_LAST, 2, FULL);
        script.output();
        script.packet(if n == 1 { WRITE_MIDDLE } else { WRITE_LAST }, n, FULL);
        assert_eq!(script.packets(), [(ACKNOWLEDGE, 2)]);
    }
}

#[test]
fn a_requester_that_goes_back_is_acknowledged_where_the_ack_cannot_fall_inside_a_read() {
    let mut script = gap_filled_before_a_read(8);
    script.packet(WRITE_LAST, 2, FULL);
    assert_eq!(script.packets(), [(ACKNOWLEDGE, 2)]);

    let mut script = gap_filled_before_a_read(2 * MTU as u32);
    script.packet(WRITE_ONLY, 5, &[]);
    script.packet(WRITE_MIDDLE, 1, FULL);
    script.output();
    script.packet(WRITE_LAST, 2, FULL);
    assert_eq!(script.packets(), [(ACKNOWLEDGE, 5)]);
}

#[test]
fn a_resumed_read_may_be_answered_with_first_or_with_middle() {
    for resumption in [RESPONSE_FIRST, RESPONSE_MIDDLE] {
        let mut script = Script::rc();
        script.end.post(0, read(Remote { address: 0x1000, rkey: Rkey(5) }), 3 * MTU);
        script.output();
        script.packet(RESPONSE_FIRST, 0, FULL);
        let again = script.output_for(Duration::from_millis(20)).pop().unwrap().headers;
        let rest = Reth { address: 0x1400, rkey: Rkey(5), length: 0x800 };
        assert_eq!((again.psn, again.reth), (psn(1), rest));
        script.packet(resumption, 1, FULL);
        script.packet(RESPONSE_LAST, 2, FULL);
        assert_eq!(
            (script.end.sent(), script.end.memory.read(0, 3 * MTU)),
            (all(1, Success), FULL.repeat(3))
        );
    }
}

#[test]
fn a_read_is_never_asked_for_from_before_an_earlier_repeat() {
    for seed in 0..20 {
        let mut world = World::of(&[Breed::Rxe, Breed::GoBackN], SMALL_BUFFER, Family::V4, seed);
        let (a, b) = world.connection([0, 1], Spec::RC, attributes());
        world.network.faults.loss = 0.15;
        world.network.take_trace();
        a.post(0, read(b.memory.remote(0)), 16 * MTU);
        world.settle();
        let requests = world
            .network
            .take_trace()
            .into_iter()
            .filter(|seen| seen.operation() == Operation::Read);
        assert!(requests.is_sorted_by_key(|seen| seen.headers.reth.address));
        assert_eq!(a.sent(), all(1, Success));
    }
}

#[test]
fn a_nak_with_the_psn_of_a_read_that_is_under_way_fails_the_read() {
    let mut script = Script::rc();
    script.end.post(0, read(Remote::default()), 3 * MTU);
    script.output();
    script.packet(RESPONSE_FIRST, 0, FULL);
    script.acknowledge(0, NAK_ACCESS);
    assert_eq!(script.end.sent(), all(1, RemoteAccess));
}

#[test]
fn a_flush_or_atomic_write_resent_with_address_zero_is_answered_and_not_run_again() {
    for (opcode, payload) in [(FLUSH, &[][..]), (ATOMIC_WRITE, &[1; 8])] {
        let mut script = Script::rc();
        let mut headers = script.headers(opcode, 0, 8);
        script.inject(headers, payload);
        script.output();
        script.end.memory.write(0, &[0; 8]);
        headers.reth.address = 0;
        script.inject(headers, payload);
        assert_eq!((script.packets(), script.end.memory.word(0)), (vec![(RESPONSE_ONLY, 0)], 0));
    }
}

#[test]
fn a_responder_that_discards_what_follows_a_gap_is_sent_it_all_again_with_no_timeout() {
    let mut script = Script::rc();
    script.end.post(0, write(Remote::default()), 16 * MTU);
    let (mut expected, mut lose, mut reported) = (0, Some(3), false);
    for _ in 0..10 {
        for seen in script.output() {
            let n = seen.headers.psn.since(psn(0));
            if lose.take_if(|lost| *lost == n).is_some() {
            } else if n > expected && !std::mem::replace(&mut reported, true) {
                script.acknowledge(expected, NAK_SEQUENCE);
            } else if n == expected {
                (expected, reported) = (n + 1, false);
                if seen.headers.ack_request {
                    script.acknowledge(n, ACK);
                }
            }
        }
    }
    assert_eq!((script.end.sent(), script.count(Counter::Timeouts)), (all(1, Success), 0));
}

#[test]
fn a_responder_that_acknowledges_only_when_asked_never_stalls_a_long_message() {
    for busy in [0.0, 0.02] {
        let mut script = Script::new(Spec { memory: 1 << 20, ..Spec::RC }, attributes());
        script.world.network.faults.busy = busy;
        script.end.post(0, write(Remote::default()), 1 << 20);
        while script.end.qp.outstanding_sends() > 0 {
            for seen in script.output().iter().filter(|seen| seen.headers.ack_request) {
                script.acknowledge(seen.headers.psn.since(psn(0)), ACK);
            }
        }
        assert_eq!((script.end.sent(), script.count(Counter::Timeouts)), (all(1, Success), 0));
    }
}

#[test]
fn a_request_for_a_long_read_is_answered_in_full() {
    let mut script = Script::new(Spec { memory: 300 * MTU, ..Spec::RC }, attributes());
    let data = script.end.memory.scribble(0, 300 * MTU);
    script.inject(script.headers(READ, 0, data.len() as u32), &[]);
    let payloads: Vec<_> = script.output().into_iter().map(|seen| seen.payload).collect();
    assert!(payloads.concat() == data);
}

#[test]
fn the_migration_bit_congestion_bits_limited_membership_and_credits_change_nothing() {
    let mut script = Script::rc();
    let mut bytes =
        Script::encode(Headers { pkey: 0x7fff, ..script.headers(WRITE_ONLY, 0, 4) }, b"data");
    bytes[1] |= 0x40;
    script.inject_damaged(bytes, |bytes| bytes[4] = 0xc0);
    script.end.send(0, 0);
    assert_eq!(script.packets(), [(SEND_ONLY, 0), (ACKNOWLEDGE, 0)]);
    script.acknowledge(0, 0x05);
    assert_eq!(
        (script.end.sent(), script.end.memory.read(0, 4)),
        (all(1, Success), b"data".into())
    );
}

#[test]
fn a_datagram_that_asks_for_an_ack_gets_none() {
    let mut script = Script::new(Spec::of(QpKind::Ud), attributes());
    script.end.expect(0, 64);
    script.packet(UD + SEND_ONLY, 0, b"data");
    assert_eq!((script.output(), script.end.received()), (vec![], all(1, Success)));
}
