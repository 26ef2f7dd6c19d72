//! What a responder owes its requester. Responses leave in PSN order, and ACKs are coalesced.

use std::collections::VecDeque;
use std::time::Duration;

use super::answer::Answer;
use super::context::{BUSY_WAIT, Env, Identity, Unsent};
use crate::counters::Counter;
use crate::failure::{Failure, Refusal};
use crate::link::{Link, SendError};
use crate::memory::{Access, Accessor};
use crate::wire::{
    Aeth, Extra, Headers, MAX_MESSAGE_LEN, Marks, Nak, Opcode, Operation, Position, Reth, RnrTimer,
    Syndrome,
};
use crate::{Mtu, Order, Psn, Time};

/// How long an ACK may wait for a reply to travel with.
pub const ACK_HOLD: Duration = Duration::from_micros(50);
/// A message that is replied to within that time scores one, and any other loses half of this.
/// ACKs are held at this score and above. It can reach twice as much, to outlast a hiccup.
const RHYTHM: u8 = 8;
/// Duplicates and FLUSHes are not bounded by the READ depth, so they are by this.
const MAX_PENDING: usize = 512;

/// Response packets that have yet to be sent.
struct Reply {
    /// The next packet's PSN, and how many packets are left.
    psn: Psn,
    packets: u32,
    begun: bool,
    answer: Answer,
    /// Whether it repeats an earlier response.
    repeat: bool,
    msn: u32,
}

/// A responder's output.
#[derive(Default)]
pub(super) struct Replies {
    pending: VecDeque<Reply>,
    /// The latest results that must never be computed twice.
    saved: VecDeque<(Psn, Answer)>,
    /// The one ACK or NAK to send after `pending`, and the time by which it must leave.
    ack: Option<(Psn, Syndrome)>,
    ack_by: Time,
    /// The newest SEND or WRITE packet. An ACK never carries a READ's or an atomic's PSN, because
    /// kernel rxe would take it for the response.
    newest: Option<Psn>,
    /// Whether a READ of several packets has been answered since `newest`.
    behind_long_read: bool,
    msn: u32,
    paused_until: Option<Time>,
    /// When the last message arrived, until the application replies to it.
    awaiting_reply: Option<Time>,
    rhythm: u8,
    /// What every response says: whether the requester's offer of the extension was accepted.
    marks: Marks,
}

impl Replies {
    pub(super) fn accept_extension(&mut self) {
        self.marks = Marks::RXE;
    }

    #[inline]
    pub(super) fn is_extended(&self) -> bool {
        !self.marks.is_empty()
    }

