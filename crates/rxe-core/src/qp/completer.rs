//! The completer: takes the peer's responses, and finishes send requests in order.

use super::context::{Env, Identity};
use super::handle::Wqe;
use super::requester::Requester;
use crate::Psn;
use crate::completion::{Completion, Status};
use crate::counters::Counter;
use crate::failure::Failure;
use crate::queue::{Entry, Overflow};
use crate::sequel::Sequel;
use crate::wire::{Nak, Operation, Packet, Syndrome};
use crate::work::{SendFlags, Work};

impl Requester {
    /// Takes the awaited Middles of a READ, if that is all there is to do: nothing is missing, and an
    /// earlier response of their batch has seen to the timers. A later one sees to the window.
    #[inline]
    pub(super) fn continue_read(
        &mut self,
        mut sequel: Sequel<'_, '_>,
        qp: &Identity,
        env: &Env,
    ) -> Option<u32> {
        let (seq, mtu, at) = (self.at.unacked, qp.attributes.mtu, &mut self.at);
        let wqe = self.queue.queue_head().filter(|wqe| {
            matches!(wqe.value.request.work, Work::Read { .. })
                && (sequel.leader.headers.psn + 1, at.executed) == (at.psn(seq), seq)
                && seq < at.cursor
                && at.advanced_at == env.now
                && at.doomed.is_none()
        })?;
        let last = wqe.value.piece_end(seq, mtu).min(at.cursor) - 1;
        let middles = sequel.count((last - seq) as u32);
        let (offset, len) = wqe.value.bytes(seq, seq + u64::from(middles), mtu);
        let placed = sequel.place(env.keys.stretch(qp.accessor.pd, wqe.sges(), offset, len)?);
        at.unacked += u64::from(placed);
        at.executed = at.unacked;
        Some(placed)
    }

    /// Handles one response.
    pub(super) fn complete(
        &mut self,
        response: &Packet<'_>,
        qp: &Identity,
        env: &mut Env,
    ) -> Result<(), Failure> {
        let (operation, syndrome) =
            (response.headers.opcode.operation(), response.headers.aeth.syndrome);
        let meaningful = match syndrome {
            Syndrome::Ack(_) => true,
            Syndrome::Rnr(_) | Syndrome::Nak(_) => operation == Operation::Ack,
            Syndrome::Reserved(_) => false,
        };
        let psn = response.headers.psn;
        let seq = self.outstanding(psn).or_else(|| self.refused_read(psn, syndrome));
        let Some(seq) = seq.filter(|_| meaningful) else {
            env.counters.count(Counter::StrayResponse);
            return Ok(());
        };

        // Any response, a NAK too, acknowledges what came before it.
        let before = self.at.unacked;
        self.at.executed = self.at.executed.max(seq);
        self.retire(qp, env)?;
        match syndrome {
            Syndrome::Ack(_) if operation == Operation::Ack => {
                self.at.executed = self.at.executed.max(seq + 1);
            }
            Syndrome::Ack(_) => self.take_answer(seq, response, qp, env),
            Syndrome::Nak(Nak::Sequence) => {
                env.counters.count(Counter::SequenceNaksReceived);
                self.recovery.missing = Some(seq);
            }
            Syndrome::Nak(nak) => {
                env.counters.count(Counter::FatalNaksReceived);
                self.at.doom(self.entry_of(seq), Failure::Nak(nak));
            }
            Syndrome::Rnr(_) | Syndrome::Reserved(_) => {}
        }
        self.retire(qp, env)?;
        while let Some(held) = self.early.take(self.at.psn(self.at.unacked), env.now, &mut env.pool)
        {
            self.take_answer(self.at.unacked, &held.packet(), qp, env);
            env.pool.give(held);
            self.retire(qp, env)?;
        }

        if self.at.unacked > before {
            self.advanced(qp, env);
        }
        match syndrome {
            Syndrome::Rnr(timer) => self.refused(seq, timer, qp, env),
            _ => {
                self.look_for_gap(operation == Operation::Ack, qp, env);
                Ok(())
            }
        }
    }

    /// The packet that `psn` stands for, if it has been sent and is not done with.
    #[inline]
    pub(super) fn outstanding(&self, psn: Psn) -> Option<u64> {
        let seq = self.at.unacked + u64::from(psn.since(self.at.psn(self.at.unacked)));
        (seq < self.at.sent).then_some(seq)
    }

    /// Kernel rxe reports a fault part-way through a READ under the PSN of the request, whose first
    /// responses are done with. That stands for the response that is awaited.
    #[cold]
    fn refused_read(&self, psn: Psn, syndrome: Syndrome) -> Option<u64> {
        let (wqe, awaited) = (self.queue.queue_head()?.value, self.at.unacked);
        let answered = u64::from(self.at.psn(awaited).since(psn));
        (matches!(syndrome, Syndrome::Nak(nak) if nak != Nak::Sequence)
            && matches!(wqe.request.work, Work::Read { .. })
            && awaited < self.at.sent
            && wqe.first + answered <= awaited)
            .then_some(awaited)
    }

