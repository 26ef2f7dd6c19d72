//! Messages from no bytes to 2 GiB.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rxe_core::Lkey;
use rxe_core::memory::{Fault, Grant, Guard, Mapping, Region};

use crate::prelude::*;

const KEY: u32 = 0x7700;
/// A prime, so that a packet in the wrong place does not look right.
const PERIOD: usize = 8191;

/// Memory that takes no room: it reads as a pattern, and accepts only that pattern, in order.
struct Pattern {
    bytes: Vec<u8>,
    /// The address that must be written next.
    next: AtomicUsize,
    mapped: usize,
}

impl Guard for Pattern {
    fn read(&self, address: usize, into: &mut [u8]) -> Result<(), Fault> {
        into.copy_from_slice(&self.bytes[address % PERIOD..][..into.len()]);
        self.probe(address)
    }

    unsafe fn write(&self, address: usize, from: &[u8]) -> Result<(), Fault> {
        self.probe(address)?;
        assert_eq!(self.next.fetch_add(from.len(), Relaxed), address);
        assert!(from == &self.bytes[address % PERIOD..][..from.len()]);
        Ok(())
    }

    fn probe(&self, address: usize) -> Result<(), Fault> {
        if address < self.mapped { Ok(()) } else { Err(Fault) }
    }
}

/// Moves `length` bytes that start at `address` in each of the three ways, and returns for each
/// its status and how many bytes arrived.
fn transfer(address: usize, length: u32, mapped: usize, mtu: Mtu) -> [(Status, usize); 3] {
    let bytes = (0..2 * PERIOD).map(|i| (i % PERIOD * 7 / 3) as u8).collect();
    let pattern = &*Box::leak(Box::new(Pattern { bytes, next: AtomicUsize::new(0), mapped }));
    let sge = Sge { address: address as u64, length, lkey: Lkey(KEY) };
    let remote = Remote { address: sge.address, rkey: Rkey(KEY) };
    [SEND, write(remote), read(remote)].map(|work| {
        let (mut world, a, b) = World::pair(Spec::RC, Attributes { mtu, ..attributes() });
        for host in &mut world.hosts {
            let grant =
                Grant { pd: PD, start: 0, length: usize::MAX as u64, access: REGION_ACCESS };
            // SAFETY: the guard stands in for all of the memory, and no atomic is run on it.
            let region =
                unsafe { Region::new(KEY, grant, Mapping { address: 0, guard: Some(pattern) }) };
            host.shard.keys_mut().insert_region(Arc::new(region));
            host.buffer = usize::MAX;
        }
        pattern.next.store(address, Relaxed);
        b.qp.post_receive(0, &[sge]).unwrap();
        a.submit(request(0, work), &[sge]);
        world.settle();
        let [(_, status)] = a.sent()[..] else { panic!("one completion is due") };
        assert!((work, status) != (SEND, Success) || b.receipt().byte_len == length);
        (status, pattern.next.load(Relaxed) - address)
    })
}

#[test]
#[ignore = "slow: tests/run --soak runs it"]
fn a_message_of_exactly_2_gib_arrives_at_the_smallest_and_the_largest_mtu() {
    for mtu in [Mtu::B256, Mtu::B4096] {
        assert_eq!(transfer(0x1000, 1 << 31, usize::MAX, mtu), [(Success, 1 << 31); 3]);
    }
}

#[test]
fn offsets_near_the_top_of_a_huge_region_are_exact() {
    let address = usize::MAX / 2 - 2000;
    assert_eq!(transfer(address, 5001, usize::MAX, Mtu::B1024), [(Success, 5001); 3]);
}

#[test]
fn guarded_memory_that_is_not_mapped_fails_the_request() {
    let outcomes = transfer(0, 4 * MTU as u32, 2 * MTU, Mtu::B1024).map(|(status, _)| status);
    assert_eq!(outcomes, [LocalProtection, LocalProtection, RemoteAccess]);
}

#[test]
fn a_message_longer_than_2_gib_is_refused_however_its_buffers_add_up() {
    let script = Script::rc();
    let check = |lengths: &[u32]| {
        let sges: Vec<_> = lengths.iter().map(|&length| Sge { length, ..Sge::default() }).collect();
        script.end.qp.check_send(&request(0, SEND), Buffers::Registered(&sges))
    };
    assert_eq!(check(&[1 << 30, 1 << 30]), Ok(1 << 31));
    assert_eq!(check(&[1 << 31, 1]), Err(PostError::TooLong((1 << 31) + 1)));
    assert_eq!(check(&[u32::MAX, 9]), Err(PostError::TooLong((1 << 32) + 8)));
}

#[test]
fn empty_messages_take_one_psn_each_check_no_key_and_can_be_resent() {
    let nowhere = Remote::default();
    for (work, sges) in
        [SEND, write(nowhere), read(nowhere)].into_iter().flat_map(|work| [(work, 0), (work, 2)])
    {
        let (mut world, a, b) = World::pair(Spec::RC, attributes());
        world.network.lose(1, |headers| headers.opcode.operation().is_response());
        b.qp.post_receive(0, &[]).unwrap();
        a.submit(request(0, work), &[Sge::default(); 2][..sges]);
        world.settle();
        assert_eq!(
            (a.sent(), b.received()),
            (all(1, Success), all((work == SEND).into(), Success))
        );
        assert_eq!((world.query(&b).receive_psn, world.count(1, Counter::Duplicates)), (psn(1), 1));
    }
}

#[test]
fn an_empty_buffer_in_a_list_is_skipped_whatever_its_key_and_in_a_resend() {
    let (mut world, a, b) = World::pair(Spec::RC, attributes());
    let data = a.memory.scribble(0, 3000);
    let list = |end: &End| [end.memory.sge(0, 1000), Sge::default(), end.memory.sge(1000, 2000)];
    b.qp.post_receive(0, &list(&b)).unwrap();
    world.network.lose(1, |headers| headers.opcode.0 == SEND_FIRST);
    a.submit(request(0, SEND), &list(&a));
    world.settle();
    assert_eq!(world.count(0, Counter::Resends), 1);
    assert!(b.received() == all(1, Success) && b.memory.read(0, 3000) == data);
}
