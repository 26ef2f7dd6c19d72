//! Keeps a signal from slipping by while a wait is running the protocol.
//!
//! A handler that ran then would interrupt no system call, and a program that counts on `EINTR`
//! would sleep on.

use std::{mem, ptr};

use libc::sigset_t;

/// What a thread brings on itself. Blocked, any of these would kill it.
const FAULTS: [i32; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];

/// This thread's signals are blocked until [`release`](Self::release). There is no destructor,
/// because a cancellation may unwind through its holder.
pub struct Held {
    /// The program's own mask.
    pub mask: sigset_t,
}

impl Held {
    pub fn new() -> Self {
        // SAFETY: a set is plain data, and each call gets pointers to live ones.
        unsafe {
            let (mut all, mut mask) = mem::zeroed();
            libc::sigfillset(&raw mut all);
            FAULTS.iter().for_each(|&fault| _ = libc::sigdelset(&raw mut all, fault));
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const all, &raw mut mask);
            Self { mask }
        }
    }

    /// Whether a signal waits that would have made a `read` fail, and not restart.
    pub fn would_interrupt_a_read(&self) -> bool {
        // SAFETY: sets and actions are plain data, and each call gets pointers to live ones.
        unsafe {
            let (mut pending, mut action): (sigset_t, libc::sigaction) = mem::zeroed();
            libc::sigpending(&raw mut pending);
            (1..=libc::SIGRTMAX()).any(|signal| {
                libc::sigismember(&raw const pending, signal) == 1
                    && libc::sigismember(&raw const self.mask, signal) == 0
                    && libc::sigaction(signal, ptr::null(), &raw mut action) == 0
                    && ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
                    && action.sa_flags & libc::SA_RESTART == 0
            })
        }
    }

    /// Lets the handlers run.
    pub fn release(&self) {
        // SAFETY: the pointer is to a live set.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.mask, ptr::null_mut()) };
    }
}
