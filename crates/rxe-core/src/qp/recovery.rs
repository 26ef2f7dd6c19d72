//! What the requester does about loss, silence and a receiver that is not ready.
//!
//! Everything here is ordinary RC on the wire. A gap is first mended by resending only what is
//! missing, which is enough for a responder that kept what followed. If its answers show that it
//! did not, or that a whole run was lost, the requester goes back and sends everything again.
//! A silence earns early probes; only the queue pair's own timeout spends its retries.

use std::ops::Range;
use std::time::Duration;

use super::context::{Env, Identity};
use super::requester::Requester;
use crate::Time;
use crate::counters::Counter;
use crate::failure::Failure;
use crate::link::Link;
use crate::wire::RnrTimer;
use crate::work::Work;

/// This many packets lost in a row mean that a buffer overflowed.
const RUN: u64 = 3;
/// A peer that is a process can be off the CPU for longer than the shortest timeouts.
const MIN_TIMEOUT: Duration = Duration::from_millis(16);
/// Repeated timeouts grow, within the fourfold that the specification allows, up to this.
const MAX_STRETCHED_TIMEOUT: Duration = Duration::from_millis(270);
/// After this much silence a queue pair gives up its part of the window to the peer's others.
/// On a long path it waits as long as for a probe.
const STALL: Duration = Duration::from_millis(10);
const MAX_PROBES: u8 = 12;
const UNLIMITED_RNR_RETRIES: u8 = 7;
/// The refused message and two more must be accepted before packets follow one unconfirmed.
const WARY_MESSAGES: u8 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Resend {
    Repair,
    Probe,
}

/// The requester's timers, and what it believes to be lost.
#[derive(Default)]
pub(super) struct Recovery {
    /// The packet that a sequence NAK asked for.
    pub(super) missing: Option<u64>,
    /// Whether the next packet is sent alone.
    pub(super) careful: bool,
    /// Whether a busy link cut a burst short, before the packet that would have asked for an ACK.
    /// No answer may come until one more is sent, so that one waits for neither window nor answer.
    pub(super) cut_short: bool,
    /// While above 0, nothing follows a packet that may be refused until it has been accepted.
    wary: u8,
    /// Nothing is sent until this packet is acknowledged.
    gate: Option<u64>,
    paused_until: Option<Time>,
    stalled: bool,

    due: Option<Resend>,
    /// The last gap that was mended, the cursor at the time, and how many losses led up to it.
    repaired: Range<u64>,
    repaired_before: u64,
    run: u64,

    /// These three count only while packets are in flight.
    timeout_at: Time,
    probe_at: Time,
    stall_at: Time,
    probes: u8,
    timeouts: u8,
    refusals: u8,
    /// A packet whose round trip is being measured, and when it left.
    timed: Option<(u64, Time)>,
}

impl Recovery {
    #[inline]
    pub(super) fn holds_back(&self) -> bool {
        self.gate.is_some() || self.paused_until.is_some() || (self.stalled && !self.cut_short)
    }

    #[inline]
    pub(super) fn stops_after(&self, may_be_refused: impl FnOnce() -> bool) -> bool {
        self.careful || (self.wary > 0 && may_be_refused())
    }

    /// A probe would be one more packet for a slow receiver to refuse.
    #[inline]
    pub(super) fn may_probe(&self) -> bool {
        self.wary == 0
    }

    pub(super) fn wait_for(&mut self, seq: u64) {
        (self.gate, self.careful) = (Some(seq), false);
    }

    pub(super) fn pause_until(&mut self, time: Time) {
        self.paused_until = self.paused_until.max(Some(time));
    }
}

impl Requester {
    /// Notes that the packets from `began` to the cursor have left.
    #[inline]
    pub(super) fn launched(&mut self, began: u64, charge: u32, qp: &Identity, env: &mut Env) {
        let Some(peer) = self.peer else { return };
        env.peers.get(peer).charge(charge);
        self.at.charged += charge;
        if self.recovery.timed.is_none()
            && self.at.cursor == self.at.sent
            && self.recovery.timeouts == 0
        {
            self.recovery.timed = Some((self.at.cursor - 1, env.now));
        }
        if began == self.at.unacked {
            self.restart_timers(qp, env);
        }
    }

