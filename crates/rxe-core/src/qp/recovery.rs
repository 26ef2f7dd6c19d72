//! What a requester makes of silence, of a receiver that is not ready, and of a link with no room.
//!
//! A silence earns early probes; only the queue pair's own timeout spends its retries. This keeps
//! the timers and counts, and leaves it to the requester to act on what they decide.
//!
//! A ring loses nothing, and shows whether it is being read. So there a timeout is made of a few
//! checks, and one that finds the peer stopped does not count: an adapter would go on answering for
//! a program at a breakpoint. Each other check sends a probe, for the next one to find unread.

use std::time::Duration;

use super::Attributes;
use crate::Time;
use crate::failure::Failure;
use crate::link::{Reach, SendError};
use crate::path::Path;

/// A peer that is a process can be off the CPU for longer than the shortest timeouts.
const MIN_TIMEOUT: Duration = Duration::from_millis(16);
/// The specification lets a timeout take up to this many times its nominal length.
const LEEWAY: u32 = 4;
/// Repeated timeouts grow, within that, up to this.
const MAX_STRETCHED_TIMEOUT: Duration = Duration::from_millis(270);
/// After this much silence a queue pair gives up its part of the window to its path's others.
/// On a long path it waits as long as for a probe.
const STALL: Duration = Duration::from_millis(10);
const MAX_PROBES: u8 = 12;
const CHECKS_PER_TIMEOUT: u8 = 3;
/// Eight timeouts of this length report a peer that is known to be gone within half a second.
const MOURNING: Duration = Duration::from_millis(60);
const UNLIMITED_RNR_RETRIES: u8 = 7;
/// The refused message and two more must be accepted before packets follow one unconfirmed.
const WARY_MESSAGES: u8 = 3;

/// What a silence calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Alarm {
    /// Ask the peer how things stand.
    Probe,
    /// Stop counting on the packets in flight.
    Stall,
    /// Send them all again. The first timeout of a silence says when that began.
    Timeout(Option<Time>),
}

/// The timers of one silence.
#[derive(Clone, Copy)]
struct Silence {
    since: Time,
    timeout_at: Time,
    probe_at: Time,
    stall_at: Time,
    probes: u8,
}

#[derive(Default)]
pub(super) struct Recovery {
    /// Set while something is awaited from the peer or the link.
    silence: Option<Silence>,
    /// The time of the last probe or timeout, and the end of the last refusal's wait.
    asked_at: Time,
    refused_until: Time,
    timeouts: u8,
    refusals: u8,
    /// What has kept packets from leaving since the peer was last heard.
    obstacle: Option<SendError>,
    paused_until: Option<Time>,
    /// No packet from this one on is sent until all before it are done with.
    gate: Option<u64>,
    /// Whether the next packet is sent alone.
    careful: bool,
    /// While above 0, nothing follows a packet that may be refused until it has been accepted.
    wary: u8,
}

impl Recovery {
    /// The first packet that may not be sent now.
    #[inline]
    pub(super) fn limit(&self) -> u64 {
        if self.paused_until.is_some() { 0 } else { self.gate.unwrap_or(u64::MAX) }
    }

    #[inline]
    pub(super) fn is_careful(&self) -> bool {
        self.careful
    }

    /// Whether a packet that may be refused must be the last for now.
    #[inline]
    pub(super) fn is_wary(&self) -> bool {
        self.wary > 0
    }

    /// Whether the present silence has made the requester send anything again.
    #[inline]
    pub(super) fn has_asked_again(&self) -> bool {
        self.timeouts > 0 || self.silence.is_some_and(|silence| silence.probes > 0)
    }

    /// If a silence may have repeated a packet that `first` left then, the earliest that its oldest
    /// unanswered copy can have left.
    pub(super) fn repeated_since(&self, first: Time) -> Option<Time> {
        Some(first.max(self.refused_until)).filter(|&since| since < self.asked_at)
    }

    /// Lets nothing leave from packet `end` on, until the peer has taken all before it.
    pub(super) fn wait_for(&mut self, end: u64) {
        (self.gate, self.careful) = (Some(end), false);
    }

    pub(super) fn pause_until(&mut self, time: Time) {
        self.paused_until = self.paused_until.max(Some(time));
    }

    /// Notes that the link took no packet.
    pub(super) fn obstructed(&mut self, error: SendError) {
        if error != SendError::Busy || self.obstacle.is_none() {
            self.obstacle = Some(error);
        }
    }

    /// Notes that packets have left. If the peer owed no answer before, a silence begins.
    #[inline]
    pub(super) fn launched(&mut self, owed: bool, with: &Attributes, path: &Path, now: Time) {
        self.obstacle.take_if(|obstacle| *obstacle == SendError::Busy);
        if !owed {
            self.silence = None;
        }
        self.listen(with, path, now);
    }

    /// Notes that the peer has shown some packet to have arrived.
    #[inline]
    pub(super) fn progressed(&mut self) {
        (self.silence, self.obstacle) = (None, None);
    }

    /// Notes that the packets before `unacked` are done with.
    #[inline]
    pub(super) fn advanced(&mut self, unacked: u64) {
        (self.timeouts, self.refusals) = (0, 0);
        if self.gate.take_if(|end| *end <= unacked).is_some() {
            self.wary = self.wary.saturating_sub(1);
        }
    }

    /// Notes that nothing is awaited.
    #[inline]
    pub(super) fn rest(&mut self) {
        self.silence = None;
    }

