//! Packets that are cut short, damaged or misdirected change nothing, and are counted.

use rxe_core::wire::Opcode;
use rxe_core::{Psn, Qpn};

use crate::prelude::*;

const SERVICES: [(QpKind, u8); 5] = [
    (QpKind::Rc, 0),
    (QpKind::Uc, UC),
    (QpKind::Ud, UD),
    (QpKind::XrcSend, XRC),
    (QpKind::XrcReceive, XRC),
];

#[track_caller]
fn assert_nothing_happened(script: &mut Script) {
    let now = script.world.query(&script.end);
    assert_eq!((script.output(), script.end.received()), (vec![], vec![]));
    assert_eq!(now.state, State::ReadyToSend);
    assert!(
        [psn(0), Psn::default()].contains(&now.receive_psn) && script.end.memory.is_untouched()
    );
}

#[test]
fn every_opcode_cut_at_every_length_is_dropped_and_counted() {
    for (kind, _) in SERVICES {
        let (mut script, mut cuts) = (Script::new(Spec::of(kind), attributes()), 0);
        for opcode in 0..=255 {
            let whole = Script::encode(script.headers(opcode, 0, 0), &[]);
            (0..whole.len()).for_each(|len| script.inject_bytes(whole[..len].to_vec()));
            // A pad of three bytes, with no payload to take it from.
            let mut padded = whole.clone();
            padded[1] |= 0x30;
            script.inject_bytes(padded);
            cuts += whole.len() as u64 + 1;
        }
        assert_eq!(script.count(Counter::Truncated), cuts);
        assert_nothing_happened(&mut script);
    }
}

#[test]
fn an_unknown_opcode_is_dropped_unless_it_is_a_reserved_reliable_request() {
    for (kind, service) in SERVICES {
        let mut script = Script::new(Spec::of(kind), attributes());
        let (own, mut dropped) = (|opcode: u8| opcode & 0xe0 == service, 0);
        let reserved = |opcode| Opcode(opcode).operation() == Operation::Reserved;
        let responds = matches!(kind, QpKind::Rc | QpKind::XrcReceive);
        for opcode in (0..=255).filter(|&opcode| !own(opcode) || reserved(opcode)) {
            if own(opcode) && responds {
                let mut script = Script::new(Spec::of(kind), attributes());
                script.packet(opcode, 0, &[]);
                assert_eq!(script.syndromes(), [(NAK_INVALID, 0)]);
            } else {
                script.packet(opcode, 0, &[0; 16]);
                dropped += 1;
            }
        }
        assert_eq!(script.count(Counter::Congestion), 1);
        assert_eq!(
            script.count(Counter::WrongService) + script.count(Counter::UnknownOpcode),
            dropped - 1
        );
        assert_nothing_happened(&mut script);
    }
}

#[test]
fn the_pad_is_zero_and_covered_by_the_icrc() {
    for (family, len) in
        Family::BOTH.into_iter().flat_map(|f| (0..8).chain(MTU - 3..MTU + 4).map(move |l| (f, l)))
    {
        let mut script = Script::over(family, Spec::RC, attributes());
        script.end.memory.write(0, &vec![0xff; 2 * MTU]);
        script.end.send(0, len);
        let last = script.output().pop().unwrap();
        let (pad, end) = (len.wrapping_neg() % 4, last.bytes.len() - 4);
        assert_eq!((usize::from(last.bytes[1] >> 4 & 3), end % 4), (pad, 0));
        assert_eq!(last.bytes[end - pad..end], [0; 3][..pad]);

        let bytes = Script::encode(script.headers(SEND_ONLY, 0, 0), &last.payload);
        script.inject_damaged(bytes, |bytes| bytes[end - 1] ^= 1);
        assert_eq!(script.count(Counter::BadIcrc), 1);
    }
}

#[test]
fn a_packet_with_any_covered_bit_flipped_is_dropped() {
    for family in Family::BOTH {
        let mut script = Script::over(family, Spec::RC, attributes());
        let bytes = Script::encode(script.headers(WRITE_ONLY, 0, 5), b"hello");
        for bit in (0..bytes.len() * 8).filter(|bit| bit / 8 != 4) {
            script.inject_damaged(bytes.clone(), |bytes| bytes[bit / 8] ^= 1 << (bit % 8));
        }
        assert_eq!(script.count(Counter::BadIcrc), 8 * (bytes.len() as u64 - 1));
        assert_nothing_happened(&mut script);
    }
}

#[test]
fn no_old_bytes_reach_the_wire() {
    let mut script = Script::rc();
    script.end.memory.write(0, &[0xff; MTU]);
    let remote = Remote { address: 8, rkey: Rkey(9) };
    script.end.post(0, Work::CompareSwap { remote, compare: u64::MAX, swap: u64::MAX }, 8);
    script.end.post(1, increment(remote), 8);
    script.end.send(2, 1);
    let [_, add, send] = &script.output()[..] else { panic!("three packets are due") };
    let without_icrc = |seen: &Seen| seen.bytes[..seen.bytes.len() - 4].to_vec();
    let eth =
        [8u64.to_be_bytes().as_slice(), &9u32.to_be_bytes(), &1u64.to_be_bytes(), &[0; 8]].concat();
    assert_eq!(without_icrc(add), [b"\x14\0\xff\xff\0\0\0\x11\x81\xff\xff\xfe", &eth[..]].concat());
    assert_eq!(without_icrc(send), b"\x04\x30\xff\xff\0\0\0\x11\x81\xff\xff\xff\xff\0\0\0");
}

#[test]
fn a_packet_from_any_address_but_the_peers_does_nothing() {
    for (family, (kind, service)) in
        Family::BOTH.into_iter().flat_map(|f| [0, 1].map(|s| (f, SERVICES[s])))
    {
        let mut script = Script::over(family, Spec::of(kind), attributes());
        script.end.post(0, write(Remote::default()), 8);
        script.output();
        let (peer, finished) = (script.route, script.end.qp.outstanding_sends());
        for route in [family.route(2, 0), family.route(1, 2), family.route(0, 0)] {
            script.route = route;
            script.packet(service + WRITE_ONLY, 0, b"forged");
            script.acknowledge(0, ACK);
            script.acknowledge(0, NAK_ACCESS);
        }
        assert_eq!(script.count(Counter::WrongPeer), if kind == QpKind::Rc { 9 } else { 3 });
        assert_eq!(script.end.qp.outstanding_sends(), finished);
        assert_nothing_happened(&mut script);

        script.route = peer;
        script.packet(service + WRITE_ONLY, 0, b"honest");
        assert_eq!(script.end.memory.read(0, 6), b"honest");
    }
}

#[test]
fn a_wrong_version_partition_number_or_size_is_dropped_and_counted() {
    let mut script = Script::rc();
    let good = script.headers(WRITE_ONLY, 0, 4);
    let mut bytes = Script::encode(good, b"data");
    bytes[1] |= 1;
    script.inject_bytes(bytes);
    script.inject(Headers { pkey: 0x8001, ..good }, b"data");
    script.inject(good, &[0; 5000]);
    let (own, slot_bit) = (good.destination.get(), 1 << Qpn::INDEX_BITS);
    for number in [0, own ^ 1, own + slot_bit, 0xff_ffff] {
        script.inject(Headers { destination: Qpn::new(number), ..good }, b"data");
    }
    let counted = [Counter::BadVersion, Counter::BadPkey, Counter::Oversized, Counter::UnknownQp];
    assert_eq!(counted.map(|counter| script.count(counter)), [1, 1, 1, 4]);
    assert_nothing_happened(&mut script);
}
