//! The path to one receiving socket: how much may be in flight on it, how fast it may leave, and
//! whose turn it is.
//!
//! All the reliable queue pairs that send to that socket, or READ from it, share one window, and
//! wait for it in one line.
//!
//! RoCE has no receive window. On a *near* path, what is in flight is nearly all in the receiver's
//! socket, so the window is held to what fits there, and leaves as fast as it can. On a *far* path
//! it is on the wire or at a bottleneck, so the window may be any size, and is paced.
//!
//! Through shared memory there is no congestion to control. The window is what the ring holds.

mod controller;
mod cubic;
mod lane;
mod pacer;
mod plateau;
mod report;
mod rtt;
mod table;

use std::collections::VecDeque;
use std::time::Duration;

pub(crate) use controller::Loss;
use controller::{Controller, MAX_WINDOW};
use lane::Lane;
pub(crate) use pacer::{MAX_BURST, Pacer, Rate};
use plateau::Plateau;
use report::Meter;
pub use report::PathReport;
pub(crate) use rtt::RoundTrip;
pub(crate) use table::{PathId, Paths};

use crate::link::Reach;
use crate::{Gid, Slot, Time};

/// The most payload that one turn sends, unless it is paced.
pub(crate) const QUANTUM: u32 = 64 << 10;
/// What a packet is taken to occupy beyond its payload.
pub(crate) const PACKET_OVERHEAD: u32 = 128;

/// A path is far if its round trip is never below the first, or stands above the second.
const FAR: Duration = Duration::from_micros(200);
const CROWDED: Duration = Duration::from_millis(2);
/// How much faster than one window in a round trip packets leave, so that the window can grow.
const STARTING_GAIN: f64 = 2.0;
const GAIN: f64 = 1.25;
/// How long a shut window waits for an answer before scouts pass it: the least, and with no round
/// trip to go by.
const MIN_STALL: Duration = Duration::from_millis(1);
const BLIND_STALL: Duration = Duration::from_millis(10);

/// What the first in line may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    /// Send about this many bytes. That may overshoot the window, so that batches stay whole.
    Burst(u32),
    /// The window is full of packets that get no answer. They may all be for queue pairs that are
    /// gone, so one with nothing in flight may send a single packet, and the others stand aside.
    Scout,
    /// Nothing before this time, unless an answer comes.
    Wait(Time),
}

/// What the answers to one queue pair have shown.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Feedback {
    /// The bytes that have arrived.
    pub(crate) delivered: u32,
    /// When the newest packet that has arrived was sent.
    pub(crate) sent: Time,
}

pub(crate) struct Path {
    peer: Gid,
    slot: Slot,
    users: u32,
    reach: Reach,
    pub(crate) rtt: RoundTrip,
    controller: Controller,
    pacer: Pacer,
    /// The rate on a far path.
    pace: Option<Rate>,
    /// The largest window on a near one.
    socket_share: u32,
    in_flight: u32,
    /// A window that has filled stays shut until it has room for a few bursts, so that what then
    /// leaves, READ requests above all, leaves together.
    shut: bool,
    /// The queue pairs that have packets to send.
    line: VecDeque<u16>,
    charged_at: Time,
    heard_at: Time,
    /// When the newest packet that has been answered was sent, and when that answer came.
    answered: Time,
    advanced_at: Time,
    pub(crate) lane: Lane,
    plateau: Plateau,
    meter: Meter,
    losses: u64,
}

impl Path {
    fn new(peer: Gid, slot: Slot, socket_share: u32) -> Self {
        let mut controller = Controller::default();
        controller.limit_to(socket_share);
        Self {
            peer,
            slot,
            users: 0,
            reach: Reach::Wire,
            rtt: RoundTrip::default(),
            controller,
            pacer: Pacer::default(),
            pace: None,
            socket_share,
            in_flight: 0,
            shut: false,
            line: VecDeque::new(),
            charged_at: Time::default(),
            heard_at: Time::default(),
            answered: Time::default(),
            advanced_at: Time::default(),
            lane: Lane::default(),
            plateau: Plateau::default(),
            meter: Meter::default(),
            losses: 0,
        }
    }

    #[inline]
    pub(crate) fn reach(&self) -> Reach {
        self.reach
    }

    #[inline]
    pub(crate) fn has_ring(&self) -> bool {
        matches!(self.reach, Reach::Ring { .. })
    }

    /// The round trips of one carrier say nothing about the other.
    fn set_reach(&mut self, reach: Reach) {
        if std::mem::replace(&mut self.reach, reach) != reach {
            self.rtt = RoundTrip::default();
            self.adapt();
        }
    }

    /// A ring's window leaves room for the turn that overshoots it, and for answers.
    #[inline]
    fn window(&self) -> u32 {
        match self.reach {
            Reach::Ring { capacity } => capacity as u32 / 2,
            Reach::Wire | Reach::Gone => self.controller.window(),
        }
    }

    #[inline]
    pub(crate) fn first_in_line(&self) -> Option<u16> {
        self.line.front().copied()
    }

    #[inline]
    pub(crate) fn join(&mut self, index: u16) {
        self.line.push_back(index);
    }

    #[inline]
    pub(crate) fn leave(&mut self, index: u16) {
        if let Some(place) = self.line.iter().position(|&waiting| waiting == index) {
            self.line.remove(place);
        }
    }

    #[inline]
    pub(crate) fn turn(&self, now: Time) -> Turn {
        let (then, at) = match self.shut {
            false => (Turn::Burst(self.burst()), self.pacer.ready_at()),
            true => {
                let stall = self.rtt.probe_delay().map_or(BLIND_STALL, |d| d.max(MIN_STALL));
                let free_at = if self.lane.is_crowded(now) { self.lane.free_at() } else { now };
                (Turn::Scout, free_at.max(self.heard_at.max(self.charged_at) + stall))
            }
        };
        if at <= now { then } else { Turn::Wait(at) }
    }

