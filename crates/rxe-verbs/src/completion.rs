//! The report of a finished work request.

use std::net::IpAddr;
use std::time::Duration;

use rxe_core::completion::{self as core, Notice};
use rxe_core::failure::Failure;

use crate::ledger::Entry;
use crate::{Buffer, Buffers, CompletionKind, Error, Gid, Qpn, Result, Rkey, Status};

/// A finished work request, with its buffers.
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "it may have failed, and it holds the request's buffers"]
pub struct Completion {
    /// The id that the request was posted with.
    pub id: u64,
    /// How it ended.
    pub status: Status,
    /// What it was.
    pub kind: CompletionKind,
    /// The queue pair that ran it.
    pub qpn: Qpn,
    /// The length of a successful message. A datagram's includes [`Sender::HEADER_LEN`].
    pub len: usize,
    /// The immediate data that a received message carried.
    pub immediate: Option<u32>,
    /// The window that a received message invalidated.
    pub invalidated: Option<Rkey>,
    /// The sender of a received datagram.
    pub sender: Option<Sender>,
    /// When it finished, by [`Device::clock`](crate::Device::clock).
    pub timestamp: Duration,
    /// The request's buffers. After a receive, their lengths are what the message filled.
    pub buffers: Buffers,
    /// The buffers of the unsignalled requests before this one, oldest first. Those succeeded.
    pub unsignaled: Buffers,
    failure: Option<Failure>,
}

impl Completion {
    #[inline]
    pub(crate) fn new(
        done: &core::Completion,
        entry: Entry,
        unsignaled: Buffers,
        failure: Option<Failure>,
    ) -> Self {
        let Entry { id, mut buffers } = entry;
        let len = if done.status == Status::Success { done.byte_len as usize } else { 0 };
        match done.kind {
            CompletionKind::Receive => buffers.filled(len),
            CompletionKind::WriteReceived => buffers.filled(0),
            _ => {}
        }
        let (immediate, invalidated) = match done.notice {
            Notice::None => (None, None),
            Notice::Immediate(data) => (Some(data), None),
            Notice::Invalidate(rkey) => (None, Some(rkey)),
        };
        Self {
            id,
            status: done.status,
            kind: done.kind,
            qpn: done.qpn,
            len,
            immediate,
            invalidated,
            sender: done.sender.map(|from| Sender { qpn: from.qpn, ipv4: from.ipv4 }),
            timestamp: Duration::from_nanos(done.time.0),
            buffers,
            unsignaled,
            failure,
        }
    }

    /// Fails if the request did, with an error that says why its queue pair failed.
    #[inline]
    pub fn check(&self) -> Result<()> {
        match self.status {
            Status::Success => Ok(()),
            status => Err(Error::work(self.kind, status, self.failure)),
        }
    }

    /// [Checks](Self::check) the request, and returns its first buffer.
    #[inline]
    pub fn into_buffer(mut self) -> Result<Buffer> {
        self.check()?;
        self.buffers.next().ok_or_else(|| Error::invalid("the request had no buffer"))
    }
}

/// Where a datagram came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sender {
    /// The sending queue pair.
    pub qpn: Qpn,
    ipv4: bool,
}

impl Sender {
    /// How many bytes of network header precede a datagram's payload in its receive.
    pub const HEADER_LEN: usize = 40;

    /// The sender's address, given the received bytes, unless they are shorter than the header.
    pub fn gid(&self, received: &[u8]) -> Option<Gid> {
        let header = received.first_chunk::<{ Self::HEADER_LEN }>()?;
        // An IPv4 header fills the last 20 bytes.
        let address = match self.ipv4 {
            true => IpAddr::from(*header[32..].first_chunk::<4>()?),
            false => IpAddr::from(*header[8..].first_chunk::<16>()?),
        };
        Some(address.into())
    }
}
