//! How many of a process's threads can run at once.

use std::num::NonZero;
use std::thread;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

/// The CPUs of the main thread, and of every thread that has asked. Programs often pin each worker
/// to one, so no single thread's set tells.
pub(crate) struct Cpus {
    seen: CpuSet,
    /// What the control group's share of CPU time amounts to, where that is the tighter limit.
    quota: usize,
}

impl Default for Cpus {
    fn default() -> Self {
        let usable = thread::available_parallelism().map_or(1, NonZero::get);
        let limited = usable < members(affinity(THIS_THREAD)).count();
        Self { seen: affinity(Pid::this()), quota: if limited { usable } else { usize::MAX } }
    }
}

impl Cpus {
    pub(crate) fn count(&mut self) -> usize {
        let own = affinity(THIS_THREAD);
        if own != self.seen {
            members(own).for_each(|cpu| _ = self.seen.set(cpu));
        }
        members(self.seen).count().min(self.quota)
    }
}

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Empty if it cannot be told.
fn affinity(thread: Pid) -> CpuSet {
    sched_getaffinity(thread).unwrap_or_default()
}

fn members(set: CpuSet) -> impl Iterator<Item = usize> {
    (0..CpuSet::count()).filter(move |&cpu| set.is_set(cpu) == Ok(true))
}
