//! Whose turn it is to send.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{Shard, schedule};
use crate::Time;
use crate::counters::Counter;
use crate::link::Link;
use crate::path::{PathId, Turn};
use crate::qp::{BUSY_WAIT, Qp};

/// One call of [`Shard::transmit`] ends after this much, so that arriving packets get their turn.
const TRANSMIT_BYTES: u64 = 256 << 10;
pub(super) const TRANSMIT_TURNS: usize = 256;

impl Shard {
    /// Sends what is ready, up to a limit, and completes the work that needs no answer. Returns
    /// whether there is more to do at once.
    #[inline]
    pub fn transmit(&mut self, link: &mut impl Link, now: Time) -> bool {
        self.env.advance(now);
        let Self { qps, ready, .. } = self;
        self.doorbell.answer(|index| wake(qps, index, ready));

        let limit = self.env.counters.get(Counter::BytesSent) + TRANSMIT_BYTES;
        let mut path = None;
        for _ in 0..TRANSMIT_TURNS {
            let Some(index) = self.ready.pop_front() else { break };
            let next = self.qps.get(&index).and_then(|qp| qp.path());
            if std::mem::replace(&mut path, next) != next {
                self.acknowledge(link);
            }
            let Some(qp) = self.qps.get_mut(&index) else { continue };
            qp.scheduled = false;
            if qp.transmit(&mut self.env, link) {
                schedule(qp, index, &mut self.ready);
            }
            if std::mem::take(&mut self.env.found_ring_full)
                && !std::mem::replace(&mut qp.parked, true)
            {
                self.parked.push(index);
            }
            if self.env.keys.take_held_up() {
                self.timers.wake_by(index, self.env.now + BUSY_WAIT);
            }
            match qp.owes_ack(self.env.now) {
                true => self.acknowledging.push(index),
                false => self.timers.wake_by(index, qp.deadline()),
            }
            self.pass_turn(path);
            if self.env.counters.get(Counter::BytesSent) >= limit {
                break;
            }
        }
        self.acknowledge(link);
        self.env.keys.leave_window();
        !self.ready.is_empty()
    }

    /// Sends the ACKs that are due. Only the last packet of a batch may be short, so each ACK would
    /// end one if it followed its own queue pair's data. Together they end one and fill another.
    #[inline]
    fn acknowledge(&mut self, link: &mut impl Link) {
        for index in self.acknowledging.drain(..) {
            if let Some(qp) = self.qps.get_mut(&index) {
                qp.acknowledge(&mut self.env, link);
                self.timers.wake_by(index, qp.deadline());
            }
        }
    }

    /// Wakes the queue pair that is next in line on a path, now or when its turn comes.
    #[inline]
    pub(super) fn pass_turn(&mut self, path: Option<PathId>) {
        let Some(path) = path.map(|id| &self.env.paths[id]) else { return };
        let Some(next) = path.first_in_line() else { return };
        match path.turn(self.env.now) {
            Turn::Wait(until) => self.timers.wake_by(next, until),
            Turn::Burst(_) | Turn::Scout => wake(&mut self.qps, next, &mut self.ready),
        }
    }

    /// Gives another turn to the queue pairs that have found a ring full.
    pub fn resume(&mut self) {
        for index in self.parked.drain(..) {
            if let Some(qp) = self.qps.get_mut(&index) {
                qp.parked = false;
                schedule(qp, index, &mut self.ready);
            }
        }
    }
}

#[inline]
fn wake(qps: &mut FxHashMap<u16, Box<Qp>>, index: u16, ready: &mut VecDeque<u16>) {
    if let Some(qp) = qps.get_mut(&index) {
        schedule(qp, index, ready);
    }
}
