//! Device memory. A soft device has none but the host's; this lets programs that use it be tested.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use rxe_core::limits::Range;
use rxe_core::memory::Access;

use super::block::Block;
use crate::words::{self, WORD};
use crate::{Context, Error, Mr, Pd, Registration};

/// How many bytes of device memory a process can have on one device.
pub const MAX_DEVICE_MEMORY: usize = 16 << 20;

/// Adapters copy to and from their memory in units of this many bytes.
const UNIT: usize = 4;

/// A piece of device memory.
pub struct DeviceMemory(Arc<Block>);

impl Context {
    /// Allocates `length` zeroed bytes.
    pub fn alloc_device_memory(&self, length: usize) -> Result<DeviceMemory, Error> {
        self.device.check()?;
        Range::new("the length of device memory", 1, MAX_DEVICE_MEMORY as u32)
            .check(u32::try_from(length).unwrap_or(u32::MAX))?;
        Error::unless_room(length, "that many bytes")?;
        let take = |used: usize| Some(used + length).filter(|&used| used <= MAX_DEVICE_MEMORY);
        self.device.device_memory.fetch_update(Relaxed, Relaxed, take).map_err(|_| {
            Error::Exhausted { what: "bytes of device memory", limit: MAX_DEVICE_MEMORY }
        })?;
        let words = (0..length.div_ceil(WORD)).map(|_| AtomicU64::new(0)).collect();
        Ok(DeviceMemory(Arc::new(Block { context: self.clone(), words, length })))
    }
}

impl DeviceMemory {
    /// Its length in bytes.
    pub fn length(&self) -> usize {
        self.0.length
    }

    /// Copies `from` in at `offset`.
    pub fn write(&self, offset: usize, from: &[u8]) -> Result<(), Error> {
        self.check_copy(offset, from.len())?;
        fence(Release);
        words::write(&self.0.words, offset, from);
        Ok(())
    }

    /// Fills `into` from `offset`.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), Error> {
        self.check_copy(offset, into.len())?;
        words::read(&self.0.words, offset, into);
        fence(Acquire);
        Ok(())
    }

    /// Registers a part, which must be zero-based.
    pub fn register(
        &self,
        pd: &Pd,
        offset: usize,
        length: usize,
        access: Access,
    ) -> Result<Mr, Error> {
        self.0.context.device.same_as(&pd.context().device)?;
        self.check(offset, length)?;
        if !access.contains(Access::ZERO_BASED) {
            return Err(Error::NotZeroBased);
        }
        let address = self.0.words.as_ptr().expose_provenance() + offset;
        // SAFETY: the region keeps the block alive, and the block is reached only as atomics.
        let mut mr = unsafe {
            pd.register(Registration {
                address,
                length,
                iova: 0,
                access,
                on_demand: false,
                in_words: true,
            })
        }?;
        mr.block = Some(Arc::clone(&self.0));
        Ok(mr)
    }

    fn check(&self, offset: usize, length: usize) -> Result<(), Error> {
        let inside = offset.checked_add(length).is_some_and(|end| end <= self.0.length);
        if inside { Ok(()) } else { Err(Error::DeviceMemoryRange) }
    }

    fn check_copy(&self, offset: usize, length: usize) -> Result<(), Error> {
        self.check(offset, length)?;
        if (offset | length).is_multiple_of(UNIT) { Ok(()) } else { Err(Error::DeviceMemoryRange) }
    }
}
