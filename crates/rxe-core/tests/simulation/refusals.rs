//! What a responder does with each kind of bad request: the NAK, the report, and the state.

use rxe_core::Lkey;

use crate::prelude::*;

#[derive(Debug, PartialEq)]
enum Report {
    Receive(Status),
    Raised(Event),
}
use Report::*;

/// Checks that packet `n` ended the connection with `nak`, and how the application heard of it.
#[track_caller]
fn assert_refused(mut script: Script, nak: u8, n: u32, report: Report) -> Script {
    assert_eq!(script.syndromes().last(), Some(&(nak, n)));
    let failed = script.end.received().into_iter().map(|(_, status)| Receive(status));
    let reports: Vec<_> = failed.chain(script.end.log.events().into_iter().map(Raised)).collect();
    assert_eq!((reports, script.end.qp.state()), (vec![report], State::Error));
    assert_eq!((script.count(Counter::QpErrors), script.end.log.failures().len()), (1, 1));
    script
}

#[test]
fn a_send_with_no_receive_gets_an_rnr_nak_and_the_queue_pair_carries_on() {
    let mut script = Script::rc();
    script.packet(SEND_ONLY, 0, b"early");
    script.packet(SEND_ONLY, 1, b"behind it");
    assert_eq!(script.syndromes(), [(RNR + 12, 0)]);
    script.end.expect(0, 8);
    script.packet(SEND_ONLY, 0, b"early");
    assert_eq!((script.syndromes(), script.end.received()), (vec![(ACK, 0)], all(1, Success)));
}

#[test]
fn a_gap_gets_one_sequence_nak() {
    let mut script = Script::rc();
    script.packet(WRITE_ONLY, 1, b"ahead");
    assert_eq!(script.syndromes(), [(NAK_SEQUENCE, 0)]);
    script.packet(WRITE_ONLY, 2, b"ahead");
    assert_eq!(script.syndromes(), []);
    assert!(script.end.memory.is_untouched());
}

#[test]
fn a_duplicate_send_uses_no_receive_and_is_acknowledged_with_the_newest_psn_and_msn() {
    let mut script = Script::rc();
    (0..4).for_each(|id| script.end.expect(id, 8));
    (0..3).for_each(|n| script.packet(SEND_ONLY, n, b"once"));
    assert_eq!(script.syndromes(), [(ACK, 2)]);
    script.packet(SEND_ONLY, 0, b"twice");
    let [again] = &script.output()[..] else { panic!("one ACK is due") };
    assert_eq!((again.headers.psn, again.headers.aeth.msn), (psn(2), 3));
    assert_eq!(
        (script.end.received(), script.end.memory.read(0, 5)),
        (all(3, Success), b"once\0".into())
    );
}

#[test]
fn packets_out_of_their_messages_order_are_invalid_requests() {
    for opcode in [SEND_MIDDLE, SEND_LAST, WRITE_MIDDLE, WRITE_LAST] {
        let mut script = Script::rc();
        script.packet(opcode, 0, FULL);
        assert_refused(script, NAK_INVALID, 0, Raised(Event::QpRequestError));
    }
    for opcode in [SEND_FIRST, SEND_ONLY, WRITE_LAST, READ] {
        let mut script = Script::rc();
        script.end.expect(0, 4 * MTU);
        script.packet(SEND_FIRST, 0, FULL);
        script.packet(opcode, 1, FULL);
        assert_refused(script, NAK_INVALID, 1, Receive(RemoteInvalidRequest));
    }
}

#[test]
fn an_operation_that_the_access_flags_leave_out_is_invalid_even_when_empty() {
    let rights = [
        (WRITE_ONLY, Access::REMOTE_WRITE),
        (READ, Access::REMOTE_READ),
        (FETCH_ADD, Access::REMOTE_ATOMIC),
    ];
    for (opcode, right) in rights {
        let mut script = Script::new(
            Spec::RC,
            Attributes { access: attributes().access - right, ..attributes() },
        );
        script.packet(opcode, 0, &[]);
        assert_refused(script, NAK_INVALID, 0, Raised(Event::QpRequestError));
    }
}

#[test]
fn more_reads_than_the_agreed_depth_are_refused_after_the_others_are_answered() {
    for depth in [0, 2] {
        let mut script =
            Script::new(Spec::RC, Attributes { max_peer_reads: depth, ..attributes() });
        (0..=depth.into()).for_each(|n| script.inject(script.headers(READ, n, 8), &[]));
        let script =
            assert_refused(script, NAK_INVALID, depth.into(), Raised(Event::QpAccessError));
        assert_eq!(script.count(Counter::PacketsSent), u64::from(depth) + 1);
    }
}

#[test]
fn a_misaligned_atomic_is_refused() {
    let mut script = Script::rc();
    let mut headers = script.headers(FETCH_ADD, 0, 0);
    headers.atomic.address += 4;
    script.inject(headers, &[]);
    let script = assert_refused(script, NAK_INVALID, 0, Raised(Event::QpAccessError));
    assert!(script.end.memory.is_untouched());
}

