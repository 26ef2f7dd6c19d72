//! Queue pairs: their parts, and which of them handles a packet or a turn.
//!
//! All of this runs on the application's stack, which may be a coroutine's. `#[inline(never)]` keeps
//! the locals of one branch out of the frames that lie under another.

mod answer;
mod attributes;
mod burst;
mod completer;
mod context;
mod datagram;
mod dialect;
mod gap;
mod handle;
mod inbox;
mod middles;
mod notices;
mod outgoing;
mod recovery;
mod replies;
mod requester;
mod requests;
mod responder;
mod seat;
mod siblings;
mod slicing;
mod stopping;
mod window;

use std::sync::Arc;

pub use attributes::{Attributes, Changes, Mask, ModifyError};
use context::Identity;
pub use context::XrcQueue;
pub(crate) use context::{BUSY_WAIT, Env};
pub(crate) use datagram::Arrival;
use handle::SharedState;
pub use handle::{QpHandle, SendCapacity, Witness};
use inbox::Inbox;
use notices::Congestion;
pub use replies::ACK_HOLD;
use requester::Requester;
use responder::Responder;

use crate::completion::Status;
use crate::counters::Counter;
use crate::event::{Event, Observer};
use crate::link::{Link, Route};
use crate::memory::{Accessor, Pd};
use crate::path::PathId;
pub use crate::qp_kind::QpKind;
pub use crate::qp_state::State;
use crate::queue::{self, CompletionQueue, Doorbell, ReceiveQueue, SizeError};
use crate::sequel::Sequel;
use crate::wire::{DEFAULT_PKEY, Operation, Service};
use crate::work::Sge;
use crate::{Qpn, Time, limits};

/// What a queue pair is made of.
pub struct QpConfig {
    /// Its kind.
    pub kind: QpKind,
    /// Its protection domain, or for [`QpKind::XrcReceive`] its XRC domain.
    pub pd: Pd,
    /// The size of its send queue.
    pub capacity: SendCapacity,
    /// Where sends complete. Only [`QpKind::XrcReceive`] has none.
    pub send_cq: Option<Arc<CompletionQueue>>,
    /// Whether every send is reported, marked or not.
    pub signal_all: bool,
    /// Where its receives come from. Neither kind of XRC queue pair has this.
    pub receives: Option<Receives>,
    /// Hears of its events and failures.
    pub observer: Arc<dyn Observer>,
}

/// The receives of a queue pair.
pub struct Receives {
    /// Their queue.
    pub queue: Arc<ReceiveQueue>,
    /// Whether other queue pairs take from it too.
    pub shared: bool,
    /// Where they complete.
    pub cq: Arc<CompletionQueue>,
}

/// The engine's side of a queue pair.
pub(crate) struct Qp {
    identity: Identity,
    requester: Requester,
    responder: Responder,
    inbox: Inbox,
    congestion: Congestion,
    established: bool,
    /// Whether it is on its shard's ready list.
    pub(crate) scheduled: bool,
    /// Whether it is on the list of those that wait for room in a ring.
    pub(crate) parked: bool,
}

impl Qp {
    pub(crate) fn new(
        qpn: Qpn,
        serial: u64,
        config: QpConfig,
        doorbell: Arc<Doorbell>,
    ) -> Result<(Self, QpHandle), SizeError> {
        let QpConfig { kind, pd, capacity, send_cq, signal_all, receives, observer } = config;
        let inline_bytes = limits::INLINE_BYTES.check(capacity.inline_bytes)? as usize;
        let list_len = inline_bytes
            .div_ceil(size_of::<Sge>())
            .max(limits::SGES.check(capacity.sges)? as usize);
        let (sends, queue) = queue::channel(limits::QUEUE_DEPTH.check(capacity.depth)?, list_len)?;
        let state = SharedState::new();
        let own_receives =
            receives.as_ref().filter(|own| !own.shared).map(|own| Arc::clone(&own.queue));
        let accessor = Accessor { pd, qp: serial };

        let qp = Self {
            identity: Identity {
                qpn,
                kind,
                accessor,
                attributes: Attributes::default(),
                observer,
                shared: Arc::clone(&state),
            },
            requester: Requester::new(queue, send_cq),
            responder: Responder::default(),
            inbox: receives
                .map_or_else(Inbox::default, |from| Inbox::new(from.queue, from.shared, from.cq)),
            congestion: Congestion::default(),
            established: false,
            scheduled: false,
            parked: false,
        };
        let receives = own_receives;
        Ok((qp, QpHandle { qpn, kind, state, doorbell, sends, capacity, signal_all, receives }))
    }

