//! The responder: puts the peer's requests in order, and executes each exactly once.

use super::QpKind;
use super::answer::Answer;
use super::context::{Env, Identity, XrcQueue};
use super::gap::Gap;
use super::inbox::Inbox;
use super::replies::Replies;
use crate::completion::{Completion, CompletionKind, Notice, Status};
use crate::counters::Counter;
use crate::failure::{Failure, Refusal};
use crate::link::Link;
use crate::memory::{Access, Accessor};
use crate::queue::Overflow;
use crate::sequel::Sequel;
use crate::wire::{Extra, Headers, MAX_MESSAGE_LEN, Marks, Nak, Operation, Packet, Reth, Syndrome};
use crate::{Order, Psn, Rkey, Time};

/// The receiving side of a connected queue pair.
#[derive(Default)]
pub(super) struct Responder {
    pub(super) expected: Psn,
    pub(super) replies: Replies,
    message: Option<Message>,
    gap: Gap,
    /// The PSN of the last request to arrive, in order or not.
    last_arrival: Psn,
}

/// A SEND or WRITE of which more packets are to come.
#[derive(Clone, Copy)]
struct Message {
    operation: Operation,
    received: u32,
    target: Reth,
}

/// What executing a request leaves to be sent.
enum Done {
    /// An ACK at most.
    Placed,
    Answer(Answer),
    /// More of the answer that waits in this place.
    Continues(usize),
}

/// Why a request was not executed.
enum Stop {
    NotReady,
    Refused(Refusal),
    Overflow,
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Overflow> for Stop {
    fn from(_: Overflow) -> Self {
        Self::Overflow
    }
}

impl Responder {
    /// Handles one request of a reliable connection.
    #[inline(always)]
    pub(super) fn respond(
        &mut self,
        request: &Packet<'_>,
        inbox: &mut Inbox,
        qp: &Identity,
        env: &mut Env,
    ) -> Result<(), Failure> {
        let previous = std::mem::replace(&mut self.last_arrival, request.headers.psn);
        if request.headers.marks.contains(Marks::RXE) && env.extensions {
            self.replies.accept_extension();
        }
        match request.headers.psn.relative_to(self.expected) {
            Order::Expected if self.gap.is_closed() => {
                return self.accept(request, false, inbox, qp, env);
            }
            Order::Expected => return self.catch_up(request, inbox, qp, env),
            Order::Duplicate => {
                env.counters.count(Counter::Duplicates);
                self.replay(&request.headers, previous, qp, env);
            }
            Order::Ahead => {
                env.counters.count(Counter::OutOfOrder);
                // Another rxe is kept up to date; any other peer is told only once.
                let news = request.headers.ack_request || request.headers.psn != previous + 1;
                if self.gap.keep(
                    request,
                    self.expected,
                    news && self.replies.is_extended(),
                    qp,
                    env,
                ) {
                    self.replies.missing(self.expected);
                }
            }
        }
        Ok(())
    }

    /// Sends the ACK or NAK that is due.
    #[inline]
    pub(super) fn acknowledge(&mut self, qp: &Identity, env: &mut Env, link: &mut impl Link) {
        match self.replies.due_ack(env.now) {
            Some((psn, Syndrome::Nak(Nak::Sequence))) if self.replies.is_extended() => {
                let mut report = std::mem::take(&mut env.report);
                self.gap.report(psn, qp, &mut report);
                self.replies.send_ack(&report, qp, env, link);
                env.report = report;
            }
            _ => self.replies.send_ack(&[], qp, env, link),
        }
    }

    /// When something that waits must be sent or given up.
    #[inline]
    pub(super) fn deadline(&self) -> Time {
        self.replies.deadline().min(self.gap.deadline())
    }

    pub(super) fn expire(&mut self, env: &mut Env) {
        if self.gap.deadline() <= env.now {
            self.forget(env);
        }
    }

    /// Drops the requests that came after a gap.
    pub(super) fn forget(&mut self, env: &mut Env) {
        self.gap.forget(env);
    }