#[test]
fn a_payload_that_disagrees_with_its_headers_is_refused_and_stays_inside_the_grant() {
    let mtu = MTU as u32;
    let cases: [(u32, &[(u8, usize)]); 11] = [
        (3 * mtu, &[(WRITE_FIRST, MTU), (WRITE_MIDDLE, MTU - 4)]),
        (3 * mtu, &[(WRITE_FIRST, MTU - 4)]),
        (mtu + 1, &[(WRITE_FIRST, MTU), (WRITE_LAST, 0)]),
        (mtu + 8, &[(WRITE_FIRST, MTU), (WRITE_LAST, 4)]),
        (mtu + 8, &[(WRITE_FIRST, MTU), (WRITE_LAST, 12)]),
        (mtu + 8, &[(WRITE_FIRST, MTU), (WRITE_MIDDLE, MTU)]),
        (0, &[(WRITE_ONLY, 4)]),
        (mtu + 4, &[(WRITE_ONLY, MTU + 4)]),
        (8, &[(ATOMIC_WRITE, 12)]),
        (4, &[(ATOMIC_WRITE, 8)]),
        ((1 << 31) + 1, &[(READ, 0)]),
    ];
    for (length, packets) in cases {
        let mut script = Script::rc();
        for (n, &(opcode, len)) in (0..).zip(packets) {
            script.inject(script.headers(opcode, n, length), &vec![1; len]);
        }
        let last = packets.len() - 1;
        let script = assert_refused(script, NAK_INVALID, last as u32, Raised(Event::QpAccessError));
        assert!(script.end.memory.contents()[last * MTU..].iter().all(|&byte| byte == 0));
    }
}

#[test]
fn a_send_one_byte_too_long_for_its_receive_fails_both_ends_and_overruns_nothing() {
    let (mut world, a, b) = World::pair(Spec::RC, attributes());
    a.memory.scribble(0, 2001);
    b.expect(0, 2000);
    b.expect(1, 4000);
    a.send(0, 2001);
    world.settle();
    assert_eq!(a.sent(), all(1, RemoteInvalidRequest));
    assert_eq!(b.received(), [(0, LocalLength), (1, Flushed)]);
    assert_eq!(b.memory.read(2000, 8), [0; 8]);
    assert_eq!([a.qp.state(), b.qp.state()], [State::Error; 2]);
}

#[test]
fn a_bad_remote_key_is_reported_on_the_receive_if_the_message_claimed_one() {
    let reports =
        [(WRITE_ONLY, Raised(Event::QpAccessError)), (WRITE_ONLY_IMMEDIATE, Receive(LocalAccess))];
    for (opcode, report) in reports {
        let mut script = Script::rc();
        if opcode == WRITE_ONLY_IMMEDIATE {
            script.end.expect(0, 0);
        }
        let mut headers = script.headers(opcode, 0, 4);
        headers.reth.rkey.0 ^= 1;
        script.inject(headers, b"data");
        assert_eq!(assert_refused(script, NAK_ACCESS, 0, report).count(Counter::AccessErrors), 1);
    }
}

#[test]
fn a_faulty_receive_buffer_is_an_operational_error() {
    for fault in 0..3 {
        let mut script = Script::rc();
        let (read_only, memory) =
            (script.world.hosts[0].register(8, Access::empty()), &script.end.memory);
        let sge = [
            Sge { lkey: Lkey(7), ..memory.sge(0, 8) },
            memory.sge(memory.len() - 3, 8),
            read_only.sge(0, 8),
        ];
        script.end.qp.post_receive(0, &[sge[fault]]).unwrap();
        script.packet(SEND_ONLY, 0, b"data");
        assert_refused(script, NAK_OPERATION, 0, Receive(LocalProtection));
    }
}

#[test]
fn a_key_that_cannot_be_invalidated_fails_the_receive_but_not_the_sender() {
    let mut script = Script::rc();
    script.end.expect(0, 8);
    let extra = script.end.memory.region.rkey().0;
    script.inject(Headers { extra, ..script.headers(SEND_ONLY_INVALIDATE, 0, 0) }, b"data");
    assert_refused(script, ACK, 0, Receive(WindowBind));
}

#[test]
fn an_xrc_request_for_an_unknown_shared_queue_is_invalid() {
    let mut script = Script::new(Spec::of(QpKind::XrcReceive), attributes());
    script.packet(XRC + SEND_ONLY, 0, b"data");
    assert_refused(script, NAK_INVALID, 0, Raised(Event::QpRequestError));
}

#[test]
fn a_flush_to_persistence_is_refused_because_no_memory_has_it() {
    let mut script = Script::rc();
    script.inject(Headers { flush: 2, ..script.headers(FLUSH, 0, 8) }, &[]);
    assert_refused(script, NAK_ACCESS, 0, Raised(Event::QpAccessError));
}

#[test]
fn an_unreliable_connection_drops_bad_messages_silently_and_reuses_the_receive() {
    let mut script = Script::new(Spec::of(QpKind::Uc), attributes());
    script.packet(UC + SEND_ONLY, 0, b"no receive");
    script.inject(
        Headers {
            reth: Reth { length: 4, ..Reth::default() },
            ..script.headers(UC + WRITE_ONLY, 1, 0)
        },
        b"data",
    );
    script.end.expect(0, 4 * MTU);
    script.packet(UC + SEND_FIRST, 2, FULL);
    script.packet(UC + SEND_LAST, 4, b"after a gap");
    script.packet(UC + SEND_ONLY, 900, b"any PSN");
    assert_eq!(
        (script.end.receipt().byte_len, script.end.memory.read(0, 7)),
        (7, b"any PSN".into())
    );
    let counted = [Counter::NoReceive, Counter::AccessErrors, Counter::BrokenMessage];
    assert_eq!(counted.map(|counter| script.count(counter)), [1; 3]);
    assert_eq!((script.output(), script.end.qp.state()), (vec![], State::ReadyToSend));
}
