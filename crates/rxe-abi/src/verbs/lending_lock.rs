//! A lock whose waiters lend their priority to its holder: Linux's priority-inheriting futex.
//!
//! It is not a `PTHREAD_PRIO_INHERIT` mutex, because only the thread that took one of those can
//! release it, and a goroutine or a task may change threads between two calls.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, fence};
use std::time::{Duration, SystemTime};
use std::{hint, io, ptr, thread};

/// A holder on another CPU usually leaves sooner than a system call would return.
const SPINS: u32 = 100;
/// The kernel does not hear of a release by another thread, so a waiter looks again this often.
const LOOK_AGAIN: Duration = Duration::from_millis(10);
/// How long to sleep where the kernel will not wait for us.
const NAP: Duration = Duration::from_micros(50);

thread_local! {
    static THREAD_ID: Cell<u32> = const { Cell::new(0) };
}

/// The holder's thread id or 0, to which the kernel adds `FUTEX_WAITERS`.
pub struct LendingLock(AtomicU32);

impl Default for LendingLock {
    fn default() -> Self {
        static HOOKED: AtomicBool = AtomicBool::new(false);
        extern "C" fn in_child() {
            THREAD_ID.set(0);
        }
        // Not `Once`: a child forked in the middle of one waits for ever. A second hook is harmless.
        if !HOOKED.load(Acquire) {
            // SAFETY: the hook only stores to a thread-local integer.
            HOOKED.store(unsafe { libc::pthread_atfork(None, None, Some(in_child)) } == 0, Release);
        }
        Self(AtomicU32::new(0))
    }
}

impl LendingLock {
    #[inline]
    pub fn acquire(&self) {
        if !self.try_acquire() {
            self.wait();
        }
    }

    #[inline]
    pub fn release(&self) {
        let holder = self.0.load(Relaxed) & !libc::FUTEX_WAITERS;
        if self.0.compare_exchange(holder, 0, Release, Relaxed).is_err() {
            self.hand_over();
        }
    }

    #[inline]
    fn try_acquire(&self) -> bool {
        self.0.compare_exchange(0, thread_id(), Acquire, Relaxed).is_ok()
    }

    #[cold]
    fn wait(&self) {
        for _ in 0..SPINS {
            if self.0.load(Relaxed) == 0 && self.try_acquire() {
                return;
            }
            hint::spin_loop();
        }
        while !self.try_acquire() {
            let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + LOOK_AGAIN;
            let deadline =
                libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos() as _ };
            match self.futex(libc::FUTEX_LOCK_PI, &raw const deadline) {
                Ok(()) => return fence(Acquire),
                Err(error) if error.kind() == io::ErrorKind::TimedOut => {}
                Err(_) => thread::sleep(NAP),
            }
        }
    }

    #[cold]
    fn hand_over(&self) {
        fence(Release);
        if self.futex(libc::FUTEX_UNLOCK_PI, ptr::null()).is_err() {
            self.0.store(0, Release);
        }
    }

    fn futex(&self, operation: c_int, deadline: *const libc::timespec) -> io::Result<()> {
        let operation = operation | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the kernel changes the word only atomically, and the deadline is valid or null.
        match unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), operation, 0, deadline) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

#[inline]
fn thread_id() -> u32 {
    THREAD_ID.with(|id| {
        if id.get() == 0 {
            // SAFETY: the call has no arguments, and cannot fail. glibc 2.28 has no wrapper for it.
            id.set(unsafe { libc::syscall(libc::SYS_gettid) } as u32);
        }
        id.get()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiter_gets_in_whichever_thread_releases() {
        for by_holder in [true, false] {
            let lock = LendingLock::default();
            lock.acquire();
            thread::scope(|scope| {
                let waiter = scope.spawn(|| {
                    lock.acquire();
                    lock.release();
                });
                while lock.0.load(Relaxed) & libc::FUTEX_WAITERS == 0 {
                    thread::yield_now();
                }
                assert!(!waiter.is_finished());
                match by_holder {
                    true => lock.release(),
                    false => scope.spawn(|| lock.release()).join().unwrap(),
                }
            });
            assert_eq!(lock.0.load(Relaxed), 0);
        }
    }
}