    /// Executes the expected packets of a SEND or WRITE, as far as they do nothing but fill memory.
    #[inline]
    pub(super) fn continue_message(
        &mut self,
        mut sequel: Sequel<'_, '_>,
        inbox: &Inbox,
        qp: &Identity,
        env: &Env,
    ) -> Option<u32> {
        let (leader, mtu) = (&sequel.leader.headers, qp.attributes.mtu.bytes());
        let (operation, position) = (leader.opcode.operation(), leader.opcode.position());
        if leader.psn + 1 != self.expected
            || !self.gap.is_closed()
            || operation == Operation::Write && !qp.attributes.access.contains(Access::REMOTE_WRITE)
        {
            return None;
        }
        let (by, _) = resolve(leader, qp, env).ok()?;
        let remote = |Reth { address, rkey, .. }, offset: u32, length| {
            let at = Reth { address: address.checked_add(offset.into())?, rkey, length };
            env.keys.remote(by, at, Access::REMOTE_WRITE).ok()
        };
        let mut fitting = |bytes: u32| sequel.count(bytes / mtu) * mtu;
        let room = match self.message {
            None if position.starts() => remote(leader.reth, mtu, fitting(MAX_MESSAGE_LEN)),
            Some(message) if position.starts() || message.operation != operation => None,
            Some(Message { operation: Operation::Send, received, .. }) => {
                inbox.stretch(received, fitting(MAX_MESSAGE_LEN - received), env)
            }
            // A Middle leaves at least one byte to the Last.
            Some(Message { target, received, .. }) => {
                remote(target, received, fitting(target.length - received - 1))
            }
            None => None,
        };

        let placed = sequel.place(room?);
        if let Some(message) = &mut self.message {
            message.received += placed * mtu;
        }
        let mut headers = Headers { ack_request: false, ..*leader };
        for _ in 0..placed {
            (headers.psn, self.expected) = (self.expected, self.expected + 1);
            self.replies.executed(&headers, false, env.now);
        }
        self.last_arrival = headers.psn;
        Some(placed)
    }

    /// Executes the request that was missing or refused, and those that were waiting for it.
    #[cold]
    #[inline(never)]
    fn catch_up(
        &mut self,
        request: &Packet<'_>,
        inbox: &mut Inbox,
        qp: &Identity,
        env: &mut Env,
    ) -> Result<(), Failure> {
        self.gap.fill(request.headers.marks, env);
        // A requester that had to resend is waiting to hear how far that got it.
        self.accept(request, true, inbox, qp, env)?;
        while let Some(held) = self.gap.take(self.expected, env) {
            let accepted = self.accept(&held.packet(), true, inbox, qp, env);
            env.pool.give(held);
            accepted?;
        }
        if self.gap.reopen() {
            self.replies.missing(self.expected);
        }
        Ok(())
    }

    /// Handles one request of an unreliable connection, which loses a whole message with any part.
    #[inline(never)]
    pub(super) fn respond_unreliably(
        &mut self,
        request: &Packet<'_>,
        inbox: &mut Inbox,
        qp: &Identity,
        env: &mut Env,
    ) -> Result<(), Failure> {
        let Headers { psn, opcode, .. } = request.headers;
        if std::mem::replace(&mut self.expected, psn + 1) != psn || opcode.position().starts() {
            self.message = None;
        }
        let dropped = match self.execute(request, inbox, qp, env) {
            Ok(_) => return Ok(()),
            Err(Stop::Overflow) => return Err(Overflow.into()),
            Err(Stop::Refused(refusal)) if refusal.fails_receive() => {
                return Err(Failure::Refused(refusal));
            }
            Err(Stop::Refused(Refusal::OpcodeSequence)) => Counter::BrokenMessage,
            Err(Stop::Refused(refusal)) => {
                if let Refusal::Access(why) = refusal {
                    qp.observer.missed(why);
                }
                refusal.counter()
            }
            Err(Stop::NotReady) => {
                qp.observer.starved();
                Counter::NoReceive
            }
        };
        env.counters.count(dropped);
        self.message = None;
        Ok(())
    }

