//! A socket's queue pair, and the ring of bytes that it sends from.

#![allow(unsafe_code, reason = "posting is unsafe to call")]

use std::io::IoSlice;
use std::ops::Range;

use rxe_core::memory::Access;
use rxe_core::qp::{QpKind, SendCapacity};
use rxe_core::work::{Buffers, SendFlags, SendRequest, Sge, Target, Work};
use rxe_runtime::{Cq, Pd, Qp, QpSpec, ReceiveSpec};

use crate::memory::Memory;
use crate::{Result, Settings, Signal};

/// Places in the send queue that data leaves to the protocol's own messages.
const SPARE: u32 = 64;
/// Those of them that only a goodbye or a keepalive may take.
const LAST_WORDS: u32 = 4;
/// A longer WRITE goes ahead of its immediate data, which follows in an empty one. Without that its
/// packets can be of one length, and so share batches.
const LONG: u32 = 8 << 10;
/// The longest entry that the protocol writes to one of the peer's tables.
const INLINE_BYTES: u32 = 24;

/// How many requests have been posted and how many bytes used, both wrapping. It is a request's id.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Mark {
    posts: u32,
    bytes: u32,
}

/// Few requests ask for a completion, but one always has when the queue or the ring is full.
pub(crate) struct Outbox {
    /// Dropped before the memory that it reads.
    pub qp: Qp,
    pub cq: Cq,
    ring: Memory,
    size: u32,
    depth: u32,
    posted: Mark,
    signaled: Mark,
    finished: Mark,
}

impl Outbox {
    /// Makes a queue pair with room for `receives`, whose completions raise `signal`.
    pub fn new(
        pd: &Pd,
        kind: QpKind,
        settings: &Settings,
        receives: u32,
        signal: &Signal,
    ) -> Result<Self> {
        let (size, depth) = (settings.send_buffer, settings.send_queue);
        let ring = Memory::new(pd, size as usize, Access::empty())?;
        let cq = signal.create_cq(pd.context(), depth + SPARE + receives)?;
        let sges = u32::from(kind == QpKind::Ud);
        let qp = pd.create_qp(QpSpec {
            kind,
            capacity: SendCapacity { depth: depth + SPARE, sges: 1, inline_bytes: INLINE_BYTES },
            send_cq: &cq,
            signal_all: false,
            receives: ReceiveSpec::Own { depth: receives, sges, cq: &cq },
            shard: None,
            token: crate::stack::fresh_token() as u64,
        })?;
        let [posted, signaled, finished] = [Mark::default(); 3];
        Ok(Self { qp, cq, ring, size, depth, posted, signaled, finished })
    }

    /// The longest request that could be posted now.
    pub fn room(&self) -> u32 {
        let free = self.size - self.posted.bytes.wrapping_sub(self.finished.bytes);
        if self.outstanding() < self.depth { free.min(self.size - self.head()) } else { 0 }
    }

    /// Whether a message of the protocol's own fits.
    pub fn can_tell(&self) -> bool {
        self.outstanding() < self.depth + SPARE - LAST_WORDS
    }

    /// Whether no completion is awaited.
    pub fn is_settled(&self) -> bool {
        self.finished == self.signaled
    }

    /// Posts `header` and a `range` of `parts`, which use up `stride` bytes of the [room](Self::room).
    pub fn send(
        &mut self,
        (work, target): (Work, Target),
        header: &[u8],
        (parts, range): (&[IoSlice<'_>], Range<usize>),
        stride: u32,
    ) -> Result {
        let at = self.head() as usize;
        let sge = self.ring.sge(at, (header.len() + range.len()) as u32);
        self.ring.store(at, header);
        self.ring.gather(at + header.len(), parts, range);
        self.post(work, target, Buffers::Registered(&[sge]), stride, false)
    }

    /// Posts a message of the protocol's own.
    pub fn tell(&mut self, work: Work, entry: &[u8], signaled: bool) -> Result {
        self.post(work, Target::Connected, Buffers::Inline(&[entry]), 0, signaled)
    }

    /// Posts a receive, into a [`Memory`] that is dropped after this.
    pub fn expect(&self, id: u64, sges: &[Sge]) -> Result {
        // SAFETY: no reference to the bytes of a `Memory` is ever made.
        Ok(unsafe { self.qp.post_receive(id, sges) }?)
    }

    /// Notes that the request `id` has finished, and all before it.
    pub fn finish(&mut self, id: u64) {
        self.finished = Mark { posts: (id >> 32) as u32, bytes: id as u32 };
    }

    fn post(
        &mut self,
        work: Work,
        target: Target,
        buffers: Buffers<'_>,
        stride: u32,
        signaled: bool,
    ) -> Result {
        let ahead = match work {
            Work::Write { remote, immediate: Some(_) } if stride > LONG => {
                Some(Work::Write { remote, immediate: None })
            }
            _ => None,
        };
        let posts = self.posted.posts.wrapping_add(1 + u32::from(ahead.is_some()));
        let bytes = self.posted.bytes.wrapping_add(stride);
        let signaled = signaled
            || posts.wrapping_sub(self.signaled.posts) >= self.depth / 4
            || bytes.wrapping_sub(self.signaled.bytes) >= self.size / 8;
        let flags = if signaled { SendFlags::SIGNALED } else { SendFlags::empty() };
        let id = u64::from(posts) << 32 | u64::from(bytes);
        let (request, mut posting) = (SendRequest { id, work, flags, target }, self.qp.posting()?);
        // SAFETY: no reference to the bytes of a `Memory` is ever made.
        unsafe {
            if let Some(work) = ahead {
                posting
                    .push(&SendRequest { work, flags: SendFlags::empty(), ..request }, buffers)?;
            }
            posting.push(&request, ahead.map_or(buffers, |_| Buffers::Registered(&[])))?;
        }
        self.posted = Mark { posts, bytes };
        if signaled {
            self.signaled = self.posted;
        }
        Ok(())
    }

    fn head(&self) -> u32 {
        self.posted.bytes & (self.size - 1)
    }

    fn outstanding(&self) -> u32 {
        self.posted.posts.wrapping_sub(self.finished.posts)
    }
}