    pub(crate) fn kind(&self) -> QpKind {
        self.identity.kind
    }

    #[inline]
    pub(crate) fn state(&self) -> State {
        self.identity.attributes.state
    }

    pub(crate) fn attributes(&self) -> Attributes {
        let send_psn = self.requester.next_psn();
        Attributes { send_psn, receive_psn: self.responder.expected, ..self.identity.attributes }
    }

    #[inline]
    pub(crate) fn path(&self) -> Option<PathId> {
        self.requester.path()
    }

    pub(crate) fn modify(
        &mut self,
        changes: &Changes,
        env: &mut Env,
        link: &mut impl Link,
    ) -> Result<(), ModifyError> {
        let from = self.state();
        let attributes = self.identity.attributes.with(self.kind(), changes)?;
        // Once the application knows that a message came, its sender must be able to know too.
        self.release_ack(env, link);
        match attributes.state {
            State::Reset => self.reset(env),
            State::Error => self.abort(env),
            // A post that raced the reset may have left something behind.
            State::Init if from == State::Reset => self.reset(env),
            _ => {}
        }
        self.identity.attributes = attributes;
        self.identity.shared.set(attributes.state);

        if let Some(psn) = changes.receive_psn {
            self.responder.expected = psn;
        }
        if let Some(psn) = changes.send_psn {
            self.requester.restart(psn, env);
        }
        let sends = matches!(attributes.state, State::ReadyToSend | State::Drain);
        if sends
            && self.kind().service().is_reliable()
            && (self.path().is_none() || changes.route.is_some())
        {
            self.requester.connect(&self.identity, env);
        }
        Ok(())
    }

    /// Sends the ACK that is being held, if any.
    pub(crate) fn release_ack(&mut self, env: &mut Env, link: &mut impl Link) {
        self.responder.replies.hurry();
        self.acknowledge(env, link);
    }

    /// Handles one packet, or says why it is none of this queue pair's business.
    #[inline(always)]
    pub(crate) fn receive(&mut self, arrival: &Arrival<'_>, env: &mut Env) -> Result<(), Counter> {
        let Self { identity: qp, requester, responder, inbox, .. } = self;
        let (packet, service, state) = (&arrival.packet, qp.kind.service(), qp.attributes.state);
        let opcode = packet.headers.opcode;
        let is_response = opcode.operation().is_response();

        let other_end = if is_response { QpKind::XrcReceive } else { QpKind::XrcSend };
        if opcode.service() != Some(service) || qp.kind == other_end {
            return Err(Counter::WrongService);
        }
        if opcode.operation() == Operation::Reserved && !service.is_reliable() {
            return Err(Counter::UnknownOpcode);
        }
        match state {
            State::ReadyToSend | State::Drain => {}
            State::ReadyToReceive | State::SendError if !is_response => {}
            _ => return Err(Counter::WrongState),
        }
        let (from, to) = (arrival.route, &qp.attributes.route);
        if service != Service::Ud
            && (from.source != to.destination || from.destination != to.source)
        {
            return Err(Counter::WrongPeer);
        }
        // Our key is a full member's, so the sender's membership bit does not matter.
        if packet.headers.pkey | 0x8000 != DEFAULT_PKEY {
            return Err(Counter::BadPkey);
        }

        if from.is_marked() && opcode.operation() != Operation::Ack {
            let connected = service != Service::Ud;
            let sender =
                if connected { qp.attributes.peer_qpn } else { packet.headers.deth.source };
            self.congestion.marked(from, sender, env.now);
            // Responses come no faster than this end asks for them.
            if let Some(path) = requester.path().filter(|_| is_response) {
                env.paths[path].marked(env.now);
            }
        }

        if is_response {
            if let Err(failure) = requester.complete(packet, qp, env) {
                self.fail_send(failure, env);
            }
            return Ok(());
        }
        if state == State::ReadyToReceive && service != Service::Ud && !self.established {
            self.established = true;
            qp.observer.event(Event::Established);
        }
        let handled = match service {
            Service::Rc | Service::Xrc => responder.respond(packet, inbox, qp, env),
            Service::Uc => responder.respond_unreliably(packet, inbox, qp, env),
            Service::Ud => datagram::deliver(arrival, inbox, qp, env),
        };
        if let Err(failure) = handled {
            self.fail_receive(failure, env);
        }
        Ok(())
    }

