//! Holds a signal off while its thread is inside the engine.
//!
//! A handler that destroyed an object there would wait for a lock that its own thread has. Blocking
//! signals would cost each poll two system calls, so one that comes is noted and sent again.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, compiler_fence};

use libc::siginfo_t;
use nix::errno::Errno;

use super::TEARDOWNS;

/// As much of a `siginfo_t` as the kernel keeps.
type Details = [c_int; 12];

/// It is shared only with the thread's own signal handlers.
struct State {
    depth: AtomicU32,
    /// One bit for each signal that waits.
    waiting: AtomicU8,
    details: [Cell<Details>; TEARDOWNS.len()],
}

thread_local! {
    static STATE: State = const {
        let details = [const { Cell::new([0; 12]) }; TEARDOWNS.len()];
        State { depth: AtomicU32::new(0), waiting: AtomicU8::new(0), details }
    };
}

/// This thread is inside the engine until this is dropped. It must not wait long meanwhile.
pub struct Calm(NonNull<State>);

impl Calm {
    /// It makes no system call.
    #[inline]
    pub fn begin() -> Self {
        let calm = Self(STATE.with(|state| NonNull::from(state)));
        let depth = &calm.state().depth;
        depth.store(depth.load(Relaxed) + 1, Relaxed);
        compiler_fence(SeqCst);
        calm
    }

    /// Whether the thread was inside already.
    pub fn is_nested(&self) -> bool {
        self.state().depth.load(Relaxed) > 1
    }

    #[inline]
    fn state(&self) -> &State {
        // SAFETY: this cannot leave its thread, whose state has no destructor.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Calm {
    #[inline]
    fn drop(&mut self) {
        let state = self.state();
        compiler_fence(SeqCst);
        let depth = state.depth.load(Relaxed) - 1;
        state.depth.store(depth, Relaxed);
        compiler_fence(SeqCst);
        if state.waiting.load(Relaxed) != 0 && depth == 0 {
            state.send_again();
        }
    }
}

impl State {
    /// A handler may jump out of this. The other signals then wait for the thread's next call.
    #[cold]
    #[inline(never)]
    fn send_again(&self) {
        let errno = Errno::last_raw();
        for (place, signal) in TEARDOWNS.into_iter().enumerate() {
            let mut info = [0_u64; size_of::<siginfo_t>() / 8];
            let details = self.details[place].get();
            if self.waiting.fetch_and(!(1 << place), SeqCst) & 1 << place == 0 {
                continue;
            }
            // SAFETY: the details fit in `info`, which is as long as the kernel expects.
            unsafe {
                info.as_mut_ptr().cast::<Details>().write(details);
                let (process, thread, signal) =
                    (libc::getpid(), libc::syscall(libc::SYS_gettid), signal as c_int);
                if libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, signal, &info) < 0 {
                    libc::raise(signal);
                }
            }
        }
        Errno::set_raw(errno);
    }
}

/// For the handler of the signal at `place`: says whether it has been put off.
pub(super) fn defer(place: usize, info: &siginfo_t) -> bool {
    STATE.with(|state| {
        let is_inside = state.depth.load(Relaxed) != 0;
        // Like the kernel, keep the first of several.
        if is_inside && state.waiting.fetch_or(1 << place, SeqCst) & 1 << place == 0 {
            // SAFETY: the details are the first bytes of the structure.
            state.details[place].set(unsafe { ptr::from_ref(info).cast::<Details>().read() });
        }
        is_inside
    })
}