    /// Notes that the packets before `unacked` are done with.
    #[inline]
    pub(super) fn advanced(&mut self, qp: &Identity, env: &mut Env) {
        let Some(peer) = self.peer else { return };
        let (at, recovery, peer) = (&mut self.at, &mut self.recovery, env.peers.get(peer));
        let before = std::mem::replace(&mut at.refunded, at.unacked);
        at.advanced_at = env.now;
        // An even share is near enough, and comes out right when the last packet is done.
        at.cursor = at.cursor.max(at.unacked);
        let share = u64::from(at.charged) * (at.unacked - before) / (at.cursor - before);
        at.charged -= share as u32;
        peer.delivered(share as u32);

        if let Some((_, left)) = recovery.timed.take_if(|(seq, _)| *seq < at.unacked) {
            peer.measured(env.now - left);
        }
        if recovery.gate.take_if(|seq| *seq < at.unacked).is_some() {
            recovery.wary = recovery.wary.saturating_sub(1);
        }
        (recovery.timeouts, recovery.refusals, recovery.stalled, recovery.due) =
            (0, 0, false, None);
        self.restart_timers(qp, env);
    }

    #[inline]
    fn restart_timers(&mut self, qp: &Identity, env: &mut Env) {
        let probe_delay = self.peer.and_then(|peer| env.peers.get(peer).probe_delay());
        let recovery = &mut self.recovery;
        recovery.probes = 0;
        recovery.stall_at = env.now + STALL.max(probe_delay.unwrap_or_default());
        recovery.probe_at = probe_delay
            .filter(|_| recovery.may_probe())
            .map_or(Time::NEVER, |delay| env.now + delay);
        recovery.timeout_at = match qp.attributes.timeout {
            0 => Time::NEVER,
            code => {
                let timeout = Duration::from_nanos(4096 << code).max(MIN_TIMEOUT);
                let stretched = timeout * (1 << recovery.timeouts.min(2));
                env.now + timeout.max(stretched.min(MAX_STRETCHED_TIMEOUT))
            }
        };
    }

    /// Decides, after a response, whether the oldest outstanding packet is known to be lost.
    #[inline]
    pub(super) fn look_for_gap(&mut self, after_ack: bool, qp: &Identity, env: &mut Env) {
        let (at, recovery) = (&self.at, &self.recovery);
        let answer_lost = at.executed > at.unacked;
        let follows_repair = at.unacked == recovery.repaired.end;
        // What was sent before a repair arrived before it, or never will.
        let left_out = after_ack && follows_repair && at.unacked < recovery.repaired_before;
        if !(answer_lost || left_out || recovery.missing == Some(at.unacked))
            || at.unacked >= at.cursor
            || recovery.repaired.contains(&at.unacked)
        {
            return;
        }

        let gap = self.gap(qp);
        let run = if follows_repair { self.recovery.run } else { 0 } + (gap.end - gap.start);
        if answer_lost {
            env.counters.count(Counter::ImpliedNaks);
        }
        // A READ whose request was lost is one loss, however many responses it would have had.
        let run = if answer_lost { run } else { run - (gap.end - gap.start - 1) };
        if let Some(peer) = self.peer.filter(|_| run >= RUN) {
            env.peers.get(peer).overflowed(env.now);
        }
        if run >= RUN && !answer_lost {
            return self.go_back(env);
        }
        let recovery = &mut self.recovery;
        (recovery.repaired, recovery.repaired_before, recovery.run) = (gap, self.at.cursor, run);
        recovery.due = Some(Resend::Repair);
    }

    /// What one request packet from the oldest outstanding one should cover. It never starts
    /// before an earlier repeat of the same READ, which kernel rxe would ignore.
    fn gap(&self, qp: &Identity) -> Range<u64> {
        let start = self.at.unacked;
        let end = self
            .queue
            .queue_head()
            .map_or(start + 1, |wqe| wqe.value.piece_end(start, qp.attributes.mtu));
        let kept =
            self.early.first().and_then(|psn| self.outstanding(psn)).filter(|&kept| kept > start);
        start..kept.map_or(end, |kept| kept.min(end))
    }

    /// Sends the repair or probe that is due, outside the window.
    #[inline]
    pub(super) fn resend(&mut self, qp: &Identity, env: &mut Env, link: &mut impl Link) {
        let Some(due) = self.recovery.due.take().filter(|_| self.at.unacked < self.at.cursor)
        else {
            return;
        };
        let Some(oldest) = self.queue.queue_head() else { return };
        let gap = self.gap(qp);
        self.recovery.timed = (due == Resend::Repair).then_some((gap.start, env.now));
        match self.emit(oldest, gap.clone(), true, qp, env, link) {
            Ok(()) => env.counters.count(Counter::Resends),
            Err(unsent) if due == Resend::Repair => return self.hold_up(0, unsent, qp, env),
            // A probe is a guess, and must not fail a request that may well have arrived.
            Err(_) => return,
        }

        // The newest packet makes the responder show a loss at the end of a burst.
        let newest = self.at.cursor - 1;
        if due == Resend::Probe
            && newest >= gap.end
            && self.at.doomed.is_none()
            && let Some(wqe) = self.queue.get(self.entry_of(newest))
            && !matches!(wqe.value.request.work, Work::Read { .. })
            && self.emit(wqe, newest..newest + 1, true, qp, env, link).is_ok()
        {
            env.counters.count(Counter::Resends);
        }
    }

