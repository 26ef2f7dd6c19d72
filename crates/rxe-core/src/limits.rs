//! The ranges that sizes and attributes must lie in.

/// Entries in a completion queue.
pub const CQ_ENTRIES: Range = Range::new("a completion queue's size", 1, 1 << 22);
/// Work requests in a send, receive or shared receive queue.
pub const QUEUE_DEPTH: Range = Range::new("a work queue's depth", 0, 1 << 18);
/// Buffers in one work request.
pub const SGES: Range = Range::new("the number of buffers in a work request", 0, 32);
/// Bytes that a send may copy into its queue.
pub const INLINE_BYTES: Range = Range::new("the inline data size", 0, 1024);
/// READs and atomics that a queue pair may have outstanding, in each direction.
pub const READ_DEPTH: Range = Range::new("the READ and atomic depth", 0, 128);
/// Five-bit timer codes.
pub const TIMER_CODE: Range = Range::new("a timer code", 0, 31);
/// Three-bit retry counts.
pub const RETRY_COUNT: Range = Range::new("a retry count", 0, 7);
/// Queue pairs in one shard. The rest of its numbers are resting after use.
pub const QPS_PER_SHARD: usize = 12_288;

/// The values that something may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    what: &'static str,
    /// The least.
    pub min: u32,
    /// The most.
    pub max: u32,
}

impl Range {
    /// `what` is the subject of the sentence that refuses a value.
    pub const fn new(what: &'static str, min: u32, max: u32) -> Self {
        Self { what, min, max }
    }

    /// Returns `value` if it is in range.
    pub fn check<T: Copy + Into<u32>>(self, value: T) -> Result<T, Limit> {
        let given = value.into();
        if (self.min..=self.max).contains(&given) {
            Ok(value)
        } else {
            Err(Limit { range: self, given })
        }
    }
}

/// A value is out of range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} must be from {} to {}, not {given}", range.what, range.min, range.max)]
pub struct Limit {
    range: Range,
    given: u32,
}
