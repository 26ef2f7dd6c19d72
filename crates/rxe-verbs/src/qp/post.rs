//! Posting work, and entering its buffers in the ledgers.

#![allow(unsafe_code)]

use rxe_core::work::{Buffers, SendRequest};
use rxe_runtime::Posting;

use crate::ledger::Entry;
use crate::memory::Extent;
use crate::posting::{post_receive, refused};
use crate::request::{List, Memory};
use crate::{Error, Local, PostError, Qp, Request, Result};

impl Qp {
    /// Adds a request to the send queue.
    ///
    /// A buffer cannot be touched while the engine has it:
    ///
    /// ```compile_fail,E0382
    /// # use rxe_verbs::*;
    /// # fn misuse(qp: Qp, mut buffer: Buffer) -> Result<()> {
    /// qp.post(Request::send(buffer))?;
    /// buffer[0] = 1;
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn post(&self, request: Request<'_>) -> Result<(), PostError> {
        self.post_all([request])
    }

    /// Adds requests to the send queue, so that they can share system calls. It stops at the first
    /// that is refused; pass an iterator by reference to keep the rest.
    ///
    /// None need start before this returns, so the iterator must not wait for their completions.
    #[inline]
    pub fn post_all<'a>(
        &self,
        requests: impl IntoIterator<Item = Request<'a>>,
    ) -> Result<(), PostError> {
        self.push_all(&mut self.inner.posting().ok(), requests)
    }

    /// Not inlined, so that the list is off the stack when the requests are sent.
    #[inline(never)]
    fn push_all<'a>(
        &self,
        posting: &mut Option<Posting<'_>>,
        requests: impl IntoIterator<Item = Request<'a>>,
    ) -> Result<(), PostError> {
        let mut list = List::default();
        for request in requests {
            let Some(posting) = posting else {
                return Err(refused(Error::runtime(rxe_control::Error::Forked), request.local));
            };
            self.push(posting, request, &mut list)?;
        }
        Ok(())
    }

    #[inline]
    fn push(
        &self,
        posting: &mut Posting<'_>,
        request: Request<'_>,
        list: &mut List,
    ) -> Result<(), PostError> {
        let Request { id, work, flags, target, local, flaw } = request;
        let list = match flaw {
            Some(flaw) => Err(Error::invalid(flaw)),
            None => local.list(self.pd.id, Extent::Len, list),
        };
        let inline;
        let buffers = match (list, &local.0) {
            (Err(error), _) => return Err(refused(error, local)),
            (Ok(_), &Memory::Inline(bytes)) => {
                inline = [bytes];
                Buffers::Inline(&inline)
            }
            (Ok(list), _) => Buffers::Registered(list),
        };
        let entry = Entry { id, buffers: local.into_buffers() };
        self.sends.ledger.enter(entry, self.sends.depth, |ticket| {
            // SAFETY: the ledger keeps the buffers until the engine has finished this request, or
            // the queue pair is reset. No reference to the bytes of a span can exist, and only
            // spans can be bound to windows.
            unsafe { posting.push(&SendRequest { id: ticket.0, work, flags, target }, buffers) }
        })
    }

    /// Adds a receive, whose completion will repeat `id`. It can fill a buffer's whole capacity.
    ///
    /// A datagram's payload follows [`Sender::HEADER_LEN`](crate::Sender::HEADER_LEN) bytes of
    /// network header.
    #[inline]
    pub fn post_receive<'a>(&self, id: u64, into: impl Into<Local<'a>>) -> Result<(), PostError> {
        let queue = &self.receives;
        post_receive(&queue.ledger, &self.pd, queue.depth, id, into.into(), |ticket, list| {
            // SAFETY: the ledger keeps the buffers until this receive completes, or the queue pair
            // is reset. No reference to the bytes of a span can exist.
            unsafe { self.inner.post_receive(ticket.0, list) }
        })
    }
}