    /// Executes the expected request, and arranges its response.
    #[inline(always)]
    fn accept(
        &mut self,
        request: &Packet<'_>,
        urgent: bool,
        inbox: &mut Inbox,
        qp: &Identity,
        env: &mut Env,
    ) -> Result<(), Failure> {
        let (headers, psn) = (&request.headers, self.expected);
        match self.execute(request, inbox, qp, env) {
            Ok(Done::Placed) => {
                self.expected += 1;
                self.replies.executed(headers, urgent, env.now);
            }
            Ok(Done::Answer(answer)) => self.expected += self.replies.answer(psn, answer, qp),
            Ok(Done::Continues(place)) => {
                self.expected +=
                    self.replies.lengthen(place, headers.reth.length, qp.attributes.mtu);
            }
            Err(Stop::NotReady) => {
                qp.observer.starved();
                self.gap.refuse(env);
                self.replies.not_ready(psn, qp.attributes.rnr_timer);
            }
            Err(Stop::Refused(refusal)) => {
                match refusal.nak() {
                    Some(nak) => self.replies.refuse(psn, nak),
                    None => self.replies.executed(headers, true, env.now),
                }
                return Err(Failure::Refused(refusal));
            }
            Err(Stop::Overflow) => return Err(Overflow.into()),
        }
        Ok(())
    }

    /// Answers a duplicate that arrived after `previous`. Only a READ is executed again.
    #[inline(never)]
    fn replay(&mut self, headers: &Headers, previous: Psn, qp: &Identity, env: &Env) {
        let Headers { psn, reth, .. } = *headers;
        match headers.opcode.operation() {
            Operation::Send | Operation::Write
                if self.replies.is_extended() && self.gap.is_missing() =>
            {
                self.replies.missing(self.expected);
            }
            Operation::Send | Operation::Write => {
                self.replies.acknowledge_again(psn.relative_to(previous) == Order::Ahead);
            }
            // Another rxe says so when it asks again, so this is a mere copy.
            Operation::Read
                if self.replies.is_extended()
                    && headers.marks.difference(Marks::CONTINUES).is_empty() => {}
            Operation::Read => {
                let seen = qp.attributes.mtu.packets(reth.length) <= self.expected.since(psn);
                let allowed = qp.attributes.access.contains(Access::REMOTE_READ);
                if let Some((by, _)) = resolve(headers, qp, env).ok().filter(|_| seen && allowed) {
                    self.replies.read_again(psn, by, reth, qp.attributes.mtu);
                }
            }
            _ => self.replies.answer_again(psn),
        }
    }

