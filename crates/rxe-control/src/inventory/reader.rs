//! The daemon's side of an inventory.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use nix::unistd::{Whence, lseek};

use super::{MAX_LISTED_OBJECTS, Number, Object, RECORD_LEN, Record};
use crate::{DeviceId, sys};

/// Reads an inventory through its descriptor.
#[derive(Debug)]
pub struct InventoryReader(File);

impl InventoryReader {
    /// Makes an empty inventory. Under a low limit on the size of files, it lists fewer objects.
    pub fn create() -> io::Result<Self> {
        sys::sealed_memory(c"rxe-inventory", (MAX_LISTED_OBJECTS * RECORD_LEN) as u64).map(Self)
    }

    /// The records for `device` that make sense.
    pub fn objects(&self, device: DeviceId) -> Vec<(Number, Object)> {
        // Places are taken from the bottom, so nothing follows the first hole.
        let mut bytes = vec![0; lseek(&self.0, 0, Whence::SeekHole).unwrap_or(0) as usize];
        _ = self.0.read_exact_at(&mut bytes, 0);
        let records = (1..=u16::MAX).zip(bytes.chunks_exact(RECORD_LEN));
        let decode = |(number, bytes)| {
            let (own, object) = postcard::from_bytes::<Record>(bytes).ok()??;
            (own == device).then_some((Number(number), object))
        };
        records.filter_map(decode).collect()
    }
}

impl AsFd for InventoryReader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
