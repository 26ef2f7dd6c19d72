//! What a requester does about ACKs, NAKs and the data that it asked for.

use std::time::Duration;

use super::{Mood, Requester};
use crate::Time;
use crate::failure::Failure;
use crate::path::{Feedback, Loss, PACKET_OVERHEAD, RoundTrip};
use crate::qp::completer::Outcome;
use crate::qp::context::{Env, Identity};
use crate::qp::dialect::Dialect;
use crate::sequel::Sequel;
use crate::wire::{Packet, Report, RnrTimer};

impl Requester {
    /// Handles one response.
    #[inline]
    pub(in crate::qp) fn complete(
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
    pub(in crate::qp) fn continue_read(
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
        self.digest(qp, env);
        let echoes = self.time_refusal(seq, &mut env.paths[path].rtt, env.now);
        self.go_back(seq, qp, env);
        let until = env.paths[path].lane.book(env.now).max(env.now + echoes + timer.wait());
        self.recovery.refused(until, &qp.attributes)
    }

    /// Times an RNR NAK, which may be the only kind of answer that a path can time. Returns for how
    /// long other copies of the packet may earn theirs. Each of those would spend a retry, and bring
    /// one more copy, if the wait were over.
    fn time_refusal(&self, seq: u64, rtt: &mut RoundTrip, now: Time) -> Duration {
        let first = self.window.first_sent_at(seq).unwrap_or_default();
        if self.window.is_sole_copy(seq) {
            rtt.measured(first, now);
        } else if let Some(sent) = self.recovery.repeated_since(first) {
            rtt.bounded(sent, now);
            return (now - sent).min(rtt.longest());
        } else if let Some(sent) = self.window.repaired_at(seq) {
            rtt.bounded(sent, now);
        }
        Duration::ZERO
    }

    pub(super) fn go_back(&mut self, seq: u64, qp: &Identity, env: &mut Env) {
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
    pub(super) fn digest(&mut self, qp: &Identity, env: &mut Env) {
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
        window.write_off_overtaken(news.repaired);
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
}
