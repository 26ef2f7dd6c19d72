//! Where a queue pair's incoming messages get their receives, and where those complete.

use std::sync::Arc;

use super::context::{Env, Identity, XrcQueue};
use crate::completion::{Completion, CompletionKind, Status};
use crate::failure::Refusal;
use crate::memory::Span;
use crate::queue::{CompletionQueue, Overflow, Receive, ReceiveQueue, Unfit};
use crate::{Srqn, work};

/// A queue pair's receives. An XRC queue pair has its queues only while it holds a receive.
#[derive(Default)]
pub(super) struct Inbox {
    queue: Option<Arc<ReceiveQueue>>,
    shared: bool,
    cq: Option<Arc<CompletionQueue>>,
    /// The receive for the message in progress, if `claimed`.
    receive: Receive,
    claimed: bool,
    /// The XRC queue whose queues these are.
    borrowed: Option<Srqn>,
}

impl Inbox {
    pub(super) fn new(queue: Arc<ReceiveQueue>, shared: bool, cq: Arc<CompletionQueue>) -> Self {
        Self { queue: Some(queue), shared, cq: Some(cq), ..Self::default() }
    }

    pub(super) fn is_shared(&self) -> bool {
        self.shared
    }

    /// Takes a receive, unless one is left from an abandoned message. Says whether there is one.
    #[inline]
    pub(super) fn claim(&mut self, xrc: Option<(Srqn, &XrcQueue)>) -> bool {
        match xrc {
            _ if self.claimed => {}
            Some(xrc) => self.claim_from(xrc),
            None => _ = self.claim_whole(0),
        }
        self.claimed
    }

    fn claim_from(&mut self, (number, xrc): (Srqn, &XrcQueue)) {
        self.claimed = xrc.queue.take(&mut self.receive, 0).is_ok();
        if self.claimed {
            (self.queue, self.cq) = (Some(Arc::clone(&xrc.queue)), Some(Arc::clone(&xrc.cq)));
            self.borrowed = Some(number);
        }
    }

    /// Takes a receive for a message of `len` bytes. One that is too short stays in its queue.
    #[inline]
    pub(super) fn claim_whole(&mut self, len: u64) -> Result<(), Unfit> {
        self.queue.as_ref().ok_or(Unfit::Empty)?.take(&mut self.receive, len)?;
        self.claimed = true;
        Ok(())
    }

    #[inline]
    fn release(&mut self) {
        self.claimed = false;
        if self.borrowed.is_some() {
            (self.queue, self.cq, self.borrowed) = (None, None, None);
        }
    }

    /// Lets go of the claimed receive, with no completion.
    #[cold]
    fn abandon(&mut self) {
        self.queue.as_ref().inspect(|queue| queue.abandon(self.receive.id));
        self.release();
    }

    /// Lets go of a receive from an XRC queue that is being destroyed.
    pub(super) fn leave(&mut self, xrc: &XrcQueue) {
        if self.queue.as_ref().is_some_and(|queue| Arc::ptr_eq(queue, &xrc.queue)) {
            self.abandon();
        }
    }

    /// Checks that the claimed receive has room for `len` bytes.
    #[inline]
    pub(super) fn fits(&self, len: u64) -> Result<(), Refusal> {
        if len <= work::total_len(&self.receive.sges) { Ok(()) } else { Err(Refusal::TooLong) }
    }

    /// Copies `data` into the claimed receive.
    #[inline(always)]
    pub(super) fn fill(
        &self,
        offset: u32,
        data: &[u8],
        last: bool,
        env: &Env,
    ) -> Result<(), Refusal> {
        let Receive { pd, sges, .. } = &self.receive;
        env.keys.scatter(*pd, sges, offset, data, last).map_err(Refusal::ReceiveBuffer)
    }

    /// As many of `len` bytes, from `offset` bytes into the claimed receive, as lie in one buffer.
    #[inline]
    pub(super) fn stretch<'a>(&self, offset: u32, len: u32, env: &'a Env) -> Option<Span<'a>> {
        env.keys.stretch(self.receive.pd, &self.receive.sges, offset, len)
    }

    /// A completion for the claimed receive, with the details left to fill in.
    #[inline]
    pub(super) fn completion(&self, status: Status, qp: &Identity, env: &Env) -> Completion {
        Completion::new(self.receive.id, status, CompletionKind::Receive, qp.qpn, env.now)
    }

    /// Reports the claimed receive.
    #[inline]
    pub(super) fn finish(
        &mut self,
        completion: Completion,
        solicited: bool,
    ) -> Result<(), Overflow> {
        let pushed = self
            .cq
            .as_ref()
            .map_or(Ok(()), |cq| cq.push_from(self.borrowed, completion, solicited));
        pushed.inspect(|()| self.release()).inspect_err(|_| self.abandon())
    }

    /// Fails the claimed receive with `status`, and says whether there was one.
    pub(super) fn fail(&mut self, status: Status, qp: &Identity, env: &Env) -> bool {
        let claimed = self.claimed;
        if claimed {
            // An overflow raises its own event, and the queue pair is failing already.
            _ = self.finish(self.completion(status, qp, env), false);
        }
        claimed
    }

    /// Flushes the claimed receive and the queue pair's own. A shared queue's are not its to flush.
    pub(super) fn flush(&mut self, qp: &Identity, env: &Env) {
        while self.claimed || (!self.shared && self.claim(None)) {
            self.fail(Status::Flushed, qp, env);
        }
    }

    /// Drops what [`flush`](Self::flush) would complete.
    pub(super) fn discard(&mut self) {
        while self.claimed || (!self.shared && self.claim(None)) {
            self.abandon();
        }
    }
}
