//! The completer: takes the peer's responses, places their data, and finishes send requests.

use super::context::{Env, Identity};
use super::handle::Wqe;
use super::requests::Requests;
use super::window::SendWindow;
use crate::counters::Counter;
use crate::failure::Failure;
use crate::queue::Entry;
use crate::reorder::Reorder;
use crate::sequel::Sequel;
use crate::wire::{Nak, Operation, Packet, RnrTimer, Syndrome};
use crate::work::Work;
use crate::{Psn, Time};

/// What a response leaves for the requester to do.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    /// Nothing awaited it.
    Stray,
    Taken,
    /// The responder lacks this packet.
    Missing(u64),
    /// It had no receive for this one.
    NotReady(u64, RnrTimer),
}

/// The responses that came after a gap.
#[derive(Default)]
pub(super) struct Completer {
    early: Reorder,
}

impl Completer {
    /// Handles one response.
    #[inline]
    pub(super) fn take(
        &mut self,
        response: &Packet<'_>,
        window: &mut SendWindow,
        requests: &mut Requests,
        qp: &Identity,
        env: &mut Env,
    ) -> Result<Outcome, Failure> {
        let (psn, syndrome) = (response.headers.psn, response.headers.aeth.syndrome);
        let is_ack = response.headers.opcode.operation() == Operation::Ack;
        let meaningful = match syndrome {
            Syndrome::Ack(_) => true,
            Syndrome::Rnr(_) | Syndrome::Nak(_) => is_ack,
            Syndrome::Reserved(_) => false,
        };
        let seq = window.outstanding(psn).or_else(|| refused_read(psn, syndrome, window, requests));
        let Some(seq) = seq.filter(|_| meaningful) else {
            env.counters.count(Counter::StrayResponse);
            return Ok(Outcome::Stray);
        };

        // Any response, a NAK too, acknowledges what came before it.
        if window.execute(seq + u64::from(is_ack && matches!(syndrome, Syndrome::Ack(_)))) {
            env.counters.count(Counter::ImpliedNaks);
        }
        requests.retire(window.unacked(), qp, env)?;
        match syndrome {
            Syndrome::Ack(_) if is_ack => {}
            Syndrome::Ack(_) => self.take_answer(seq, response, window, requests, qp, env)?,
            Syndrome::Nak(Nak::Sequence) => {
                env.counters.count(Counter::SequenceNaksReceived);
                return Ok(Outcome::Missing(seq));
            }
            Syndrome::Nak(nak) => {
                env.counters.count(Counter::FatalNaksReceived);
                requests.doom(requests.entry_of(seq), Failure::Nak(nak));
                requests.retire(window.unacked(), qp, env)?;
            }
            Syndrome::Rnr(timer) => {
                env.counters.count(Counter::RnrNaksReceived);
                return Ok(Outcome::NotReady(seq, timer));
            }
            Syndrome::Reserved(_) => {}
        }
        Ok(Outcome::Taken)
    }

    /// Takes the data of a READ or atomic, or keeps it until what comes before it is here.
    #[inline]
    fn take_answer(
        &mut self,
        seq: u64,
        response: &Packet<'_>,
        window: &mut SendWindow,
        requests: &mut Requests,
        qp: &Identity,
        env: &mut Env,
    ) -> Result<(), Failure> {
        let in_order = seq == window.unacked();
        let entry = if in_order { 0 } else { requests.entry_of(seq) };
        let expected = requests.get(entry).map(|wqe| match wqe.value.request.work {
            Work::CompareSwap { .. } | Work::FetchAdd { .. } => Operation::AtomicAck,
            work if work.fetches() => Operation::ReadResponse,
            _ => Operation::Ack,
        });
        if expected != Some(response.headers.opcode.operation()) {
            requests.doom(entry, Failure::BadResponse);
            return requests.retire(window.unacked(), qp, env);
        }
        if !in_order {
            env.counters.count(Counter::OutOfOrder);
            match self.early.keep(response, window.psn(window.unacked()), env.now, &mut env.pool) {
                true => {
                    env.counters.count(Counter::ResponsesDeferred);
                    window.answer(seq..seq + 1);
                }
                false => _ = window.execute(seq + 1),
            }
            return Ok(());
        }

        window.answer(seq..seq + 1);
        deliver(response, window, requests, qp, env)?;
        while let Some(held) = self.early.take(window.psn(window.unacked()), &mut env.pool) {
            let delivered = deliver(&held.packet(), window, requests, qp, env);
            env.pool.give(held);
            delivered?;
        }
        Ok(())
    }

    /// Takes the responses to a READ that follow one which it has just placed, short of its last.
    #[inline]
    pub(super) fn continue_read(
        &self,
        mut sequel: Sequel<'_, '_>,
        window: &mut SendWindow,
        requests: &Requests,
        qp: &Identity,
        env: &Env,
    ) -> Option<u32> {
        let seq = window.unacked();
        let wqe = requests.get(0).filter(|wqe| {
            matches!(wqe.value.request.work, Work::Read { .. })
                && window.outstanding(sequel.leader.headers.psn + 1) == Some(seq)
                && self.early.is_empty()
                && !requests.is_doomed(0)
        })?;
        let count = sequel.count((window.sent().min(wqe.value.end - 1) - seq) as u32);
        let (offset, len) = wqe.value.bytes(seq, seq + u64::from(count), qp.attributes.mtu);
        let placed = sequel.place(env.keys.stretch(qp.accessor.pd, wqe.sges(), offset, len)?);
        window.answer(seq..seq + u64::from(placed));
        window.place(placed);
        Some(placed)
    }

    /// When the responses that it keeps have waited too long.
    #[inline]
    pub(super) fn deadline(&self) -> Time {
        self.early.deadline()
    }

    pub(super) fn forget(&mut self, env: &mut Env) {
        self.early.clear(&mut env.pool);
    }
}

/// Kernel rxe reports a fault part-way through a READ under the PSN of the request, whose first
/// responses are done with. That stands for the response that is awaited.
#[cold]
fn refused_read(
    psn: Psn,
    syndrome: Syndrome,
    window: &SendWindow,
    requests: &Requests,
) -> Option<u64> {
    let (wqe, awaited) = (requests.get(0)?.value, window.unacked());
    let answered = u64::from(window.psn(awaited).since(psn));
    (matches!(syndrome, Syndrome::Nak(nak) if nak != Nak::Sequence)
        && matches!(wqe.request.work, Work::Read { .. })
        && awaited < window.sent()
        && wqe.first + answered <= awaited)
        .then_some(awaited)
}

/// Gives the oldest request the response that it awaits.
#[inline(always)]
fn deliver(
    response: &Packet<'_>,
    window: &mut SendWindow,
    requests: &mut Requests,
    qp: &Identity,
    env: &mut Env,
) -> Result<(), Failure> {
    let Some(wqe) = requests.get(0) else { return Ok(()) };
    place(wqe, window.unacked(), response, qp, env)?;
    window.place(1);
    requests.retire(window.unacked(), qp, env)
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
