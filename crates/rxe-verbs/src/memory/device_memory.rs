//! Device memory.

use std::ops::RangeBounds;

use rxe_core::memory;

use crate::{Access, Device, Error, Pd, Region, Result};

/// Memory "on the device". Here that is the host's, and no faster than any other: it lets programs
/// that use an adapter's be tested. A process can have 16 MiB on each device.
pub struct DeviceMemory(rxe_runtime::DeviceMemory);

crate::debug_with!(DeviceMemory);

impl Device {
    /// Allocates `len` zeroed bytes of device memory.
    pub fn create_device_memory(&self, len: usize) -> Result<DeviceMemory> {
        self.context.alloc_device_memory(len).map(DeviceMemory).map_err(Error::runtime)
    }
}

impl DeviceMemory {
    /// Fills `into` from `offset`. Both must be whole 4-byte words.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        self.0.read(offset, into).map_err(Error::runtime)
    }

    /// Copies `from` in at `offset`. Both must be whole 4-byte words.
    pub fn write(&self, offset: usize, from: &[u8]) -> Result<()> {
        self.0.write(offset, from).map_err(Error::runtime)
    }

    /// Registers a part, whose addresses count from 0. The region keeps the memory alive.
    pub fn register(
        &self,
        pd: &Pd,
        range: impl RangeBounds<usize>,
        access: Access,
    ) -> Result<Region> {
        let range = super::within(range, self.0.length())?;
        let access = (access | Access::LOCAL_WRITE).raw() | memory::Access::ZERO_BASED;
        let mr = self.0.register(&pd.inner, range.start, range.len(), access);
        mr.map(|mr| Region::new(mr, pd)).map_err(Error::runtime)
    }
}
