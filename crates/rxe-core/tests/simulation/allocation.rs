//! Once warm, the engine allocates nothing for a packet or a work request.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ops::Range;

use rxe_core::Time;
use rxe_core::link::{Flow, Link, Route, SendError};
use rxe_core::shard::Shard;

use crate::prelude::*;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static COUNTING: Counting = Counting;

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// A link whose own room is set aside beforehand.
struct Tray {
    bytes: Vec<u8>,
    packets: Vec<(Route, Range<usize>)>,
    datagram: Vec<u8>,
}

impl Link for Tray {
    fn send(
        &mut self,
        flow: &Flow,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> bool,
    ) -> Result<(), SendError> {
        let place = self.bytes.len()..self.bytes.len() + len;
        self.bytes.resize(place.end, 0);
        assert!(write(&mut self.bytes[place.clone()]));
        self.packets.push((flow.route, place));
        Ok(())
    }
}

impl Tray {
    /// Gives `to` every packet but the one at `lost`.
    fn deliver(&mut self, to: &mut Shard, lost: Option<usize>, now: Time) {
        for (_, (route, place)) in
            self.packets.drain(..).enumerate().filter(|(i, _)| Some(*i) != lost)
        {
            self.datagram.clear();
            self.datagram.extend_from_slice(&self.bytes[place]);
            let datagram = Datagram::seal(route, 0, std::mem::take(&mut self.datagram));
            to.receive(datagram.batch(), now);
            self.datagram = datagram.bytes;
        }
        self.bytes.clear();
    }
}

#[test]
fn nothing_is_allocated_in_steady_state_even_with_loss() {
    let (mut world, a, b) = World::pair(Spec::RC, attributes());
    let (c, d) = world.connection([0, 1], Spec::of(QpKind::Ud), attributes());
    let target = world.datagram_target(&c, &d);
    let (bytes, packets) = (Vec::with_capacity(1 << 20), Vec::with_capacity(1024));
    let mut tray = Tray { bytes, packets, datagram: Vec::with_capacity(8192) };
    let (remote, mut now) = (b.memory.remote(0), world.now());

    let mut round = |number: usize| {
        b.expect(0, 4 * MTU);
        d.expect(0, 64);
        for work in [SEND, write(remote), read(remote), increment(remote)] {
            a.post(0, work, 4 * MTU);
        }
        c.submit(SendRequest { target, ..request(0, SEND) }, &[]);
        for turn in 0..8 {
            now = now + Duration::from_micros(10);
            world.hosts[turn % 2].shard.expire(&mut tray, now);
            world.hosts[turn % 2].shard.transmit(&mut tray, now);
            let lost = (turn == number % 3).then_some(1);
            tray.deliver(&mut world.hosts[1 - turn % 2].shard, lost, now);
        }
        for (cq, count) in
            [(&a.send_cq, 4), (&b.receive_cq, 1), (&c.send_cq, 1), (&d.receive_cq, 1)]
        {
            (0..count).for_each(|_| assert_eq!(cq.poll().unwrap().unwrap().status, Success));
        }
    };
    let cold = ALLOCATIONS.get();
    (0..100).for_each(&mut round);
    let warm = ALLOCATIONS.get();
    (0..1000).for_each(&mut round);
    assert!(warm > cold, "the count works");
    assert_eq!(ALLOCATIONS.get() - warm, 0);
    assert!(world.count(0, Counter::Resends) > 500);
}