    #[inline]
    pub(super) fn has_answers(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Lets no answer leave before `time`.
    pub(super) fn pause_until(&mut self, time: Time) {
        self.paused_until = self.paused_until.max(Some(time));
    }

    /// Notes that a SEND or WRITE packet was executed.
    #[inline]
    pub(super) fn executed(&mut self, request: &Headers, urgent: bool, now: Time) {
        (self.newest, self.behind_long_read) = (Some(request.psn), false);
        let ends = request.opcode.position().ends();
        if ends {
            self.msn = self.msn.wrapping_add(1);
            if self.awaiting_reply.replace(now).is_some() {
                self.keep_time(false);
            }
        }
        if request.ack_request || urgent || self.ack.is_some() {
            let hold = ends && !urgent && self.ack.is_none() && self.rhythm >= RHYTHM;
            self.ack_by = if hold { now + ACK_HOLD } else { now };
            self.ack = Some((request.psn, Syndrome::ACK));
        }
    }

    /// Notes that the application has sent something to the peer, which a held ACK can now follow.
    #[inline]
    pub(super) fn application_replied(&mut self, now: Time) {
        if let Some(arrival) = self.awaiting_reply.take() {
            self.keep_time(now - arrival < ACK_HOLD);
        }
        self.hurry();
    }

    #[inline]
    fn keep_time(&mut self, replied: bool) {
        self.rhythm = match replied {
            true => (self.rhythm + 1).min(2 * RHYTHM),
            false => self.rhythm.saturating_sub(RHYTHM / 2),
        };
    }

    /// Stops holding the ACK back.
    #[inline]
    pub(super) fn hurry(&mut self) {
        self.ack_by = Time::default();
    }

    /// Answers a duplicate SEND or WRITE. A NAK that is waiting says as much.
    ///
    /// Kernel rxe forgets that it is inside a READ when an older ACK arrives, and fails on the next
    /// Middle or Last. A requester that is `going_back` over its packets will repeat that READ too,
    /// and the response acknowledges them. One that waits instead starts again, and gets its ACK.
    pub(super) fn acknowledge_again(&mut self, going_back: bool) {
        if going_back && self.behind_long_read {
            return;
        }
        self.ack = self.ack.or(self.newest.map(|psn| (psn, Syndrome::ACK)));
        self.hurry();
    }

    pub(super) fn missing(&mut self, psn: Psn) {
        self.refuse(psn, Nak::Sequence);
    }

    pub(super) fn refuse(&mut self, psn: Psn, nak: Nak) {
        self.ack = Some((psn, Syndrome::Nak(nak)));
        self.hurry();
    }

    pub(super) fn not_ready(&mut self, psn: Psn, timer: RnrTimer) {
        self.ack = Some((psn, Syndrome::Rnr(timer)));
        self.hurry();
    }

    /// Whether one more request may wait for its answer. Kernel rxe rounds its depth up to a power
    /// of two, and does not count FLUSHes against it.
    pub(super) fn has_room(&self, operation: Operation, depth: u8) -> bool {
        let limit = match depth {
            _ if operation == Operation::Flush => MAX_PENDING,
            0 => 0,
            depth => usize::from(depth).next_power_of_two(),
        };
        let counts = |reply: &&Reply| {
            !reply.repeat
                && (operation == Operation::Flush || !matches!(reply.answer, Answer::Done))
        };
        self.pending.len() < limit
            || (self.pending.iter().filter(counts).count() < limit
                && self.pending.len() < 2 * MAX_PENDING)
    }

    /// The answer that a piece of a READ, with this `psn` and `source`, goes on from.
    pub(super) fn continued(
        &self,
        psn: Psn,
        by: Accessor,
        source: Reth,
        mtu: Mtu,
    ) -> Option<usize> {
        let place = self.pending.iter().rposition(|reply| !reply.repeat)?;
        let Reply { psn: next, packets, answer: Answer::Data(old_by, old), .. } =
            self.pending[place]
        else {
            return None;
        };
        ((next + packets, old_by, old.rkey) == (psn, by, source.rkey)
            && u64::from(old.length) == u64::from(packets) * u64::from(mtu.bytes())
            && old.address.checked_add(old.length.into()) == Some(source.address)
            && (1..=MAX_MESSAGE_LEN - old.length).contains(&source.length))
        .then_some(place)
    }

    /// Makes the answer that was [`continued`](Self::continued) longer, and returns by how many PSNs.
    pub(super) fn lengthen(&mut self, place: usize, length: u32, mtu: Mtu) -> u32 {
        let (reply, packets) = (&mut self.pending[place], mtu.packets(length));
        if let Answer::Data(_, source) = &mut reply.answer {
            source.length += length;
        }
        (reply.packets, self.ack) = (reply.packets + packets, None);
        packets
    }

    /// Queues the answer to a new request, and returns how many PSNs that takes.
    pub(super) fn answer(&mut self, psn: Psn, answer: Answer, qp: &Identity) -> u32 {
        self.msn = self.msn.wrapping_add(1);
        // The answer acknowledges everything before it.
        self.ack = None;
        let packets = if let Answer::Data(_, source) = answer {
            qp.attributes.mtu.packets(source.length)
        } else {
            if self.saved.len() >= 2 * usize::from(qp.attributes.max_peer_reads).max(8) {
                self.saved.pop_front();
            }
            self.saved.push_back((psn, answer));
            1
        };
        self.behind_long_read |= packets > 1;
        self.pending.push_back(Reply {
            psn,
            packets,
            begun: false,
            answer,
            repeat: false,
            msn: self.msn,
        });
        packets
    }

    /// Repeats a saved answer. A duplicate too old to have one is dropped.
    pub(super) fn answer_again(&mut self, psn: Psn) {
        if let Some(&(_, answer)) = self.saved.iter().rfind(|(saved, _)| *saved == psn) {
            self.repeat(psn, 1, answer);
        }
    }

    pub(super) fn read_again(&mut self, psn: Psn, by: Accessor, source: Reth, mtu: Mtu) {
        self.repeat(psn, mtu.packets(source.length), Answer::Data(by, source));
    }

    fn repeat(&mut self, psn: Psn, packets: u32, answer: Answer) {
        let mut reply = Reply { psn, packets, begun: false, answer, repeat: true, msn: self.msn };
        let covers = |old: &Reply| psn.since(old.psn) + packets <= old.packets;
        if self.pending.iter().any(covers) {
            return;
        }
        // A requester that goes back into a READ no longer listens to the rest of its response.
        if let Some(place) =
            self.pending.iter().position(|old| old.psn + old.packets == psn + packets)
        {
            reply.repeat = self.pending.remove(place).is_none_or(|old| old.repeat);
        }
        if self.pending.len() < MAX_PENDING || !reply.repeat {
            let later =
                self.pending.iter().position(|old| old.psn.relative_to(psn) == Order::Ahead);
            self.pending.insert(later.unwrap_or(self.pending.len()), reply);
        }
    }

    /// Drops the answers that have not been sent, and with them the ACK that would imply them.
    pub(super) fn abandon(&mut self) {
        if !self.pending.is_empty() {
            self.pending.clear();
            self.ack = None;
        }
    }

    /// Sends about `budget` bytes of answers, and returns whether more are ready.
    #[inline]
    pub(super) fn send_answers(
        &mut self,
        mut budget: u32,
        qp: &Identity,
        env: &mut Env,
        link: &mut impl Link,
    ) -> Result<bool, Failure> {
        self.paused_until.take_if(|until| *until <= env.now);
        while let Some(reply) = self.pending.front_mut().filter(|_| self.paused_until.is_none()) {
            if budget == 0 {
                return Ok(true);
            }
            let (psn, repeat) = (reply.psn, reply.repeat);
            let (nak, failure) = match reply.send_next(self.marks, qp, env, link) {
                Ok(bytes) => {
                    budget = budget.saturating_sub(bytes.max(256));
                    budget -= reply.send_middles(budget, self.marks, qp, env, link);
                    if reply.packets == 0 {
                        self.pending.pop_front();
                    }
                    continue;
                }
                Err(Unsent::Link(SendError::Busy | SendError::Refused { .. })) => {
                    self.paused_until = Some(env.now + BUSY_WAIT);
                    break;
                }
                Err(Unsent::Link(SendError::Full | SendError::Stalled)) => break,
                Err(Unsent::Link(SendError::TooLong { .. })) => {
                    (Nak::RemoteOperation, Failure::PathMtu(qp.attributes.route.destination))
                }
                Err(Unsent::Memory(denied)) => {
                    (Nak::RemoteAccess, Failure::Refused(Refusal::Access(denied)))
                }
            };
            if !repeat {
                self.pending.clear();
                self.refuse(psn, nak);
                return Err(failure);
            }
            // The duplicate may be a straggler from before the key was withdrawn. Then the
            // requester ignores the NAK, and the connection must carry on.
            self.pending.pop_front();
            _ = self.send_syndrome(psn, Syndrome::Nak(nak), &[], qp, env, link);
        }
        Ok(false)
    }

    /// The ACK or NAK, if its time has come and no answer must go before it.
    #[inline]
    pub(super) fn due_ack(&self, now: Time) -> Option<(Psn, Syndrome)> {
        self.ack.filter(|_| self.pending.is_empty() && self.ack_by <= now)
    }

    /// Sends the ACK or NAK that is due, with a `report` if that is not empty.
    #[inline]
    pub(super) fn send_ack(
        &mut self,
        report: &[u8],
        qp: &Identity,
        env: &mut Env,
        link: &mut impl Link,
    ) {
        let Some((psn, syndrome)) = self.due_ack(env.now) else { return };
        match self.send_syndrome(psn, syndrome, report, qp, env, link) {
            Ok(()) => self.ack = None,
            Err(_) => self.ack_by = env.now + BUSY_WAIT,
        }
    }

    fn send_syndrome(
        &self,
        psn: Psn,
        syndrome: Syndrome,
        report: &[u8],
        qp: &Identity,
        env: &mut Env,
        link: &mut impl Link,
    ) -> Result<(), Unsent> {
        let opcode = Opcode::only(qp.kind.service(), Operation::Ack);
        let aeth = Aeth { syndrome, msn: self.msn };
        let headers = Headers {
            aeth,
            marks: self.marks,
            ..Headers::new(opcode, qp.attributes.peer_qpn, psn)
        };
        env.send(link, &qp.flow(), &headers, report.len() as u32, |_, payload| {
            payload.copy_from_slice(report);
            Ok(())
        })?;
        match syndrome {
            Syndrome::Rnr(_) => env.counters.count(Counter::RnrNaksSent),
            Syndrome::Nak(Nak::Sequence) => env.counters.count(Counter::SequenceNaksSent),
            _ => {}
        }
        Ok(())
    }

    /// When something that waits must be sent.
    #[inline]
    pub(super) fn deadline(&self) -> Time {
        let due =
            if self.has_answers() { self.paused_until } else { self.ack.map(|_| self.ack_by) };
        due.unwrap_or(Time::NEVER)
    }
}

impl Reply {
    /// The next packet's headers. The packets of a batch must be of one length, and a Middle is
    /// shorter than the others. So another rxe is sent each as an Only.
    #[inline(always)]
    fn headers(&self, operation: Operation, marks: Marks, qp: &Identity) -> Headers {
        let position = match marks.is_empty() {
            true => Position::new(!self.begun, self.packets == 1),
            false => Position::Only,
        };
        let opcode = Opcode::new(qp.kind.service(), operation, position, Extra::None);
        let aeth = Aeth { syndrome: Syndrome::ACK, msn: self.msn };
        Headers { aeth, marks, ..Headers::new(opcode, qp.attributes.peer_qpn, self.psn) }
    }

