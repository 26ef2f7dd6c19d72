//! The send queue as the engine works through it: requests are started in order, which gives them
//! their packets' numbers, and finished in order.

use std::sync::Arc;
use std::task::Poll;

use super::context::{Env, Identity};
use super::handle::Wqe;
use super::outgoing::packet_size;
use super::slicing::Accepted;
use super::{QpKind, State};
use crate::completion::{Completion, Status};
use crate::counters::Counter;
use crate::failure::Failure;
use crate::memory::Access;
use crate::queue::{CompletionQueue, Entry, Overflow, Reader};
use crate::work::{SendFlags, Work};

/// A request is named by how far behind the queue's head it is.
pub(super) struct Requests {
    queue: Reader<Wqe>,
    cq: Option<Arc<CompletionQueue>>,
    at: Progress,
}

#[derive(Default)]
struct Progress {
    /// How many requests have their numbers, and the first number that none has.
    started: u32,
    assigned: u64,
    /// How many of those await responses of their own.
    fetching: u32,
    /// A request that fails once those before it have finished.
    doomed: Option<(u32, Failure)>,
    accepted: Accepted,
}

impl Requests {
    pub(super) fn new(queue: Reader<Wqe>, cq: Option<Arc<CompletionQueue>>) -> Self {
        Self { queue, cq, at: Progress::default() }
    }

