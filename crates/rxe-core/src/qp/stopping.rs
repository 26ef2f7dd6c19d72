//! How a queue pair stops: by a failure, on request, or by a reset.

use super::responder::Responder;
use super::{Env, Qp, State, XrcQueue};
use crate::completion::Status;
use crate::counters::Counter;
use crate::event::Event;
use crate::failure::Failure;

impl Qp {
    /// Fails the request at the head of the send queue, and with it the queue pair.
    #[cold]
    #[inline(never)]
    pub(super) fn fail_send(&mut self, failure: Failure, env: &mut Env) {
        let overflow = matches!(failure, Failure::Overflow(_));
        let state = if overflow || self.kind().service().is_reliable() {
            State::Error
        } else {
            State::SendError
        };
        self.announce(failure, state, env);
        self.requester.flush(failure.status(), &self.identity, env);
        self.stop_sending(env);
        if overflow {
            self.identity.observer.event(Event::QpFatal);
        }
        if state == State::Error {
            self.responder.replies.abandon();
            self.shut_down(env);
        }
    }

    /// Fails the queue pair on a request. What the responder already owes is still sent.
    #[cold]
    #[inline(never)]
    pub(super) fn fail_receive(&mut self, failure: Failure, env: &mut Env) {
        if self.state() == State::Error {
            return;
        }
        self.announce(failure, State::Error, env);
        let reported = self.inbox.fail(failure.status(), &self.identity, env);
        match failure {
            Failure::Refused(refusal) => {
                env.counters.count(refusal.counter());
                if !reported {
                    self.identity.observer.event(refusal.event());
                }
            }
            _ => self.identity.observer.event(Event::QpFatal),
        }
        self.shut_down(env);
    }

    /// The state changes first, so that whoever sees a failed completion sees that too.
    fn announce(&mut self, failure: Failure, state: State, env: &mut Env) {
        env.counters.count(Counter::QpErrors);
        match failure {
            Failure::NoReply { .. } | Failure::Unsent { .. } => {
                env.counters.count(Counter::RetriesExceeded);
            }
            Failure::NotReady { .. } => env.counters.count(Counter::RnrRetriesExceeded),
            _ => {}
        }
        self.set_state(state);
        self.identity.observer.failed(&failure, state);
    }

    fn set_state(&mut self, state: State) {
        (self.identity.attributes.state, self.identity.attributes.draining) = (state, false);
        self.identity.shared.set(state);
    }

    /// Fails as on a fault in an adapter, with an event and no word to the peer.
    pub(crate) fn fail_on_order(&mut self, env: &mut Env) {
        self.responder.replies.abandon();
        self.fail_receive(Failure::Ordered, env);
    }

    /// Enters the error state on request.
    pub(crate) fn abort(&mut self, env: &mut Env) {
        self.responder.replies.abandon();
        if self.state() != State::Error {
            self.set_state(State::Error);
            self.shut_down(env);
        }
    }

    fn shut_down(&mut self, env: &mut Env) {
        self.responder.forget(env);
        self.responder.replies.hurry();
        self.stop_sending(env);
        self.flush(env);
        if self.inbox.is_shared() {
            self.identity.observer.event(Event::LastReceive);
        }
    }

    #[inline(never)]
    pub(super) fn flush(&mut self, env: &Env) {
        self.requester.flush(Status::Flushed, &self.identity, env);
        self.inbox.flush(&self.identity, env);
    }

    /// Forgets everything in flight. An unreliable queue pair can go on from the next PSN.
    fn stop_sending(&mut self, env: &mut Env) {
        self.requester.restart(self.requester.next_psn(), env);
    }

    /// Lets go of a shared receive queue that is being destroyed, even in the middle of a message.
    pub(crate) fn leave(&mut self, xrc: &XrcQueue) {
        self.inbox.leave(xrc);
    }

    /// Discards all work, with no completions, and gives back everything that the shard lent.
    pub(crate) fn reset(&mut self, env: &mut Env) {
        self.set_state(State::Reset);
        self.requester.reset(env);
        self.inbox.discard();
        self.responder.forget(env);
        self.congestion = Default::default();
        (self.responder, self.established) = (Responder::default(), false);
    }
}
