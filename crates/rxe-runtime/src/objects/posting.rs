//! Posting work to a queue pair.

#![allow(unsafe_code, reason = "posting is unsafe to call, though nothing here is")]

use std::sync::Arc;

use rxe_core::driving::Post;
use rxe_core::qp::Witness;
use rxe_core::work::{Buffers, SendFlags, SendRequest, Sge};

use crate::{Error, Qp};

impl Qp {
    /// Begins a list of send requests, which goes to the engine when the result is dropped.
    #[inline]
    pub fn posting(&self) -> Result<Posting<'_>, Error> {
        self.context().check_process().map(|()| Posting { qp: self, posted: 0, signaled: false })
    }

    /// Has `witness` told of each send request that finishes. Only the first witness counts.
    pub fn set_witness(&self, witness: Arc<dyn Witness>) {
        self.handle.set_witness(witness);
    }

    /// Adds a receive.
    ///
    /// # Safety
    ///
    /// The engine may write the buffers until the receive completes, or the queue pair is reset or
    /// dropped, so no reference to them may exist meanwhile.
    #[inline]
    pub unsafe fn post_receive(&self, id: u64, sges: &[Sge]) -> Result<(), Error> {
        self.context().check_process()?;
        if self.handle.post_receive(id, sges)? {
            self.driver.posted(Post { earlier: 0, signaled: true });
        }
        Ok(())
    }
}

/// A list of send requests that is being posted.
pub struct Posting<'a> {
    qp: &'a Qp,
    posted: u32,
    signaled: bool,
}

impl Posting<'_> {
    /// Queues a request.
    ///
    /// # Safety
    ///
    /// The engine may use registered buffers until this or a later request of the queue completes,
    /// or the queue pair is reset or dropped. Meanwhile no mutable reference to them may exist, nor
    /// any reference if the request fills them. Binding a window lends its bytes to the peer.
    #[inline]
    pub unsafe fn push(
        &mut self,
        request: &SendRequest,
        buffers: Buffers<'_>,
    ) -> Result<(), Error> {
        self.qp.handle.post_send(request, buffers)?;
        self.posted += 1;
        self.signaled |= request.flags.contains(SendFlags::SIGNALED);
        Ok(())
    }

    /// Makes every check of [`push`](Self::push) but that for room.
    #[inline]
    pub fn check(&self, request: &SendRequest, buffers: Buffers<'_>) -> Result<(), Error> {
        Ok(self.qp.handle.check_send(request, buffers).map(drop)?)
    }

    /// How many more requests fit, unless another thread posts meanwhile.
    #[inline]
    pub fn room(&self) -> u32 {
        self.qp.capacity().depth.saturating_sub(self.qp.handle.outstanding_sends())
    }
}

impl Drop for Posting<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.posted > 0 {
            let earlier = self.qp.handle.outstanding_sends().saturating_sub(self.posted);
            self.qp.handle.ring();
            self.qp.driver.posted(Post { earlier, signaled: self.signaled });
        }
    }
}
