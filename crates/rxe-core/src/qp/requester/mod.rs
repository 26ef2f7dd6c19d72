//! The requester: decides when a queue pair's packets may leave, and acts on what comes of them.
//!
//! It joins parts that know nothing of each other. [`Requests`] has the work, the [`SendWindow`]
//! knows what has become of each packet, the [`Completer`] takes responses, [`Recovery`] watches the
//! time, a [`Seat`] deals with the path, and a [`Burst`] writes packets.

mod responses;
mod timers;

use std::sync::Arc;

use super::burst::{Burst, Pending};
use super::completer::Completer;
use super::context::{BUSY_WAIT, Env, Identity, Unsent};
use super::dialect::Dialect;
use super::handle::Wqe;
use super::recovery::Recovery;
use super::requests::Requests;
use super::seat::{Allowance, Seat};
use super::window::SendWindow;
use crate::completion::Status;
use crate::counters::Counter;
use crate::failure::Failure;
use crate::link::{Link, SendError};
use crate::path::PathId;
use crate::queue::{CompletionQueue, Reader};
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

    fn settle(&mut self, env: &mut Env) {
        if let Some(seat) = &mut self.seat {
            seat.settle(self.window.charge(), &mut env.paths[seat.path], env.now);
        }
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
