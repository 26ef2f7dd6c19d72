//! Stands in front of a few of the program's signal handlers.
//!
//! A [fault](faults) in one of the engine's copies becomes that copy's error. A signal that programs
//! tear down on [waits](calm) until its thread has left the engine. Every other delivery goes to
//! the program's handler, with the program's own flags and mask.

mod calm;
mod faults;

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::{mem, ptr};

use libc::{SA_ONSTACK, SA_RESETHAND, SA_SIGINFO, SIG_DFL, SIG_IGN, sighandler_t, siginfo_t};
use nix::errno::Errno;
use nix::sys::signal::Signal;

pub use self::calm::Calm;

pub(crate) const FAULTS: [Signal; 2] = [Signal::SIGSEGV, Signal::SIGBUS];
const TEARDOWNS: [Signal; 7] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGALRM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];

type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

unsafe extern "C" {
    /// `sigaction`, by a name that neither `rxe-preload` nor a sanitizer stands in for.
    fn __sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int;
}

/// What the program has asked for, by signal number.
static WISHES: [Wish; 32] = [const { Wish::new() }; 32];

struct Wish {
    /// Whether we stand in front of this signal's handlers.
    attended: AtomicBool,
    handler: AtomicUsize,
    flags: AtomicI32,
}

impl Wish {
    const fn new() -> Self {
        let attended = AtomicBool::new(false);
        Self { attended, handler: AtomicUsize::new(SIG_DFL), flags: AtomicI32::new(0) }
    }
}

/// From now on, a fault in one of the engine's copies does not reach the program.
pub fn catch_faults() {
    FAULTS.into_iter().for_each(attend);
}

/// From now on, [`Calm`] holds off the signals that programs tear down on.
pub fn defer_teardowns() {
    TEARDOWNS.into_iter().for_each(attend);
}

fn attend(signal: Signal) {
    let attended = &WISHES[signal as usize].attended;
    if !attended.load(Relaxed) && !attended.swap(true, SeqCst) {
        step_in_front(signal as c_int);
    }
}

/// For a call of the program's that has reported a signal's former `handler` and `flags`: shows the
/// program its own in place of ours. If the call has `changed` them, steps in front again.
pub fn acted(signal: c_int, handler: &mut sighandler_t, flags: &mut c_int, changed: bool) {
    let Some(wish) = WISHES.get(signal as usize).filter(|wish| wish.attended.load(SeqCst)) else {
        return;
    };
    if *handler == address(before_handler) {
        *handler = wish.handler.load(SeqCst);
        *flags = *flags & !SA_SIGINFO | wish.flags.load(SeqCst) & SA_SIGINFO;
    } else if *handler == address(before_default) {
        (*handler, *flags) = (SIG_DFL, *flags & !(SA_SIGINFO | SA_ONSTACK));
    }
    if changed {
        step_in_front(signal);
    }
}

fn address(handler: Handler) -> sighandler_t {
    handler as sighandler_t
}

fn exchange(signal: c_int, new: Option<&libc::sigaction>) -> libc::sigaction {
    // SAFETY: an action is plain data, and the call gets pointers to live ones.
    unsafe {
        let mut old = mem::zeroed();
        __sigaction(signal, new.map_or(ptr::null(), ptr::from_ref), &raw mut old);
        old
    }
}

fn step_in_front(signal: c_int) {
    let is_fault = FAULTS.iter().any(|&fault| fault as c_int == signal);
    let is_ours = |handler| [before_handler, before_default].map(address).contains(&handler);
    let mut theirs = exchange(signal, None);
    let mut installed = theirs.sa_sigaction;
    loop {
        let mut ours = theirs;
        match theirs.sa_sigaction {
            // This notes nothing, because a `vfork` child does it in its parent's memory.
            SIG_DFL if is_fault => {
                ours.sa_sigaction = address(before_default);
                ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
            }
            handler if [SIG_DFL, SIG_IGN].contains(&handler) || is_ours(handler) => {
                if handler == installed {
                    return;
                }
            }
            handler => {
                WISHES[signal as usize].flags.store(theirs.sa_flags, SeqCst);
                WISHES[signal as usize].handler.store(handler, SeqCst);
                ours.sa_sigaction = address(before_handler);
                ours.sa_flags |= SA_SIGINFO;
            }
        }
        // Another thread may have changed it meanwhile, and then that change counts.
        theirs = exchange(signal, Some(&ours));
        if theirs.sa_sigaction == mem::replace(&mut installed, ours.sa_sigaction) {
            return;
        }
    }
}

unsafe extern "C" fn before_handler(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let (wish, errno) = (&WISHES[signal as usize], Errno::last_raw());
    // SAFETY: the arguments are a signal handler's.
    let taken = unsafe {
        match TEARDOWNS.iter().position(|&teardown| teardown as c_int == signal) {
            Some(place) => info.as_ref().is_some_and(|info| calm::defer(place, info)),
            None => faults::rescue(info, context),
        }
    };
    if taken && wish.flags.load(SeqCst) & SA_RESETHAND != 0 {
        // The program's handler has yet to have its one turn.
        let mut action = exchange(signal, None);
        action.sa_sigaction = address(before_handler);
        exchange(signal, Some(&action));
    }
    Errno::set_raw(errno);
    if !taken {
        // SAFETY: it is a handler of the program's. One that takes a single argument ignores the
        // others, as it does when the kernel calls it.
        unsafe {
            mem::transmute::<usize, Handler>(wish.handler.load(SeqCst))(signal, info, context)
        }
    }
}

unsafe extern "C" fn before_default(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the arguments are a signal handler's, and an action of zeros is the default one.
    unsafe {
        if !faults::rescue(info, context) {
            exchange(signal, Some(&mem::zeroed()));
            // A fault happens again as this returns, so the core dump shows it as it was.
            if !info.as_ref().is_some_and(faults::is_real) {
                libc::raise(signal);
            }
        }
    }
}
