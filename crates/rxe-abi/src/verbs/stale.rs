//! Withholds the completions that a queue pair left behind when it was reset.
//!
//! Adapters' libraries remove those from the queue, and programs that recycle queue pairs count on
//! it. Nothing can be taken from the middle of a lock-free queue, so they are skipped as they come.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rxe_core::completion::Completion;
use rxe_core::{Qpn, Time};

use super::critical::Critical;
use crate::error::Result;

#[derive(Default)]
pub struct Stale {
    /// When each queue pair was reset, until the queue has next been found empty.
    resets: Critical<BTreeMap<Qpn, Time>>,
    any: AtomicBool,
}

impl Stale {
    pub fn note_reset(&self, qpn: Qpn) {
        let mut resets = self.resets.lock();
        resets.insert(qpn, rxe_runtime::now());
        self.any.store(true, Relaxed);
    }

    /// Polls as the runtime does, without the stale completions.
    #[inline]
    pub fn poll(
        &self,
        cq: &rxe_runtime::Cq,
        max: usize,
        take: impl FnMut(Completion),
    ) -> Result<usize> {
        if self.any.load(Relaxed) { self.sift(cq, max, take) } else { Ok(cq.poll(max, take)?) }
    }

    #[cold]
    fn sift(
        &self,
        cq: &rxe_runtime::Cq,
        max: usize,
        mut take: impl FnMut(Completion),
    ) -> Result<usize> {
        cq.context().check_process()?;
        let mut resets = self.resets.lock();
        let mut count = 0;
        while count < max {
            let polled = cq.poll(1, |completion| {
                if resets.get(&completion.qpn).is_none_or(|&reset| completion.time >= reset) {
                    take(completion);
                    count += 1;
                }
            });
            match polled {
                Ok(1..) => continue,
                Ok(0) => resets.clear(),
                Err(error) if count == 0 => return Err(error.into()),
                Err(_) => {}
            }
            break;
        }
        self.any.store(!resets.is_empty(), Relaxed);
        Ok(count)
    }
}