    /// How far behind the queue's head the request is that an outstanding packet belongs to.
    pub(super) fn entry_of(&self, seq: u64) -> u32 {
        let (mut low, mut high) = (0, self.at.started);
        while low < high {
            let middle = (low + high) / 2;
            match self.queue.get(middle) {
                Some(wqe) if wqe.value.end <= seq => low = middle + 1,
                _ => high = middle,
            }
        }
        low
    }

    /// Takes the data of a READ or atomic, or keeps it until what comes before it is here.
    #[inline]
    fn take_answer(&mut self, seq: u64, response: &Packet<'_>, qp: &Identity, env: &mut Env) {
        let in_order = seq == self.at.unacked;
        let entry = if in_order { 0 } else { self.entry_of(seq) };
        let Some(wqe) = self.queue.get(entry) else { return };
        let expected = match wqe.value.request.work {
            Work::CompareSwap { .. } | Work::FetchAdd { .. } => Operation::AtomicAck,
            work if work.fetches() => Operation::ReadResponse,
            _ => Operation::Ack,
        };
        if response.headers.opcode.operation() != expected {
            return self.at.doom(entry, Failure::BadResponse);
        }

        self.at.executed = self.at.executed.max(seq + 1);
        if !in_order {
            env.counters.count(Counter::OutOfOrder);
            return self.early.keep(response, self.at.psn(self.at.unacked), env.now, &mut env.pool);
        }
        match place(wqe, seq, response, qp, env) {
            Ok(()) => {
                self.at.unacked += 1;
                self.at.reads -= u32::from(seq + 1 == wqe.value.piece_end(seq, qp.attributes.mtu));
            }
            Err(failure) => self.at.doom(entry, failure),
        }
    }

    /// Completes every request at the head of the queue that is done. On an error, the request
    /// now at the head is the one to blame.
    #[inline]
    pub(super) fn retire(&mut self, qp: &Identity, env: &Env) -> Result<(), Failure> {
        loop {
            if let Some((0, failure)) = self.at.doomed {
                return Err(failure);
            }
            let Some(Entry { value: wqe, .. }) =
                self.queue.queue_head().filter(|_| self.at.started > 0)
            else {
                return Ok(());
            };
            // An acknowledgement that passes a READ or atomic does not complete it.
            if wqe.request.work.pushes() {
                self.at.unacked = self.at.executed.clamp(self.at.unacked, wqe.end);
            }
            if self.at.unacked < wqe.end {
                return Ok(());
            }
            if let Work::Write { remote, .. } = wqe.request.work
                && wqe.end - wqe.first > 1
                && self.peer.is_some()
            {
                self.at.accepted.note(remote, wqe.length);
            }
            self.at.started -= 1;
            self.at.cursor_entry = self.at.cursor_entry.saturating_sub(1);
            self.at.doomed = self.at.doomed.map(|(entry, failure)| (entry - 1, failure));
            self.finish_head(Status::Success, qp, env).transpose()?;
        }
    }

    /// Completes everything that is queued: the first request with `status`, the rest as flushed.
    pub(super) fn flush(&mut self, mut status: Status, qp: &Identity, env: &Env) {
        while self.finish_head(status, qp, env).is_some() {
            status = Status::Flushed;
        }
    }

    /// Removes the request at the head of the queue, if any, and reports it if that is due.
    #[inline]
    fn finish_head(
        &mut self,
        status: Status,
        qp: &Identity,
        env: &Env,
    ) -> Option<Result<(), Overflow>> {
        let Wqe { request, length, .. } = self.queue.queue_head()?.value;
        let report = status != Status::Success || request.flags.contains(SendFlags::SIGNALED);
        let completion = Completion {
            byte_len: *length,
            ..Completion::new(request.id, status, request.work.kind(), qp.qpn, env.now)
        };
        if let Some(witness) = qp.shared.witness.get() {
            witness.finished(request.id, report);
        }
        // Whoever sees the completion must find room in the queue.
        self.queue.remove_head();
        Some(self.cq.as_ref().filter(|_| report).map_or(Ok(()), |cq| cq.push(completion, false)))
    }
}

/// Copies a response's data to the request's buffers.
#[inline(always)]
fn place(
    wqe: Entry<'_, Wqe>,
    seq: u64,
    response: &Packet<'_>,
    qp: &Identity,
    env: &Env,
) -> Result<(), Failure> {
    let original = response.headers.original.to_ne_bytes();
    let (offset, length) = wqe.value.bytes(seq, seq + 1, qp.attributes.mtu);
    let data = match wqe.value.request.work {
        Work::Read { .. } if response.payload.len() == length as usize => response.payload,
        Work::CompareSwap { .. } | Work::FetchAdd { .. } if response.payload.is_empty() => {
            &original
        }
        Work::AtomicWrite { .. } | Work::Flush { .. } if response.payload.is_empty() => &[],
        _ => return Err(Failure::ResponseLength),
    };
    let last = seq + 1 == wqe.value.end;
    env.keys.scatter(qp.accessor.pd, wqe.sges(), offset, data, last).map_err(Failure::LocalBuffer)
}