    /// Slows down, on a congestion notice that came by `route`.
    #[cold]
    pub(crate) fn slow_down(&mut self, route: &Route, env: &mut Env) {
        if self.kind() != QpKind::Ud && route.source != self.identity.attributes.route.destination {
            return;
        }
        // Another rxe asks for READs more slowly by itself.
        if !self.responder.replies.is_extended() {
            self.congestion.noticed(env.now);
        }
        if let Some(path) = self.path() {
            env.paths[path].marked(env.now);
        }
    }

    /// Takes the packets that continue one which it has just received, and returns how many.
    #[inline]
    pub(crate) fn receive_sequel(&mut self, sequel: Sequel<'_, '_>, env: &Env) -> Option<u32> {
        let (qp, leader) = (&self.identity, sequel.leader);
        if !qp.kind.service().is_reliable()
            || self.state() == State::Error
            || leader.payload.len() != qp.attributes.mtu.bytes() as usize
        {
            return None;
        }
        match leader.headers.opcode.operation().is_response() {
            true => self.requester.continue_read(sequel, qp, env),
            false => self.responder.continue_message(sequel, &self.inbox, qp, env),
        }
    }

    /// Takes one turn at sending, and returns whether another is wanted at once.
    #[inline]
    pub(crate) fn transmit(&mut self, env: &mut Env, link: &mut impl Link) -> bool {
        self.congestion.notify(env, link);
        let mut more = self.responder.replies.has_answers() && self.answer(env, link);
        match self.state() {
            State::ReadyToSend | State::Drain => {
                let sent = self.requester.sent();
                match self.path() {
                    Some(_) => self.requester.transmit(&self.identity, env, link),
                    None => more |= self.send_unreliably(env, link),
                }
                if self.requester.sent() > sent {
                    self.responder.replies.application_replied(env.now);
                }
                if let Err(failure) = self.requester.retire(&self.identity, env) {
                    self.fail_send(failure, env);
                }
                self.notice_drained();
            }
            State::SendError => self.requester.flush(Status::Flushed, &self.identity, env),
            State::Error => self.flush(env),
            State::Reset | State::Init | State::ReadyToReceive => {}
        }
        more
    }

    /// Sends a turn's worth of responses, and returns whether more are ready.
    #[inline(never)]
    fn answer(&mut self, env: &mut Env, link: &mut impl Link) -> bool {
        let (answered, pause) = self.congestion.restrain(env, |budget, env| {
            self.responder.replies.send_answers(budget, &self.identity, env, link)
        });
        pause.inspect(|&until| self.responder.replies.pause_until(until));
        answered.unwrap_or_else(|failure| {
            self.fail_receive(failure, env);
            false
        })
    }

    /// Sends a turn's worth of requests that nothing will answer, and returns whether more are ready.
    #[inline(never)]
    fn send_unreliably(&mut self, env: &mut Env, link: &mut impl Link) -> bool {
        let (more, pause) = self.congestion.restrain(env, |budget, env| {
            self.requester.transmit_unreliably(budget, &self.identity, env, link)
        });
        pause.inspect(|&until| self.requester.pause_until(until));
        more
    }

    /// Whether [`acknowledge`](Self::acknowledge) has something to send.
    #[inline]
    pub(crate) fn owes_ack(&self, now: Time) -> bool {
        self.responder.replies.due_ack(now).is_some()
    }

    /// Sends the ACK or NAK that is due, which a turn leaves for last.
    #[inline]
    pub(crate) fn acknowledge(&mut self, env: &mut Env, link: &mut impl Link) {
        self.responder.acknowledge(&self.identity, env, link);
    }

    /// Times the present silence afresh, because its path has changed.
    pub(crate) fn restart_timers(&mut self, env: &Env) {
        self.requester.restart_timers(&self.identity, env);
    }

    pub(crate) fn expire(&mut self, env: &mut Env, link: &mut impl Link) {
        self.responder.expire(env);
        if let Err(failure) = self.requester.expire(&self.identity, env, link) {
            self.fail_send(failure, env);
        }
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Time {
        self.requester.deadline().min(self.responder.deadline())
    }

    #[inline]
    fn notice_drained(&mut self) {
        let attributes = &mut self.identity.attributes;
        if attributes.draining && self.requester.is_idle() {
            attributes.draining = false;
            if attributes.notify_drained {
                self.identity.observer.event(Event::Drained);
            }
        }
    }
}
