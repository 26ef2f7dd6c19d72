//! The requester: decides when a queue pair's packets may leave, and acts on what comes of them.
//!
//! It joins parts that know nothing of each other. [`Requests`] has the work, the [`SendWindow`]
//! knows what has become of each packet, the [`Completer`] takes responses, [`Recovery`] watches the
//! time, a [`Seat`] deals with the path, and a [`Burst`] writes packets.

use std::sync::Arc;

use super::burst::{Burst, Pending};
use super::completer::{Completer, Outcome};
use super::context::{BUSY_WAIT, Env, Identity, Unsent};
use super::dialect::Dialect;
use super::handle::Wqe;
use super::recovery::{Alarm, Recovery};
use super::requests::Requests;
use super::seat::{Allowance, Seat};
use super::window::SendWindow;
use crate::completion::Status;
use crate::counters::Counter;
use crate::failure::Failure;
use crate::link::{Link, SendError};
use crate::path::{Feedback, Loss, PACKET_OVERHEAD, PathId};
use crate::queue::{CompletionQueue, Reader};
use crate::sequel::Sequel;
use crate::wire::{Packet, Report, RnrTimer};
use crate::work::Target;
use crate::{Psn, Time};

/// The sending side of a queue pair.
pub(super) struct Requester {
    requests: Requests,
    window: SendWindow,
    completer: Completer,
    recovery: Recovery,
    /// Set while a reliable queue pair is ready to send.
    seat: Option<Seat>,
    dialect: Dialect,
    mood: Mood,
}

/// What one event leaves for the next to know.
#[derive(Default)]
struct Mood {
    /// Responses have come that have yet to be [digested](Requester::digest).
    heard: bool,
    probe: bool,
    /// Its packets have been written off, and it sends no more until it hears from the peer.
    stalled: bool,
    /// Later packets of its neighbours were answered, and its own not. If the peer answers it after
    /// all, they were lost on the path, which no NAK shows at the end of a burst.
    overtaken: bool,
    /// The packet that it last went back to. One NAK for it is all that a responder owes.
    went_back_to: Option<u64>,
    pending: Pending,
}

impl Requester {
    pub(super) fn new(queue: Reader<Wqe>, cq: Option<Arc<CompletionQueue>>) -> Self {
        Self {
            requests: Requests::new(queue, cq),
            window: SendWindow::default(),
            completer: Completer::default(),
            recovery: Recovery::default(),
            seat: None,
            dialect: Dialect::Standard,
            mood: Mood::default(),
        }
    }

    #[inline]
    pub(super) fn path(&self) -> Option<PathId> {
        self.seat.as_ref().map(|seat| seat.path)
    }

    /// The PSN that the next request will get.
    pub(super) fn next_psn(&self) -> Psn {
        self.window.psn(self.requests.assigned())
    }

    /// How many packets it has sent for the first time.
    #[inline]
    pub(super) fn sent(&self) -> u64 {
        self.window.sent()
    }

