//! Keeps a signal from slipping by while a wait is running the protocol.
//!
//! A handler that ran then would interrupt no system call, and a program that counts on `EINTR`
//! would sleep on.

use std::cell::Cell;
use std::time::Duration;
use std::{mem, ptr};

use libc::sigset_t;
use rxe_core::Time;
use rxe_runtime::now;

/// What a thread brings on itself. Blocked, any of these would kill it.
const FAULTS: [i32; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];

/// Reading every signal's action takes some 60 system calls.
const SURVEY_LIFE: Duration = Duration::from_millis(100);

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

    /// Lets the handlers run.
    pub fn release(&self) {
        // SAFETY: the pointer is to a live set.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.mask, ptr::null_mut()) };
    }
}

/// What the program's signal handlers do to a blocked `read`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handlers {
    /// It goes on after any of them, or there are none.
    Restart,
    /// It fails after any of them.
    Interrupt,
    Mixed,
}

impl Handlers {
    pub fn now() -> Self {
        let restarts = |signal| {
            // SAFETY: an action is plain data, and the call gets a pointer to a live one.
            let action = unsafe {
                let mut action: libc::sigaction = mem::zeroed();
                libc::sigaction(signal, ptr::null(), &raw mut action);
                action
            };
            let handled = ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction);
            handled.then_some(action.sa_flags & libc::SA_RESTART != 0)
        };
        let signals = (1..=libc::SIGRTMAX()).filter(|signal| !FAULTS.contains(signal));
        let kinds = signals.filter_map(restarts).map(|restarts| match restarts {
            true => Self::Restart,
            false => Self::Interrupt,
        });
        kinds.reduce(|a, b| if a == b { a } else { Self::Mixed }).unwrap_or(Self::Restart)
    }

    /// As they were a moment ago.
    pub fn of_late() -> Self {
        thread_local! {
            static SURVEY: Cell<(Time, Handlers)> = const { Cell::new((Time(0), Handlers::Mixed)) };
        }
        let now = now();
        if now >= SURVEY.get().0 {
            SURVEY.set((now + SURVEY_LIFE, Self::now()));
        }
        SURVEY.get().1
    }
}
