//! The daemon's side of a statistics page.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{Ordering, fence};

use nix::unistd::{Whence, lseek};
use rxe_core::counters::Counter;

use super::annex::{Annex, MAX_SHOWN_PATHS, PATH_WORDS, PathRecord};
use super::{
    ANNEXED_LEN, COUNTERS_LEN, FIRST_COUNTERS, PAGE_LEN, QpRecord, RECORD_LEN, RECORD_WORDS,
    RECORDS,
};
use crate::sys;

/// Reads a page through its descriptor. Unlike a mapping, that cannot fault and fills no holes.
#[derive(Debug)]
pub struct StatsReader(File);

impl StatsReader {
    /// Makes an empty page whose size nobody can change, with or without the `annex`. Under a low
    /// limit on the size of files it is cut short, and shows only what fits.
    pub fn create(annex: bool) -> io::Result<Self> {
        let len = if annex { ANNEXED_LEN } else { PAGE_LEN };
        sys::sealed_memory(c"rxe-statistics", len as u64).map(Self)
    }

    /// The counters, in the order of `Counter::ALL`, or none if they cannot be true. Garbage would
    /// otherwise spoil the device's totals for good.
    pub fn counters(&self) -> Vec<u64> {
        // That many bytes take ten years at 100 Gb/s.
        const IMPOSSIBLE: u64 = 1 << 62;
        let later = PAGE_LEN + offset_of!(Annex, counters);
        let mut values = self.words(0, FIRST_COUNTERS);
        values.extend(self.words(later, Counter::ALL.len() - FIRST_COUNTERS));
        if values.iter().all(|&value| value < IMPOSSIBLE) { values } else { Vec::new() }
    }

    /// The records that make sense, each with its QP index.
    pub fn qps(&self) -> Vec<(u16, QpRecord)> {
        let (mut found, mut next) = (Vec::new(), 0);
        while let Some(written) = self.written_records(next) {
            next = written.end;
            let bytes = self.read(offset_of(written.start), written.len() * RECORD_LEN);
            let records = bytes.as_chunks::<4>().0.as_chunks::<RECORD_WORDS>().0;
            found.extend(written.zip(records).filter_map(|(index, words)| {
                Some((index as u16, QpRecord::from_words(words.map(u32::from_ne_bytes))?))
            }));
        }
        found
    }

    /// The paths that make sense, or none if the client never stops writing them.
    pub fn paths(&self) -> Vec<PathRecord> {
        const ATTEMPTS: usize = 4;
        let number = |offset| {
            fence(Ordering::Acquire);
            self.read(PAGE_LEN + offset, 4).try_into().map_or(0, u32::from_ne_bytes)
        };
        let attempt = |_| {
            let edition = number(offset_of!(Annex, edition));
            let count = MAX_SHOWN_PATHS.min(number(offset_of!(Annex, path_count)) as usize);
            let words = self.words(PAGE_LEN + offset_of!(Annex, paths), count * PATH_WORDS);
            (edition % 2 == 0 && edition == number(offset_of!(Annex, edition))).then_some(words)
        };
        let words = (0..ATTEMPTS).find_map(attempt).unwrap_or_default();
        words.as_chunks().0.iter().copied().filter_map(PathRecord::from_words).collect()
    }

    /// The first run of records, from `first` on, that is not all in a hole.
    fn written_records(&self, first: usize) -> Option<Range<usize>> {
        let seek = |from: usize, what| Some(lseek(&self.0, from as _, what).ok()? as usize);
        let start = seek(offset_of(first), Whence::SeekData)?;
        let end = seek(start, Whence::SeekHole)?;
        let start = start.saturating_sub(COUNTERS_LEN) / RECORD_LEN;
        let end = end.saturating_sub(COUNTERS_LEN).div_ceil(RECORD_LEN).min(RECORDS);
        Some(start..end).filter(|run| !run.is_empty())
    }

    fn words(&self, offset: usize, count: usize) -> Vec<u64> {
        self.read(offset, count * 8).as_chunks().0.iter().map(|&w| u64::from_ne_bytes(w)).collect()
    }

    fn read(&self, offset: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.0.read_exact_at(&mut bytes, offset as u64).map_or(Vec::new(), |()| bytes)
    }
}

fn offset_of(record: usize) -> usize {
    COUNTERS_LEN + record * RECORD_LEN
}

impl AsFd for StatsReader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
