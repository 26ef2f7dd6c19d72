//! Shared memory between hosts: it loses nothing, keeps the order, and has only so much room.

use std::collections::VecDeque;
use std::time::Duration;

use rxe_core::link::{
    Ends, FRAME_HEAD_LEN, Flow, Frame, Link, Reach, Route, Run, SendError, send_singly,
};
use rxe_core::memory::Stores;
use rxe_core::shard::Shard;
use rxe_core::{Slot, Time};

use super::World;

/// For how long a full ring is left unread before it is called stalled.
pub const STALL: Duration = Duration::from_millis(100);

/// The frames from one host to another.
#[derive(Default)]
pub struct Ring {
    pub(super) now: Time,
    capacity: usize,
    frames: VecDeque<(Route, u16, Vec<u8>)>,
    used: usize,
    /// When it refused a packet, until its writer is told to resume.
    full_since: Option<Time>,
    stalled: bool,
    /// Whether frames have been read since its writer last asked, and when that was.
    seen: (bool, Time),
    /// How many frames it has carried.
    pub carried: u64,
}

/// Gives a shard `bytes` as a frame that stands for so many `packets`.
pub fn deliver_frame(shard: &mut Shard, route: &Route, packets: u16, bytes: &[u8], now: Time) {
    // What follows a short frame in the head is arbitrary.
    let (mut head, len) = ([0xee; FRAME_HEAD_LEN], bytes.len().min(FRAME_HEAD_LEN));
    head[..len].copy_from_slice(&bytes[..len]);
    shard.receive_frame(Frame { route, packets, head: &head, bytes }, now);
}

impl Ring {
    pub(super) fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub(super) fn read(&mut self, shard: &mut Shard, now: Time) {
        self.seen.0 |= !self.is_empty();
        for (route, packets, bytes) in self.frames.drain(..) {
            deliver_frame(shard, &route, packets, &bytes, now);
        }
        (self.used, self.stalled) = (0, false);
    }

    /// When its writer should offer its packets again.
    pub(super) fn resume_at(&self) -> Time {
        match self.full_since {
            Some(since) if self.is_empty() => since,
            Some(since) if !self.stalled => since + STALL,
            _ => Time::NEVER,
        }
    }

    pub(super) fn resume(&mut self, writer: &mut Shard, now: Time) {
        if self.resume_at() <= now {
            self.stalled = !self.is_empty();
            self.full_since = self.full_since.filter(|_| self.stalled);
            writer.resume();
        }
    }

    fn write(
        &mut self,
        route: Route,
        packets: usize,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> bool,
    ) -> Result<(), SendError> {
        if self.used + len > self.capacity {
            self.full_since.get_or_insert(self.now);
            return Err(if self.stalled { SendError::Stalled } else { SendError::Full });
        }
        let mut bytes = vec![0xee; len];
        if write(&mut bytes) {
            (self.used, self.carried) = (self.used + len, self.carried + 1);
            self.frames.push_back((route, packets as u16, bytes));
        }
        Ok(())
    }
}

impl Link for Ring {
    fn send(
        &mut self,
        flow: &Flow,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> bool,
    ) -> Result<(), SendError> {
        self.write(flow.route, 1, len, write)
    }

    fn send_run(&mut self, flow: &Flow, run: &mut impl Run) {
        let Some(stride) = run.stride() else { return send_singly(self, flow, run) };
        let mut before = 0;
        while run.packets() > 0 && run.packets() != std::mem::replace(&mut before, run.packets()) {
            let packets = before.min(self.capacity / 4 / stride);
            let len = run.packet_len() + (packets - 1) * stride;
            _ = self.write(flow.route, packets, len, |frame| {
                run.write_joined(packets, frame, Stores::Streamed)
            });
        }
    }

    fn is_stopped(&mut self, _: &Flow, now: Time) -> bool {
        if self.seen.0 || self.is_empty() {
            self.seen = (false, now);
        }
        now > self.seen.1
    }
}

impl World {
    /// Changes how every host reaches every other, and itself. Rings are read before they go.
    pub fn set_reach(&mut self, reach: Reach) {
        let (now, mut rings) = (self.now(), std::mem::take(&mut self.network.rings));
        let addresses: Vec<_> = self.hosts.iter().map(|host| host.address).collect();
        for host in &mut self.hosts {
            for &theirs in &addresses {
                let ours = host.address;
                if let Some(ring) = rings.get_mut(&(theirs, ours)) {
                    ring.read(&mut host.shard, now);
                }
                host.shard.set_reach(Ends { ours, theirs, slot: Slot(1) }, reach, now);
                if let Reach::Ring { capacity } = reach {
                    self.network.rings.insert((ours, theirs), Ring { capacity, ..Ring::default() });
                }
            }
        }
    }
}