    /// Handles an RNR NAK for packet `seq`.
    pub(super) fn refused(
        &mut self,
        seq: u64,
        timer: RnrTimer,
        qp: &Identity,
        env: &mut Env,
    ) -> Result<(), Failure> {
        env.counters.count(Counter::RnrNaksReceived);
        if seq != self.at.unacked || seq >= self.at.cursor {
            // Either earlier answers are missing, or the wait has already begun.
            self.look_for_gap(false, qp, env);
            return Ok(());
        }
        let refusals = self.recovery.refusals.saturating_add(1);
        if qp.attributes.rnr_retry != UNLIMITED_RNR_RETRIES && refusals > qp.attributes.rnr_retry {
            return Err(Failure::NotReady {
                peer: qp.attributes.route.destination,
                tries: refusals,
            });
        }
        self.go_back(env);
        let recovery = &mut self.recovery;
        (recovery.refusals, recovery.timeouts) = (refusals, 0);
        (recovery.careful, recovery.wary) = (true, WARY_MESSAGES);
        // Kernel rxe follows an RNR NAK with a sequence NAK, which tells nothing new.
        recovery.repaired = seq..seq + 1;
        recovery.pause_until(env.now + timer.wait());
        Ok(())
    }

    /// Gives up on everything in flight, so that it is all sent again.
    fn go_back(&mut self, env: &mut Env) {
        self.refund(env);
        (self.at.cursor, self.at.cursor_entry) = (self.at.unacked, 0);
        let Recovery { wary, paused_until, timeouts, refusals, .. } = self.recovery;
        self.recovery = Recovery { wary, paused_until, timeouts, refusals, ..Recovery::default() };
    }

    pub(super) fn refund(&mut self, env: &mut Env) {
        if let Some(peer) = self.peer {
            env.peers.get(peer).refund(std::mem::take(&mut self.at.charged));
        }
    }

    /// When [`expire`](Self::expire) next has something to do.
    #[inline]
    pub(super) fn deadline(&self) -> Time {
        let Recovery { paused_until, timeout_at, probe_at, stall_at, .. } = self.recovery;
        let in_flight = self.peer.is_some() && self.at.unacked < self.at.cursor;
        let silence = if in_flight { timeout_at.min(probe_at).min(stall_at) } else { Time::NEVER };
        silence.min(paused_until.unwrap_or(Time::NEVER))
    }

    /// Acts on the timers that have run out. Each restarts from now, so that a pause of the whole
    /// engine counts once.
    pub(super) fn expire(&mut self, qp: &Identity, env: &mut Env) -> Result<(), Failure> {
        self.recovery.paused_until.take_if(|until| *until <= env.now);
        let Some(peer) = self.peer.filter(|_| self.at.unacked < self.at.cursor) else {
            return Ok(());
        };

        if self.recovery.timeout_at <= env.now {
            env.counters.count(Counter::Timeouts);
            let tries = self.recovery.timeouts + 1;
            if tries > qp.attributes.retry_count {
                return Err(Failure::NoReply { peer: qp.attributes.route.destination, tries });
            }
            env.peers.get(peer).overflowed(env.now);
            self.go_back(env);
            (self.recovery.timeouts, self.recovery.careful, self.recovery.wary) = (tries, true, 0);
            return Ok(());
        }
        if self.recovery.stall_at <= env.now {
            (self.recovery.stall_at, self.recovery.stalled) = (Time::NEVER, true);
            self.refund(env);
        }
        if self.recovery.probe_at <= env.now {
            env.counters.count(Counter::Probes);
            let recovery = &mut self.recovery;
            recovery.probes += 1;
            recovery.due = recovery.due.or(Some(Resend::Probe));
            let delay = env.peers.get(peer).probe_delay().filter(|_| recovery.probes < MAX_PROBES);
            recovery.probe_at =
                delay.map_or(Time::NEVER, |delay| env.now + delay * (1 << recovery.probes));
        }
        Ok(())
    }
}
