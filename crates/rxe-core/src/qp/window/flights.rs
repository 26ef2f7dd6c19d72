//! The packets that are on their way for the first time: when they left, and what they cost.

use std::collections::VecDeque;

use crate::Time;

/// Packets that left together. They start where the flight before them ends.
struct Flight {
    end: u64,
    sent: Time,
    charge: u32,
}

#[derive(Default)]
pub(super) struct Flights {
    list: VecDeque<Flight>,
    /// Where the oldest starts.
    start: u64,
    charge: u32,
}

impl Flights {
    /// What they take of their path's window.
    #[inline]
    pub(super) fn charge(&self) -> u32 {
        self.charge
    }

    #[inline]
    pub(super) fn add(&mut self, end: u64, charge: u32, now: Time) {
        self.charge += charge;
        match self.list.back_mut() {
            Some(last) if last.sent == now => (last.end, last.charge) = (end, last.charge + charge),
            _ => self.list.push_back(Flight { end, sent: now, charge }),
        }
    }

    /// Forgets the packets before `end`, and returns when the newest of them left, if there were any.
    #[inline]
    pub(super) fn land(&mut self, end: u64) -> Option<Time> {
        let mut newest = None;
        while let Some(flight) = self.list.front_mut().filter(|_| self.start < end) {
            newest = Some(flight.sent);
            if flight.end <= end {
                (self.start, self.charge) = (flight.end, self.charge - flight.charge);
                self.list.pop_front();
            } else {
                // An even share is near enough, and comes out right with the last packet.
                let share =
                    u64::from(flight.charge) * (end - self.start) / (flight.end - self.start);
                flight.charge -= share as u32;
                (self.start, self.charge) = (end, self.charge - share as u32);
            }
        }
        newest
    }

    /// When the oldest of them left.
    pub(super) fn oldest(&self) -> Option<Time> {
        self.list.front().map(|flight| flight.sent)
    }

    /// When the newest of them left.
    pub(super) fn newest(&self) -> Option<Time> {
        self.list.back().map(|flight| flight.sent)
    }

    pub(super) fn write_off(&mut self) {
        self.list.iter_mut().for_each(|flight| flight.charge = 0);
        self.charge = 0;
    }
}