    /// Whether no request is under way.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.requests.started() == 0
    }

    /// Sends about `budget` bytes for an unreliable queue pair, and returns whether more are ready.
    #[inline]
    pub(super) fn transmit_unreliably(
        &mut self,
        budget: u32,
        qp: &Identity,
        env: &mut Env,
        link: &mut impl Link,
    ) -> bool {
        let more = self.burst(Allowance::Burst(budget), qp, env, link);
        // Nothing will answer: a packet is done with once it has left.
        self.window.execute(self.window.sent());
        self.window.news(Default::default(), env.now);
        more
    }

    /// Sends what a reliable queue pair's path allows. The path calls it again when it has room.
    #[inline]
    pub(super) fn transmit(&mut self, qp: &Identity, env: &mut Env, link: &mut impl Link) {
        self.digest(qp, env);
        if std::mem::take(&mut self.mood.probe) {
            self.probe(qp, env, link);
        }
        let owed = self.window.is_awaiting();
        if let Some(allowance) = self.allowance(owed, qp, env) {
            let packets = env.counters.get(Counter::PacketsSent);
            let more = self.burst(allowance, qp, env, link);
            let Self { seat: Some(seat), recovery, window, .. } = self else { return };
            let sent = env.counters.get(Counter::PacketsSent) != packets;
            let path = &mut env.paths[seat.path];
            if sent {
                seat.settle(window.charge(), path, env.now);
                recovery.launched(owed, &qp.attributes, path, env.now);
            }
            if more {
                seat.join(path);
            }
        }
    }

    /// What it may send now, given whether it is `owed` an answer.
    #[inline(never)]
    fn allowance(&mut self, owed: bool, qp: &Identity, env: &mut Env) -> Option<Allowance> {
        let must_ask = self.mood.pending.is_cut_short() && owed;
        let wants = (must_ask || !self.mood.stalled) && self.writer(qp).is_ready(env);
        let (seat, recovery) = (self.seat.as_mut()?, &self.recovery);
        let path = &mut env.paths[seat.path];
        if !wants {
            seat.leave(path);
            return None;
        }
        // A lone packet after a timeout or a refusal need not queue behind everyone's data.
        let allowance = match recovery.is_careful() {
            true => Some(Allowance::Lone),
            false => seat.ask(owed, |path| recovery.timeout(&qp.attributes, path), path, env.now),
        };
        // No answer may come until a packet asks for one, so that waits for neither window nor line.
        allowance.or(must_ask.then_some(Allowance::Burst(1)))
    }

    #[inline]
    fn writer<'a>(&'a mut self, qp: &'a Identity) -> Burst<'a> {
        let Self { requests, window, recovery, dialect, mood, .. } = self;
        let path = self.seat.as_ref().map(|seat| seat.path);
        Burst {
            requests,
            window,
            recovery,
            pending: &mut mood.pending,
            dialect: *dialect,
            path,
            qp,
        }
    }

    /// Returns whether more is ready.
    #[inline(never)]
    fn burst(
        &mut self,
        allowance: Allowance,
        qp: &Identity,
        env: &mut Env,
        link: &mut impl Link,
    ) -> bool {
        self.writer(qp).send(allowance, env, link).unwrap_or_else(|(entry, unsent)| {
            self.hold_up(entry, unsent, qp, env);
            false
        })
    }

    #[cold]
    #[inline(never)]
    fn probe(&mut self, qp: &Identity, env: &mut Env, link: &mut impl Link) {
        // A probe is a guess, and must not fail a request that may well have arrived.
        if let Err(Unsent::Link(error @ SendError::Refused { .. })) =
            self.writer(qp).probe(env, link)
        {
            self.recovery.obstructed(error);
        }
        self.settle(env);
    }

    #[cold]
    #[inline(never)]
    fn hold_up(&mut self, entry: u32, unsent: Unsent, qp: &Identity, env: &Env) {
        match unsent {
            Unsent::Link(SendError::TooLong { .. }) => {
                let peer = match self.requests.get(entry).map(|wqe| wqe.value.request.target) {
                    Some(Target::Datagram { route, .. }) => route.destination,
                    _ => qp.attributes.route.destination,
                };
                self.requests.doom(entry, Failure::PathMtu(peer));
            }
            // The shard will give it another turn.
            Unsent::Link(SendError::Full | SendError::Stalled) => {}
            Unsent::Link(error) => {
                self.recovery.pause_until(env.now + BUSY_WAIT);
                // The timeout runs however long the link stays busy.
                if let Some(seat) = &self.seat {
                    self.recovery.obstructed(error);
                    self.recovery.listen(&qp.attributes, &env.paths[seat.path], env.now);
                }
            }
            Unsent::Memory(denied) => self.requests.doom(entry, Failure::LocalBuffer(denied)),
        }
    }

    /// Lets nothing leave before `time`.
    pub(super) fn pause_until(&mut self, time: Time) {
        self.recovery.pause_until(time);
    }

    /// Completes the requests that are done. On an error, the oldest that is left is to blame.
    #[inline]
    pub(super) fn retire(&mut self, qp: &Identity, env: &mut Env) -> Result<(), Failure> {
        self.requests.retire(self.window.unacked(), qp, env)
    }

    /// Handles one response.
    #[inline]
    pub(super) fn complete(
        &mut self,
        response: &Packet<'_>,
        qp: &Identity,
        env: &mut Env,
    ) -> Result<(), Failure> {
        let outcome =
            self.completer.take(response, &mut self.window, &mut self.requests, qp, env)?;
        if !matches!(outcome, Outcome::Stray) {
            self.dialect.heard(response.headers.marks);
            self.mood.heard = true;
        }
        match outcome {
            Outcome::Stray | Outcome::Taken => {}
            // Either NAK is stale if the responder is known to have got further.
            Outcome::Missing(seq) | Outcome::NotReady(seq, _) if seq < self.window.executed() => {}
            Outcome::Missing(seq) => self.missing(seq, response.payload, qp, env),
            Outcome::NotReady(seq, timer) => self.refused(seq, timer, qp, env)?,
        }
        Ok(())
    }

    /// Takes the responses that continue one which it has just taken, and returns how many.
    #[inline]
    pub(super) fn continue_read(
        &mut self,
        sequel: Sequel<'_, '_>,
        qp: &Identity,
        env: &Env,
    ) -> Option<u32> {
        let placed =
            self.completer.continue_read(sequel, &mut self.window, &self.requests, qp, env);
        self.mood.heard |= placed.is_some();
        placed
    }

    /// Handles a sequence NAK. Without a report, the responder is taken to have kept nothing after
    /// the gap, as kernel rxe and most adapters do not.
    #[cold]
    #[inline(never)]
    fn missing(&mut self, seq: u64, payload: &[u8], qp: &Identity, env: &mut Env) {
        if let Some(report) = Report::parse(payload).filter(|_| self.dialect == Dialect::Extended) {
            self.mood.pending.note_report();
            return self.window.report(seq, report);
        }
        // Kernel rxe also follows an RNR NAK with a sequence NAK, which tells nothing new.
        if self.window.is_due(seq) || self.mood.went_back_to == Some(seq) {
            return;
        }
        self.digest(qp, env);
        let sent = self.window.sent_at(seq);
        self.go_back(seq, qp, env);
        if let Some(seat) = &self.seat {
            env.paths[seat.path].lost(1, Loss::Unknown, sent, env.now);
        }
    }

    /// Handles an RNR NAK.
    #[cold]
    #[inline(never)]
    fn refused(
        &mut self,
        seq: u64,
        timer: RnrTimer,
        qp: &Identity,
        env: &mut Env,
    ) -> Result<(), Failure> {
        // The wait may have begun already.
        let Some(path) = self.path().filter(|_| !self.window.is_due(seq)) else { return Ok(()) };
        self.go_back(seq, qp, env);
        let until = env.paths[path].lane.book(env.now).max(env.now + timer.wait());
        self.recovery.refused(until, &qp.attributes)
    }

    fn go_back(&mut self, seq: u64, qp: &Identity, env: &mut Env) {
        self.digest(qp, env);
        self.window.go_back(seq);
        if !self.window.is_awaiting() {
            self.recovery.rest();
        }
        (self.mood.went_back_to, self.mood.stalled, self.mood.probe) = (Some(seq), false, false);
        self.settle(env);
    }

    /// Tells the path and the timers what the latest responses have shown, once for all of them.
    #[inline]
    fn digest(&mut self, qp: &Identity, env: &mut Env) {
        let Self {
            seat: Some(seat), window, recovery, mood: mood @ Mood { heard: true, .. }, ..
        } = self
        else {
            return;
        };
        let (path, now) = (&mut env.paths[seat.path], env.now);
        let news = window.news(path.rtt.least(), now);
        match news.timed {
            Some(sent) if !news.doubtful => path.rtt.measured(sent, now),
            // The first copy was lost, not slow, if a later packet has overtaken it.
            Some(sent) if recovery.has_asked_again() => {
                path.rtt.bounded(if path.has_overtaken(sent) { news.sent } else { sent }, now)
            }
            _ => {}
        }
        let cost = mood.pending.packet_cost().max(PACKET_OVERHEAD);
        let lost = u32::try_from(news.lost).map_or(u32::MAX, |lost| lost.saturating_mul(cost));
        let delivered = seat.charged().saturating_sub(window.charge()).saturating_sub(lost);
        path.heard(Feedback { delivered, sent: news.sent }, now);
        let overtaken = std::mem::take(&mut mood.overtaken);
        if news.lost > 0 {
            path.lost(news.lost, Loss::Bytes(lost), news.sent, now);
        } else if overtaken && news.progressed {
            path.lost(1, Loss::Bytes(cost), seat.charged_at(), now);
        }
        seat.settle(window.charge(), path, now);

        (mood.heard, mood.stalled) = (false, false);
        if news.advanced {
            recovery.advanced(window.unacked());
        }
        if news.progressed {
            recovery.progressed();
            mood.probe = false;
        }
        match window.is_awaiting() {
            true => recovery.listen(&qp.attributes, path, now),
            false => recovery.rest(),
        }
    }

    fn settle(&mut self, env: &mut Env) {
        if let Some(seat) = &mut self.seat {
            seat.settle(self.window.charge(), &mut env.paths[seat.path], env.now);
        }
    }

    /// When [`expire`](Self::expire) next has something to do.
    #[inline]
    pub(super) fn deadline(&self) -> Time {
        let seat = self.seat.as_ref().map_or(Time::NEVER, Seat::deadline);
        self.recovery.deadline().min(self.completer.deadline()).min(seat)
    }

    /// Acts on the timers that have run out.
    #[inline(never)]
    pub(super) fn expire(
        &mut self,
        qp: &Identity,
        env: &mut Env,
        link: &mut impl Link,
    ) -> Result<(), Failure> {
        self.recovery.resume(env.now);
        self.digest(qp, env);
        let Some(id) = self.path() else { return Ok(()) };
        if self.window.is_awaiting() {
            let path = &env.paths[id];
            self.recovery.listen(&qp.attributes, path, env.now);
            self.recovery.excuse(self.window.sent_at(self.window.unacked()), &qp.attributes, path);
        }
        if self.completer.deadline() <= env.now {
            self.start_over(qp, env);
        }
        let now = env.now;
        let mut is_stopped = || link.is_stopped(&qp.flow(), now);
        while let Some(alarm) =
            self.recovery.expire(&qp.attributes, &env.paths[id], &mut is_stopped, now)?
        {
            let path = &mut env.paths[id];
            match alarm {
                Alarm::Timeout(since) => {
                    env.counters.count(Counter::Timeouts);
                    since.inspect(|&since| path.timed_out(since, env.now));
                    let retry_at = path.lane.book(now);
                    self.start_over(qp, env);
                    if retry_at > now {
                        self.recovery.pause_until(retry_at);
                    }
                }
                _ if !self.window.is_awaiting() => {}
                Alarm::Probe => {
                    env.counters.count(Counter::Probes);
                    self.mood.probe = true;
                    if self.seat.as_ref().is_some_and(|seat| seat.is_overtaken(path)) {
                        self.mood.overtaken = true;
                        self.stand_aside(env);
                    }
                }
                Alarm::Stall if path.is_shared() => self.stand_aside(env),
                Alarm::Stall => {}
            }
        }
        Ok(())
    }

    /// Starts the timers again, if they are running.
    pub(super) fn restart_timers(&mut self, qp: &Identity, env: &Env) {
        self.recovery.rest();
        if let Some(path) = self.path().filter(|_| self.window.is_awaiting()) {
            self.recovery.listen(&qp.attributes, &env.paths[path], env.now);
        }
    }

    /// Gives up on every packet that is not done with.
    fn start_over(&mut self, qp: &Identity, env: &mut Env) {
        self.completer.forget(env);
        self.go_back(self.window.unacked(), qp, env);
        self.mood.went_back_to = None;
    }

    /// Leaves the window to the path's other queue pairs, until the peer answers this one.
    fn stand_aside(&mut self, env: &mut Env) {
        self.window.write_off();
        self.mood.stalled = true;
        self.settle(env);
    }

    /// Completes everything that is queued: the first request with `status`, the rest as flushed.
    pub(super) fn flush(&mut self, status: Status, qp: &Identity, env: &Env) {
        self.requests.flush(status, qp, env);
    }

    /// Forgets everything in flight, and numbers the next packet `psn`.
    pub(super) fn restart(&mut self, psn: Psn, env: &mut Env) {
        self.requests.restart();
        self.completer.forget(env);
        self.window = SendWindow::starting_at(psn);
        (self.recovery, self.mood) = Default::default();
        self.settle(env);
        if let Some(seat) = &mut self.seat {
            seat.leave(&mut env.paths[seat.path]);
        }
    }

    /// Takes a seat on the path to the peer, in place of any other.
    pub(super) fn connect(&mut self, qp: &Identity, env: &mut Env) {
        self.disconnect(env);
        let path = env.paths.acquire(qp.flow().ends());
        (self.seat, self.dialect) =
            (Some(Seat::new(path, qp.qpn.index())), Dialect::new(env.extensions));
    }

    fn disconnect(&mut self, env: &mut Env) {
        self.restart(self.next_psn(), env);
        if let Some(seat) = self.seat.take() {
            env.paths.release(seat.path);
        }
    }

    /// Discards all work, with no completions, and gives back everything that the shard lent.
    pub(super) fn reset(&mut self, env: &mut Env) {
        self.disconnect(env);
        self.requests.discard();
        (self.window, self.dialect) = (SendWindow::default(), Dialect::Standard);
    }
}
