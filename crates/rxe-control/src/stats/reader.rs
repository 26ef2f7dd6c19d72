//! The daemon's side of a statistics page.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::{COUNTERS_LEN, PAGE_LEN, QpRecord, RECORD_WORDS};

/// Reads a page through its descriptor. Unlike a mapping, that cannot fault and fills no holes.
#[derive(Debug)]
pub struct StatsReader(File);

impl StatsReader {
    /// Makes an empty page whose size nobody can change.
    pub fn create() -> io::Result<Self> {
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        let file = File::from(memfd_create(c"rxe-statistics", flags)?);
        file.set_len(PAGE_LEN as u64)?;
        let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
        fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
        Ok(Self(file))
    }

    /// The counters, in the order of `Counter::ALL`.
    pub fn counters(&self) -> Vec<u64> {
        let bytes = self.read(0, COUNTERS_LEN);
        bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect()
    }

    /// The records that make sense, each with its QP index.
    pub fn qps(&self) -> Vec<(u16, QpRecord)> {
        let bytes = self.read(COUNTERS_LEN, PAGE_LEN - COUNTERS_LEN);
        let records = bytes.as_chunks::<4>().0.as_chunks::<RECORD_WORDS>().0;
        let used = (0..).zip(records).filter(|(_, words)| words[0] != [0; 4]);
        used.filter_map(|(i, words)| {
            Some((i, QpRecord::from_words(words.map(u32::from_ne_bytes))?))
        })
        .collect()
    }

    fn read(&self, offset: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.0.read_exact_at(&mut bytes, offset as u64).map_or(Vec::new(), |()| bytes)
    }
}

impl AsFd for StatsReader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