    /// Starts the timers, unless they are running.
    #[inline]
    pub(super) fn listen(&mut self, with: &Attributes, path: &Path, now: Time) {
        if self.silence.is_some() {
            return;
        }
        if path.has_ring() {
            let (probe_at, stall_at) = (self.next_check(with, path, now), now + STALL);
            self.silence = Some(Silence {
                since: now,
                timeout_at: Time::NEVER,
                probe_at,
                stall_at,
                probes: 0,
            });
            return;
        }
        let probe_delay = self.probe_delay(path);
        self.silence = Some(Silence {
            since: now,
            timeout_at: self.timeout(with, path).map_or(Time::NEVER, |timeout| now + timeout),
            probe_at: probe_delay.map_or(Time::NEVER, |delay| now + delay),
            stall_at: now + STALL.max(probe_delay.unwrap_or_default()),
            probes: 0,
        });
    }

    /// Counts the present silence only from the last answer to a packet that left ahead of the one
    /// from `sent`. Until then there was a queue to explain it.
    pub(super) fn excuse(&mut self, sent: Time, with: &Attributes, path: &Path) {
        let Some(Silence { since, .. }) = self.silence else { return };
        if let Some(time) = path.draining_ahead_of(sent.min(since)).filter(|&time| since < time) {
            self.silence = None;
            self.listen(with, path, time);
        }
    }

    /// An early probe would be one more packet for a slow receiver to refuse.
    #[inline]
    fn probe_delay(&self, path: &Path) -> Option<Duration> {
        path.rtt.probe_delay().map(|delay| if self.is_wary() { delay.max(STALL) } else { delay })
    }

    #[inline]
    fn next_check(&self, with: &Attributes, path: &Path, now: Time) -> Time {
        self.timeout(with, path).map_or(Time::NEVER, |all| now + all / CHECKS_PER_TIMEOUT.into())
    }

    /// It leaves time for a probe where the leeway allows, and in any case for the path's length.
    #[inline]
    pub(super) fn timeout(&self, with: &Attributes, path: &Path) -> Option<Duration> {
        let nominal = Duration::from_nanos(4096 << with.timeout).max(MIN_TIMEOUT);
        let stretched = (nominal * (1 << self.timeouts.min(2))).min(MAX_STRETCHED_TIMEOUT);
        let probing = (path.rtt.probe_delay().unwrap_or_default() * 2).min(nominal * LEEWAY);
        let travel = (path.rtt.least() * LEEWAY).max(path.rtt.smoothed() * 2);
        (with.timeout != 0).then(|| match path.reach() {
            Reach::Wire => nominal.max(stretched).max(probing).max(travel),
            Reach::Ring { .. } => nominal.max(stretched),
            Reach::Gone => nominal.min(MOURNING),
        })
    }

    /// Notes an RNR NAK, after which nothing may leave `until` some time.
    pub(super) fn refused(&mut self, until: Time, with: &Attributes) -> Result<(), Failure> {
        let refusals = self.refusals.saturating_add(1);
        if with.rnr_retry != UNLIMITED_RNR_RETRIES && refusals > with.rnr_retry {
            return Err(Failure::NotReady { peer: with.route.destination, tries: refusals });
        }
        let paused_until = self.paused_until.max(Some(until));
        *self = Self {
            refusals,
            paused_until,
            refused_until: until,
            careful: true,
            wary: WARY_MESSAGES,
            ..Self::default()
        };
        Ok(())
    }

    /// When [`expire`](Self::expire) next has something to do.
    #[inline]
    pub(super) fn deadline(&self) -> Time {
        let alarm = self.silence.map(|at| at.timeout_at.min(at.probe_at).min(at.stall_at));
        alarm.unwrap_or(Time::NEVER).min(self.paused_until.unwrap_or(Time::NEVER))
    }

    /// Ends a pause that has run out.
    #[inline]
    pub(super) fn resume(&mut self, now: Time) {
        self.paused_until.take_if(|until| *until <= now);
    }

    /// Returns one alarm that is due. Each timer restarts from now, so that a pause of the whole
    /// engine counts once.
    pub(super) fn expire(
        &mut self,
        with: &Attributes,
        path: &Path,
        is_stopped: impl FnOnce() -> bool,
        now: Time,
    ) -> Result<Option<Alarm>, Failure> {
        let (next_check, probe_delay) = (self.next_check(with, path, now), self.probe_delay(path));
        let Some(silence) = &mut self.silence else { return Ok(None) };
        if path.has_ring() && silence.probe_at <= now {
            silence.probe_at = next_check;
            if !is_stopped() {
                silence.probes += 1;
                if silence.probes < CHECKS_PER_TIMEOUT {
                    return Ok(Some(Alarm::Probe));
                }
                silence.timeout_at = now;
            }
        }
        if silence.timeout_at <= now {
            let (since, peer, tries) = (silence.since, with.route.destination, self.timeouts + 1);
            if tries > with.retry_count {
                return Err(match self.obstacle {
                    Some(cause) => Failure::Unsent { peer, cause },
                    None => Failure::NoReply { peer, tries },
                });
            }
            (self.silence, self.gate, self.timeouts) = (None, None, tries);
            (self.careful, self.wary, self.asked_at) = (true, 0, now);
            return Ok(Some(Alarm::Timeout((tries == 1).then_some(since))));
        }
        if silence.stall_at <= now {
            silence.stall_at = Time::NEVER;
            return Ok(Some(Alarm::Stall));
        }
        if silence.probe_at <= now {
            (silence.probes, self.asked_at) = (silence.probes + 1, now);
            let delay = probe_delay.filter(|_| silence.probes < MAX_PROBES);
            silence.probe_at =
                delay.map_or(Time::NEVER, |delay| now + delay * (1 << silence.probes));
            return Ok(Some(Alarm::Probe));
        }
        Ok(None)
    }
}