    /// Executes one request. The checks run in the order that decides which NAK a bad one earns.
    #[inline(always)]
    fn execute(
        &mut self,
        request: &Packet<'_>,
        inbox: &mut Inbox,
        qp: &Identity,
        env: &mut Env,
    ) -> Result<Done, Stop> {
        let headers = &request.headers;
        let (operation, position) = (headers.opcode.operation(), headers.opcode.position());
        let message = match self.message {
            None if position.starts() => Message { operation, received: 0, target: headers.reth },
            Some(message) if !position.starts() && message.operation == operation => message,
            _ => return Err(Refusal::OpcodeSequence.into()),
        };
        let needed = match operation {
            Operation::Send => Access::empty(),
            Operation::Write | Operation::AtomicWrite => Access::REMOTE_WRITE,
            Operation::Read => Access::REMOTE_READ,
            Operation::CompareSwap | Operation::FetchAdd => Access::REMOTE_ATOMIC,
            Operation::Flush => Access::FLUSH_GLOBAL,
            _ => return Err(Refusal::ReservedOpcode.into()),
        };
        // A queue pair that takes WRITEs takes their FLUSH: no verbs program asks for that apart.
        let enabled =
            if operation == Operation::Flush { Access::REMOTE_WRITE | needed } else { needed };
        if !enabled.is_empty() && !qp.attributes.access.intersects(enabled) {
            return Err(Refusal::NotEnabled.into());
        }
        let (by, xrc) = resolve(headers, qp, env)?;

        if !matches!(operation, Operation::Send | Operation::Write) {
            let is_piece = operation == Operation::Read
                && headers.marks.contains(Marks::CONTINUES)
                && self.replies.is_extended();
            let continued = is_piece
                .then(|| self.replies.continued(headers.psn, by, headers.reth, qp.attributes.mtu))
                .flatten();
            if continued.is_none()
                && !self.replies.has_room(operation, qp.attributes.max_peer_reads)
            {
                return Err(Refusal::ReadDepth.into());
            }
            let answer = Answer::execute(request, by, needed, &env.keys)?;
            return Ok(continued.map_or(Done::Answer(answer), Done::Continues));
        }

        let notice = match headers.opcode.extra() {
            Extra::None => Notice::None,
            Extra::Immediate => Notice::Immediate(headers.extra),
            Extra::Invalidate => Notice::Invalidate(Rkey(headers.extra)),
        };
        let uses_receive = operation == Operation::Send || notice != Notice::None;
        if uses_receive && !inbox.claim(xrc.map(|queue| (headers.srqn, queue))) {
            return Err(Stop::NotReady);
        }
        let received = place(request, &message, by, inbox, qp, env)?;
        self.message = (!position.ends()).then_some(Message { received, ..message });

        if uses_receive && position.ends() {
            if let Notice::Invalidate(rkey) = notice {
                _ = env.keys.invalidate(by, rkey, true).map_err(Refusal::Invalidate)?;
            }
            let kind = match operation {
                Operation::Send => CompletionKind::Receive,
                _ => CompletionKind::WriteReceived,
            };
            let done = inbox.completion(Status::Success, qp, env);
            inbox.finish(
                Completion { kind, notice, byte_len: received, ..done },
                headers.solicited,
            )?;
            env.counters.count(Counter::ReceivesCompleted);
        }
        Ok(Done::Placed)
    }
}

/// Whose memory a request may reach. In XRC that is up to the shared receive queue that it names.
#[inline(always)]
fn resolve<'a>(
    headers: &Headers,
    qp: &Identity,
    env: &'a Env,
) -> Result<(Accessor, Option<&'a XrcQueue>), Refusal> {
    if qp.kind != QpKind::XrcReceive {
        return Ok((qp.accessor, None));
    }
    let xrc = env.xrc_queues.get(&headers.srqn).filter(|xrc| xrc.domain == qp.accessor.pd);
    let pd = xrc.ok_or(Refusal::UnknownSrq)?.queue.pd();
    Ok((Accessor { pd, ..qp.accessor }, xrc))
}

/// Puts a SEND or WRITE packet's payload in memory, and returns the message's length so far.
#[inline(always)]
fn place(
    request: &Packet<'_>,
    message: &Message,
    by: Accessor,
    inbox: &Inbox,
    qp: &Identity,
    env: &Env,
) -> Result<u32, Refusal> {
    let (position, mtu) = (request.headers.opcode.position(), qp.attributes.mtu.bytes());
    let (len, offset) = (request.payload.len() as u32, message.received);
    let shortest = if position.ends() { u32::from(!position.starts()) } else { mtu };
    let received = offset + len;
    if !(shortest..=mtu).contains(&len) || received > MAX_MESSAGE_LEN {
        return Err(Refusal::Length);
    }
    if message.operation == Operation::Send {
        inbox.fits(received.into())?;
        inbox.fill(offset, request.payload, position.ends(), env)?;
        return Ok(received);
    }

    let Reth { address, rkey, length } = message.target;
    if length > MAX_MESSAGE_LEN {
        return Err(Refusal::Length);
    }
    // The key is looked up for every packet, because it may be withdrawn between two of them.
    // An empty WRITE's is not looked up at all.
    let rest = Reth { address: address.wrapping_add(offset.into()), rkey, length: length - offset };
    let span = (length != 0).then(|| env.keys.remote(by, rest, Access::REMOTE_WRITE));
    let span = span.transpose().map_err(Refusal::Access)?;
    if received > length || (received == length) != position.ends() {
        return Err(Refusal::Length);
    }
    if let Some(span) = span {
        span.write(request.payload, position.ends())
            .map_err(|fault| Refusal::Access(fault.into()))?;
    }
    Ok(received)
}
