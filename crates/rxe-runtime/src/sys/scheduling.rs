//! Dealings with the scheduler.

use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeSpec;

/// Asks the scheduler to run this thread as soon as it wakes, even beside one that spins. It gets
/// no more CPU time for that, so no privilege is needed; kernels before 6.12 ignore it.
pub(crate) fn prefer_short_slices() {
    // SAFETY: `sched_attr` is plain data, for which zeros are valid.
    let mut attributes: libc::sched_attr = unsafe { std::mem::zeroed() };
    let (pointer, size) = (ptr::from_mut(&mut attributes), size_of::<libc::sched_attr>());
    // SAFETY: both calls get a live structure of the size that they are told.
    unsafe {
        if libc::syscall(libc::SYS_sched_getattr, 0, pointer, size, 0) == 0 {
            (*pointer).sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, pointer, 0);
        }
    }
    // The default slack would double the time for which an ACK is held.
    _ = nix::sys::prctl::set_timerslack(5_000);
}

/// Yields, and says whether another thread ran.
pub(crate) fn yield_to_another() -> bool {
    let switches =
        || getrusage(UsageWho::RUSAGE_THREAD).map(|usage| usage.involuntary_context_switches());
    let before = switches();
    std::thread::yield_now();
    switches() != before
}

/// Ends short sleeps early. Unlike a condition variable it has no lock, so whoever rings it never
/// waits, and with nobody asleep only reads.
///
/// The word counts rings in twos, and is odd while a thread may be asleep.
pub(crate) struct Alarm(AtomicU32);

impl Alarm {
    pub(crate) const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// Sleeps for `time` or until a ring, unless by now there is no `need`.
    pub(crate) fn sleep(&self, time: Duration, need: impl FnOnce() -> bool) {
        let word = self.0.fetch_or(1, SeqCst) | 1;
        fence(SeqCst);
        if need() {
            self.futex(libc::FUTEX_WAIT, word, Some(TimeSpec::from(time).as_ref()));
        }
    }

    /// Wakes every sleeper.
    #[inline]
    pub(crate) fn ring(&self) {
        let next = |word: u32| (word & 1 == 1).then(|| word.wrapping_add(1));
        if self.0.fetch_update(SeqCst, Relaxed, next).is_ok() {
            self.futex(libc::FUTEX_WAKE, i32::MAX as u32, None);
        }
    }

    fn futex(&self, operation: libc::c_int, value: u32, timeout: Option<&libc::timespec>) {
        let (operation, timeout) =
            (operation | libc::FUTEX_PRIVATE_FLAG, timeout.map_or(ptr::null(), ptr::from_ref));
        // SAFETY: the word and the timeout outlive the call, which only reads them.
        unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), operation, value, timeout) };
    }
}
