//! When a WRITE may leave as a series of one-packet WRITEs.
//!
//! The packets of a batch must be of one length, and a WRITE's First is longer than its Middles. So
//! in a stream every message would start new batches, which is most of its cost. Slices are all
//! alike, any responder executes them in order, and only the last completes the request.
//!
//! One thing would differ: a WRITE that runs off the end of its grant is refused whole, and its
//! first slices would not be. So only addresses that the peer has already accepted are sliced.

use crate::Rkey;
use crate::work::Remote;

/// The addresses that a key is known to grant. A grant has no holes.
#[derive(Default)]
pub(super) struct Accepted {
    rkey: Rkey,
    start: u64,
    end: u64,
}

impl Accepted {
    /// Notes that a WRITE has succeeded.
    #[inline]
    pub(super) fn note(&mut self, Remote { address, rkey }: Remote, length: u32) {
        let (start, end) = (address, address.saturating_add(length.into()));
        *self = match rkey == self.rkey && self.start < self.end {
            true => Self { rkey, start: self.start.min(start), end: self.end.max(end) },
            false => Self { rkey, start, end },
        };
    }

    #[inline]
    pub(super) fn covers(&self, Remote { address, rkey }: Remote, length: u32) -> bool {
        let end = address.checked_add(length.into());
        rkey == self.rkey && address >= self.start && end.is_some_and(|end| end <= self.end)
    }
}
