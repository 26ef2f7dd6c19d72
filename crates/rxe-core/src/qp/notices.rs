//! Congestion notification, as RoCE uses ECN: whoever receives a marked packet sends a CNP to the
//! queue pair that it came from, and that slows down.
//!
//! Requests on a reliable connection slow down with their path's window. READ responses and
//! unreliable packets have none, so they have a [`Brake`].

use std::time::Duration;

use super::context::Env;
use crate::counters::Counter;
use crate::link::{Flow, Link, Route};
use crate::path::{Pacer, QUANTUM, Rate};
use crate::wire::{Headers, Opcode};
use crate::{Psn, Qpn, Time};

/// The least time between two notices from one queue pair, which is what adapters keep to.
const SPACING: Duration = Duration::from_micros(50);
const PAYLOAD_LEN: u32 = 16;

/// The rates, in bytes per second, between which a brake works. Above them it is off.
const FASTEST: f64 = 2.5e9;
const SLOWEST: f64 = 1.25e6;
/// The notices of this long cut the rate once, and it doubles again in `RECOVERY` without any.
const REACTION: Duration = Duration::from_millis(1);
const RECOVERY: Duration = Duration::from_millis(5);
const CUT: f64 = 0.75;

/// A queue pair's part in this. Most never meet a mark, so it takes memory only from the first on.
#[derive(Default)]
pub(super) struct Congestion(Option<Box<(Notices, Brake)>>);

impl Congestion {
    /// Notes a marked packet from `sender`, which came by `route`.
    pub(super) fn marked(&mut self, route: &Route, sender: Qpn, now: Time) {
        self.0.get_or_insert_default().0.marked(route, sender, now);
    }

    /// Notes a notice from the peer.
    pub(super) fn noticed(&mut self, now: Time) {
        self.0.get_or_insert_default().1.apply(now);
    }

    /// Sends the notice that is owed, if any.
    #[inline]
    pub(super) fn notify(&mut self, env: &mut Env, link: &mut impl Link) {
        if let Some((notices, _)) = self.0.as_deref_mut() {
            notices.send(env, link);
        }
    }

    /// Gives a `turn` its budget of bytes. Also returns the time of the next, if that must wait.
    #[inline]
    pub(super) fn restrain<R>(
        &mut self,
        env: &mut Env,
        turn: impl FnOnce(u32, &mut Env) -> R,
    ) -> (R, Option<Time>) {
        let mut brake = self.0.as_deref_mut().map(|(_, brake)| brake);
        let budget = brake.as_mut().map_or(QUANTUM, |brake| brake.budget(env.now));
        let before = env.counters.get(Counter::BytesSent);
        let outcome = turn(budget, env);
        let bytes = env.counters.get(Counter::BytesSent) - before;
        (outcome, brake.and_then(|brake| brake.sent(bytes, env.now)))
    }
}

/// The notices that a queue pair owes.
#[derive(Default)]
struct Notices {
    due: Option<(Route, Qpn)>,
    next_at: Time,
}

impl Notices {
    fn marked(&mut self, route: &Route, sender: Qpn, now: Time) {
        if self.next_at <= now && !route.destination.is_multicast() {
            self.due = Some((route.reversed(), sender));
            self.next_at = now + SPACING;
        }
    }

    #[inline(never)]
    fn send(&mut self, env: &mut Env, link: &mut impl Link) {
        let Some((route, qpn)) = self.due.take() else { return };
        let (flow, headers) =
            (Flow { route, slot: qpn.slot() }, Headers::new(Opcode::CNP, qpn, Psn::new(0)));
        let zeros = |_: &_, payload: &mut [u8]| {
            payload.fill(0);
            Ok(())
        };
        // If the link has no room, the next marked packet earns another.
        if env.send(link, &flow, &headers, PAYLOAD_LEN, zeros).is_ok() {
            env.counters.count(Counter::CongestionNoticesSent);
        }
    }
}

/// Limits the rate of packets that no window holds back.
#[derive(Default)]
struct Brake {
    /// The rate that it was last cut to, and when.
    cut: Option<(Rate, Time)>,
    /// What has been sent since.
    bytes: u64,
    pacer: Pacer,
}

impl Brake {
    fn apply(&mut self, now: Time) {
        if self.cut.is_none_or(|(_, then)| now - then >= REACTION) {
            let Rate(allowed) = self.rate(now).unwrap_or(Rate(FASTEST));
            // Only a cut below what is really being sent has any effect.
            let bytes = std::mem::take(&mut self.bytes) as f64;
            let rate = self
                .cut
                .map_or(allowed, |(_, then)| allowed.min(bytes / (now - then).as_secs_f64()));
            self.cut = Some((Rate((rate * CUT).max(SLOWEST)), now));
        }
    }

    fn rate(&mut self, now: Time) -> Option<Rate> {
        let (Rate(cut), then) = self.cut?;
        let rate = cut * (now - then).div_duration_f64(RECOVERY).exp2();
        self.cut.take_if(|_| rate > FASTEST);
        self.cut.map(|_| Rate(rate))
    }

    /// How much a turn may send.
    fn budget(&mut self, now: Time) -> u32 {
        self.rate(now).map_or(QUANTUM, |rate| rate.burst(QUANTUM))
    }

    /// Notes a turn's bytes, and returns the time of the next if that must wait.
    fn sent(&mut self, bytes: u64, now: Time) -> Option<Time> {
        let rate = self.rate(now).filter(|_| bytes > 0)?;
        self.bytes += bytes;
        self.pacer.sent(bytes as u32, rate, QUANTUM, now);
        Some(self.pacer.ready_at()).filter(|&at| at > now)
    }
}