    /// A window holds several bursts, so that the answer to one shows the loss of another's end.
    /// On a far path it holds more, or the burst that waits for room would leave the path idle.
    #[inline]
    fn burst(&self) -> u32 {
        let window = self.window();
        self.pace.map_or(QUANTUM.min(window / 3 * 2), |rate| {
            rate.burst(self.socket_share.min(window / 8))
        })
    }

    /// How much more the window holds.
    pub(crate) fn room(&self) -> u32 {
        self.window().saturating_sub(self.in_flight)
    }

    /// Whether a queue pair that is `sending` bytes in its turn will get the next turn too, and the
    /// bytes that it has not asked an ACK for leave most of the window to those for which it has.
    #[inline]
    pub(crate) fn can_wait_for_ack(&self, unasked: u64, sending: u32) -> bool {
        let window = self.window();
        let most = if self.is_far() { (window / 16).min(4 * QUANTUM) } else { window / 2 };
        self.line.is_empty()
            && !self.has_ring()
            && self.rtt.probe_delay().is_some()
            && self.in_flight + sending + PACKET_OVERHEAD < window
            && unasked < u64::from(most)
    }

    #[inline]
    pub(crate) fn is_far(&self) -> bool {
        self.pace.is_some()
    }

    /// Whether other queue pairs may be waiting for the window.
    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        self.users > 1
    }

    /// Whether a packet that left after `sent` has been answered.
    pub(crate) fn has_overtaken(&self, sent: Time) -> bool {
        self.answered > sent
    }

    /// If the packets that left before `sent` are still being answered, when the last one was.
    pub(crate) fn draining_ahead_of(&self, sent: Time) -> Option<Time> {
        (!self.has_overtaken(sent)).then_some(self.advanced_at)
    }

    /// Notes bytes that have left.
    #[inline]
    pub(crate) fn charge(&mut self, bytes: u32, now: Time) {
        self.in_flight += bytes;
        self.shut |= self.in_flight >= self.window();
        self.charged_at = now;
        if let Some(rate) = self.pace {
            self.pacer.sent(bytes, rate, self.socket_share, now);
        }
    }

    /// Notes bytes that are no longer in flight, or no longer count.
    #[inline]
    pub(crate) fn refund(&mut self, bytes: u32) {
        self.in_flight -= bytes;
        self.check_window();
    }

    /// Takes in answers, before their bytes are refunded.
    #[inline]
    pub(crate) fn heard(&mut self, Feedback { delivered, sent }: Feedback, now: Time) {
        self.lane.heard(now - std::mem::replace(&mut self.heard_at, now));
        if sent >= self.answered && sent != Time::default() {
            (self.answered, self.advanced_at) = (sent, now);
        }
        self.meter.delivered(delivered, now);
        if self.has_ring() {
            return;
        }
        self.controller.delivered(delivered);
        // A window that is not being filled has not shown that a larger one would be safe.
        if self.in_flight >= self.window() / 2 {
            self.controller.grow(delivered, sent, &self.rtt, now);
            let standing = self.rtt.standing();
            // What passes the window can keep a queue level too.
            if !controller::is_full(&self.rtt) || now - self.lane.free_at() < standing {
                self.plateau = Plateau::default();
            } else if self.plateau.is_length(standing, self.window(), now) {
                self.rtt.lengthen();
                self.controller.start_again();
            }
        }
        self.adapt();
    }

    /// Notes the loss of some `packets`, which one from `sent` has brought to light.
    pub(crate) fn lost(&mut self, packets: u64, loss: Loss, sent: Time, now: Time) {
        self.losses += packets;
        self.lane.lost(now);
        self.controller.lost(loss, sent, &self.rtt, now);
        self.adapt();
    }

    /// Notes that the network has marked a packet as congested.
    pub(crate) fn marked(&mut self, now: Time) {
        self.controller.marked(&self.rtt, now);
        self.adapt();
    }

    /// Notes that a queue pair has had no answer `since` some time. That says nothing about the path
    /// if its neighbours have, or if the round trip may simply be longer.
    pub(crate) fn timed_out(&mut self, since: Time, now: Time) {
        if self.heard_at <= since && !self.rtt.least().is_zero() {
            self.controller.silenced(now);
            self.adapt();
        }
    }

    /// Follows a change of the window or the round trip.
    #[inline]
    fn adapt(&mut self) {
        let standing = self.rtt.standing();
        let far = !self.has_ring() && (self.rtt.least() >= FAR || standing >= CROWDED);
        self.controller.limit_to(if far { MAX_WINDOW } else { self.socket_share });
        let gain = if self.controller.is_starting() { STARTING_GAIN } else { GAIN };
        let window = f64::from(self.window());
        self.pace = far.then(|| Rate(gain * window / standing.as_secs_f64()));
        self.check_window();
    }

    #[inline]
    fn check_window(&mut self) {
        let window = self.window();
        let gap = if self.is_far() { self.burst() } else { window / 4 };
        self.shut = self.in_flight >= window || self.shut && self.in_flight > window - gap;
    }

    fn report(&self) -> PathReport {
        PathReport {
            peer: self.peer,
            slot: self.slot,
            shared_memory: self.has_ring(),
            queue_pairs: self.users,
            round_trip: self.rtt.smoothed(),
            window: self.window(),
            rate: self.meter.rate(),
            losses: self.losses,
            heard_at: self.heard_at,
        }
    }
}
