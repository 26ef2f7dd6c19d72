//! Registered memory.

mod allocation;
mod buffer;
mod buffers;
mod device_memory;
mod region;
mod remote;
mod shared;
mod window;

use std::ops::{Bound, Range, RangeBounds};

use bitflags::bitflags;
pub use buffer::Buffer;
pub(crate) use buffer::Extent;
pub use buffers::Buffers;
pub use device_memory::DeviceMemory;
pub use region::Region;
use rxe_core::work::{self, Sge};
use rxe_core::{Lkey, memory};
pub use shared::SharedRegion;
pub use window::Window;

use crate::{Error, ObjectId, Result, Rkey};

bitflags! {
    /// What may be done to a region, besides sending from it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Access: u32 {
        /// Receives, READs and atomics may put their results there. A [`SharedRegion`] always has
        /// this.
        const LOCAL_WRITE = memory::Access::LOCAL_WRITE.bits();
        /// Peers may write it.
        const REMOTE_WRITE = memory::Access::REMOTE_WRITE.bits();
        /// Peers may read it.
        const REMOTE_READ = memory::Access::REMOTE_READ.bits();
        /// Peers may run atomic operations on it.
        const REMOTE_ATOMIC = memory::Access::REMOTE_ATOMIC.bits();
        /// Peers may [flush](crate::Request::flush) it.
        const REMOTE_FLUSH = memory::Access::FLUSH_GLOBAL.bits();
        /// Windows may be bound to it.
        const WINDOW_BIND = memory::Access::WINDOW_BIND.bits();
    }
}

impl Access {
    fn raw(self) -> memory::Access {
        memory::Access::from_bits_truncate((self & Self::all()).bits())
    }
}

/// A place in a peer's memory, and the key that grants it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Remote {
    /// Its address.
    pub address: u64,
    /// Its key.
    pub rkey: Rkey,
}

impl Remote {
    /// The place `bytes` further on.
    #[inline]
    #[must_use]
    pub fn offset(self, bytes: u64) -> Self {
        Self { address: self.address.wrapping_add(bytes), ..self }
    }

    #[inline]
    pub(crate) fn raw(self) -> work::Remote {
        work::Remote { address: self.address, rkey: self.rkey }
    }
}

/// Part of a [`Region`], as the source or the destination of local work.
///
/// It only names the bytes. If the region is dropped, work that uses the span fails with
/// [`Status::LocalProtection`](crate::Status::LocalProtection).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pd: ObjectId,
    lkey: Lkey,
    address: u64,
    len: usize,
}

impl Span {
    pub(crate) const FOREIGN: &str = "the memory belongs to another protection domain";

    #[inline]
    pub(crate) fn sge(self, pd: ObjectId) -> Result<Sge> {
        match u32::try_from(self.len) {
            _ if self.pd != pd => Err(Error::invalid(Self::FOREIGN)),
            Ok(length) => Ok(Sge { address: self.address, length, lkey: self.lkey }),
            Err(_) => Err(Error::runtime(work::PostError::TooLong(self.len as u64))),
        }
    }
}

/// Checks that `range` lies within `len` bytes.
#[inline]
fn within(range: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start as u128,
        Bound::Excluded(&before) => before as u128 + 1,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last as u128 + 1,
        Bound::Excluded(&end) => end as u128,
        Bound::Unbounded => len as u128,
    };
    if start > end || end > len as u128 {
        return Err(Error::invalid(format!(
            "bytes {start}..{end} are not within the {len} there are"
        )));
    }
    Ok(start as usize..end as usize)
}