    /// Sends one packet, and returns the length of its payload.
    #[inline]
    fn send_next(
        &mut self,
        marks: Marks,
        qp: &Identity,
        env: &mut Env,
        link: &mut impl Link,
    ) -> Result<u32, Unsent> {
        let (operation, original, len) = match self.answer {
            Answer::Data(_, source) => {
                (Operation::ReadResponse, 0, source.length.min(qp.attributes.mtu.bytes()))
            }
            Answer::Original(value) => (Operation::AtomicAck, value, 0),
            Answer::Done => (Operation::ReadResponse, 0, 0),
        };
        let headers = Headers { original, ..self.headers(operation, marks, qp) };
        env.send(link, &qp.flow(), &headers, len, |keys, payload| match self.answer {
            Answer::Data(by, source) => {
                Ok(keys.remote(by, source, Access::REMOTE_READ)?.read(payload)?)
            }
            _ => Ok(()),
        })?;
        self.advance(1, len);
        Ok(len)
    }

    /// Sends up to `budget` bytes in the packets that come before the last, and returns how many.
    #[inline]
    fn send_middles(
        &mut self,
        budget: u32,
        marks: Marks,
        qp: &Identity,
        env: &mut Env,
        link: &mut impl Link,
    ) -> u32 {
        let (Answer::Data(by, source), 2..) = (self.answer, self.packets) else { return 0 };
        let (headers, mtu) =
            (self.headers(Operation::ReadResponse, marks, qp), qp.attributes.mtu.bytes());
        let middles = Reth { length: budget.min((self.packets - 1) * mtu), ..source };
        let sent = env.send_run(link, qp, &headers, |keys| {
            keys.remote(by, middles, Access::REMOTE_READ).ok()
        });
        self.advance(sent, sent * mtu);
        sent * mtu
    }

    #[inline]
    fn advance(&mut self, packets: u32, bytes: u32) {
        if let Answer::Data(_, source) = &mut self.answer {
            source.address = source.address.wrapping_add(bytes.into());
            source.length -= bytes;
        }
        (self.psn, self.packets, self.begun) = (self.psn + packets, self.packets - packets, true);
    }
}
