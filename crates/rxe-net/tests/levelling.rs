//! Short packets for another rxe cross the kernel together, and arrive as they were.

mod common;

use std::os::fd::AsFd;

use common::{flow, open};
use nix::poll::{PollFd, PollFlags, poll};
use rxe_core::link::{Flow, Link};
use rxe_core::wire::{self, Headers, Marks, Opcode, Operation, Packet, Service};
use rxe_core::{Psn, Qpn, Slot, Time, icrc};

const PAYLOAD: [u8; 1024] = [0xab; 1024];

fn packet(operation: Operation, marks: Marks, psn: u32, len: usize) -> Packet<'static> {
    let opcode = Opcode::only(Service::Rc, operation);
    let headers = Headers { marks, ..Headers::new(opcode, Qpn::new(77), Psn::new(psn)) };
    Packet { headers, payload: &PAYLOAD[..len] }
}

fn sends(marks: Marks, lengths: &[usize]) -> Vec<Packet<'static>> {
    (0..).zip(lengths).map(|(psn, &len)| packet(Operation::Send, marks, psn, len)).collect()
}

/// Sends `packets` in one turn, to `slots` by turns, and checks that each arrives unchanged and in its
/// flow's order. Returns the lengths of the datagrams in each batch.
fn cross(packets: &[Packet<'_>], slots: u32) -> Vec<Vec<usize>> {
    let mut path = open("127.0.0.1", |_| {});
    let slot = |packet: &Packet<'_>| packet.headers.psn.get() % slots;
    for packet in packets {
        let flow = Flow { slot: Slot(1 + slot(packet) as u16), ..flow("127.0.0.1", "127.0.0.1") };
        let write = |bytes: &mut [u8]| {
            packet.encode(bytes);
            true
        };
        path.link().send(&flow, packet.wire_len(), write).unwrap();
    }
    let (mut awaited, mut batches) = (packets.to_vec(), Vec::new());
    for _ in 0..3000 {
        path.flush(Time(0));
        _ = poll(&mut [PollFd::new(path.as_fd(), PollFlags::POLLIN)], 10_u8);
        path.receive(|batch| {
            let datagrams: Vec<_> = icrc::verify_batch(batch).map(|it| it.unwrap().0).collect();
            batches.push(datagrams.iter().map(|bytes| bytes.len()).collect());
            for bytes in datagrams.into_iter().flat_map(|bytes| [Some(bytes), wire::rider(bytes)]) {
                let Some(arrived) = bytes.map(|bytes| Packet::parse(bytes).unwrap()) else {
                    continue;
                };
                let next = awaited.iter().position(|packet| slot(packet) == slot(&arrived));
                assert_eq!(arrived, awaited.remove(next.unwrap()));
            }
        });
        if awaited.is_empty() {
            return batches;
        }
    }
    panic!("{} packets never came", awaited.len());
}

#[test]
fn replies_of_different_lengths_make_one_batch_for_each_flow() {
    let replies = sends(Marks::ELASTIC, &[1, 2, 30, 33, 7, 64, 100, 90, 0, 5]);
    assert_eq!(cross(&replies, 1), [[116; 10]]);
    let mut batches = cross(&replies, 2);
    batches.sort();
    assert_eq!(batches, [[108; 5], [116; 5]]);
}

#[test]
fn no_trip_is_saved_at_the_price_of_much_filler() {
    assert_eq!(cross(&sends(Marks::ELASTIC, &[4, 8, 1024]), 1), [vec![24; 2], vec![1040]]);
}

#[test]
fn a_reply_carries_its_ack() {
    let ack = packet(Operation::Ack, Marks::RXE, 9, 0);
    assert_eq!(cross(&[sends(Marks::ELASTIC, &[8])[0], ack], 1), [[44]]);
    assert_eq!(cross(&[sends(Marks::ELASTIC, &[1024])[0], ack], 1), [[1040, 20]]);
}

#[test]
fn a_peer_that_has_not_accepted_gets_no_filler() {
    for marks in [Marks::empty(), Marks::RXE] {
        assert_eq!(cross(&sends(marks, &[4, 8, 12]), 1), [[20], [24], [28]]);
        let ack = packet(Operation::Ack, Marks::RXE, 9, 0);
        assert_eq!(cross(&[sends(marks, &[8])[0], ack], 1), [[24, 20]]);
    }
}

#[test]
fn any_turn_arrives_whole_and_in_order() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let (longest, mut packets) = (random.usize(1..=1024), Vec::new());
        for psn in 0..random.u32(1..80) {
            packets.push(match random.u8(..10) {
                0 => packet(Operation::Send, Marks::empty(), psn, random.usize(..longest)),
                1..4 => packet(Operation::Ack, Marks::RXE, psn, 0),
                _ => packet(Operation::Send, Marks::ELASTIC, psn, random.usize(..longest)),
            });
        }
        cross(&packets, random.u32(1..4));
    }
}