    #[inline]
    pub(super) fn get(&self, entry: u32) -> Option<Entry<'_, Wqe>> {
        self.queue.get(entry)
    }

    #[inline]
    pub(super) fn started(&self) -> u32 {
        self.at.started
    }

    #[inline]
    pub(super) fn assigned(&self) -> u64 {
        self.at.assigned
    }

    /// The request that a packet which has its number belongs to.
    pub(super) fn entry_of(&self, seq: u64) -> u32 {
        let (mut low, mut high) = (0, self.at.started);
        while low < high {
            let middle = low.midpoint(high);
            match self.queue.get(middle) {
                Some(wqe) if wqe.value.end <= seq => low = middle + 1,
                _ => high = middle,
            }
        }
        low
    }

    /// How many READs and atomics, up to `most`, the application would have outstanding if each were
    /// sent as one packet.
    pub(super) fn fetches_posted(&self, most: u32) -> u32 {
        let follows = |&entry: &u32| {
            self.queue.get(entry).is_some_and(|Entry { value: Wqe { request, .. }, .. }| {
                request.work.fetches() && !request.flags.contains(SendFlags::FENCE)
            })
        };
        let wanted = most.saturating_sub(self.at.fetching) as usize;
        most.min(
            self.at.fetching + (self.at.started..).take(wanted).take_while(follows).count() as u32,
        )
    }

    pub(super) fn doom(&mut self, entry: u32, failure: Failure) {
        if !self.is_doomed(entry) {
            self.at.doomed = Some((entry, failure));
        }
    }

    /// Whether this request or an earlier one is going to fail.
    #[inline]
    pub(super) fn is_doomed(&self, entry: u32) -> bool {
        self.at.doomed.is_some_and(|(doomed, _)| doomed <= entry)
    }

    /// The request that packet `sent`, the first that has never left, belongs to. Requests are started
    /// as far as it takes to find one.
    #[inline]
    pub(super) fn current(&mut self, sent: u64, qp: &Identity, env: &Env) -> Option<u32> {
        while self.at.assigned == sent {
            self.start(qp, env)?;
        }
        Some(self.at.started - 1).filter(|&entry| !self.is_doomed(entry))
    }

    /// Checks the next request and gives it its numbers, if there is one that may start.
    #[inline]
    fn start(&mut self, qp: &Identity, env: &Env) -> Option<()> {
        let entry = self.at.started;
        let wqe = self.queue.get(entry)?;
        let fenced = wqe.value.request.flags.contains(SendFlags::FENCE) && self.at.fetching > 0;
        if fenced || self.is_doomed(entry) || qp.attributes.state != State::ReadyToSend {
            return None;
        }
        let (length, port_mtu) = (wqe.value.length, env.port_mtu.bytes());
        let buffers = |needed| {
            env.keys.check(qp.accessor.pd, wqe.sges(), needed).map_err(Failure::LocalBuffer)
        };
        // A window's request starts only once no shard is using the key that it withdraws.
        let local = |outcome: Result<Poll<()>, _>| {
            (outcome != Ok(Poll::Pending)).then(|| outcome.map(|_| 0).map_err(Failure::Window))
        };
        let packets = packet_size(qp).packets(length);
        let packets = match &wqe.value.request.work {
            Work::Send(_) if qp.kind == QpKind::Ud && length > port_mtu => {
                Err(Failure::DatagramTooLong { length, mtu: port_mtu })
            }
            // One packet's buffers are checked as it is filled, before anything leaves.
            Work::Send(_) | Work::Write { .. } if packets == 1 => Ok(1),
            Work::Send(_) | Work::Write { .. } => buffers(Access::empty()).map(|()| packets),
            Work::Read { .. } | Work::CompareSwap { .. } | Work::FetchAdd { .. } => {
                buffers(Access::LOCAL_WRITE).map(|()| packets)
            }
            Work::AtomicWrite { .. } | Work::Flush { .. } => Ok(1),
            Work::Bind(bind) => local(env.keys.bind(qp.accessor, bind))?,
            Work::Invalidate(rkey) => local(env.keys.invalidate(qp.accessor, *rkey, false))?,
        };
        // A WRITE with no earlier request under way is not part of a stream.
        let sliced = matches!(wqe.value.request.work, Work::Write { remote, immediate: None }
            if entry > 0 && self.at.accepted.covers(remote, length));
        let fetches = wqe.value.request.work.fetches();
        let packets = packets.map_err(|failure| self.doom(entry, failure)).ok()?;
        self.at.fetching += u32::from(fetches);
        self.assign(packets, sliced);
        Some(())
    }

    /// Starts the next request, which has passed its checks.
    #[inline(always)]
    pub(super) fn assign(&mut self, packets: u32, sliced: bool) {
        let (first, end) = (self.at.assigned, self.at.assigned + u64::from(packets));
        if let Some(wqe) = self.queue.get_mut(self.at.started) {
            (wqe.first, wqe.end, wqe.sliced) = (first, end, sliced);
        }
        (self.at.assigned, self.at.started) = (end, self.at.started + 1);
    }

    /// Completes every request whose packets are all before `unacked`. On an error, the request now
    /// at the head is the one to blame.
    #[inline]
    pub(super) fn retire(
        &mut self,
        unacked: u64,
        qp: &Identity,
        env: &mut Env,
    ) -> Result<(), Failure> {
        loop {
            if let Some((0, failure)) = self.at.doomed {
                return Err(failure);
            }
            let done = |wqe: &Entry<'_, Wqe>| self.at.started > 0 && wqe.value.end <= unacked;
            let Some(Entry { value: wqe, .. }) = self.queue.queue_head().filter(done) else {
                return Ok(());
            };
            if let Work::Write { remote, .. } = wqe.request.work
                && wqe.end - wqe.first > 1
                && qp.kind.service().is_reliable()
            {
                self.at.accepted.note(remote, wqe.length);
            }
            env.counters
                .add(Counter::SendsCompleted, matches!(wqe.request.work, Work::Send(_)).into());
            self.at.started -= 1;
            self.at.fetching -= u32::from(wqe.request.work.fetches());
            self.at.doomed = self.at.doomed.map(|(entry, failure)| (entry - 1, failure));
            self.finish_head(Status::Success, qp, env).transpose()?;
        }
    }

    /// Completes everything that is queued: the first request with `status`, the rest as flushed.
    #[inline(never)]
    pub(super) fn flush(&mut self, mut status: Status, qp: &Identity, env: &Env) {
        while self.finish_head(status, qp, env).is_some() {
            status = Status::Flushed;
        }
    }

    /// Removes everything that is queued, with no completions.
    pub(super) fn discard(&mut self) {
        while self.queue.remove_head() {}
    }

    /// Numbers packets from 0 again, as if no request had started.
    pub(super) fn restart(&mut self) {
        self.at = Progress::default();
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
