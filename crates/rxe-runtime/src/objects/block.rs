//! The bytes of a piece of device memory, which its regions keep alive.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::Context;

pub(super) struct Block {
    pub(super) context: Context,
    pub(super) words: Box<[AtomicU64]>,
    pub(super) length: usize,
}

impl Drop for Block {
    fn drop(&mut self) {
        self.context.device.device_memory.fetch_sub(self.length, Relaxed);
    }
}
