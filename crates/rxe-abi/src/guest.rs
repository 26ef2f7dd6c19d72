//! What the library does as it is loaded, and what `rxe-preload` then tells it of the process.

use std::ffi::{c_int, c_void};
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use libc::sighandler_t;
use rxe_guest::{WithReserve, sanitizers, signals, stderr};

use crate::call::{get_errno, set_errno};

#[global_allocator]
static ALLOCATOR: WithReserve = WithReserve::new();

/// `rxe-abi-build` asks for this by name, as nothing else refers to it.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".init_array")]
static rxe_on_load: extern "C" fn() = on_load;

/// Whether the preload library reports the program's calls.
static OBSERVING: AtomicBool = AtomicBool::new(false);
/// Whose memory this is. A `vfork` child runs in it too.
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// What `rxe-preload` calls. It declares the same.
#[repr(C)]
struct Observer {
    registrations: &'static AtomicU64,
    unmapped: extern "C" fn(usize, usize, u64),
    acted: extern "C" fn(c_int, &mut sighandler_t, &mut c_int, bool),
    redirected: extern "C" fn(),
}

extern "C" fn on_load() {
    static OBSERVER: Observer =
        Observer { registrations: &rxe_runtime::REGISTRATIONS, unmapped, acted, redirected };
    extern "C" fn note_process() {
        PROCESS.store(std::process::id(), Relaxed);
    }
    keeping_errno(|| {
        note_process();
        stderr::note();
        sanitizers::prepare();
        // SAFETY: the hook only stores a number, and a function of that name has this type.
        let share = unsafe {
            libc::pthread_atfork(None, None, Some(note_process));
            let share = rxe_guest::find(c"rxe_share_process_1");
            mem::transmute::<*mut c_void, Option<extern "C" fn(&'static Observer)>>(share)
        };
        OBSERVING.store(share.inspect(|share| share(&OBSERVER)).is_some(), Relaxed);
    });
}

/// For a process that has begun to use verbs. Others keep their signal handlers to themselves, and
/// so do all where the preload library is not there to hide ours.
pub fn settle_in() {
    if OBSERVING.load(Relaxed) {
        signals::defer_teardowns();
    }
}

fn keeping_errno(body: impl FnOnce()) {
    let errno = get_errno();
    body();
    set_errno(errno);
}

extern "C" fn unmapped(start: usize, end: usize, registrations: u64) {
    keeping_errno(|| rxe_runtime::unmapped(start..end, registrations));
}

extern "C" fn acted(signal: c_int, handler: &mut sighandler_t, flags: &mut c_int, changed: bool) {
    keeping_errno(|| signals::acted(signal, handler, flags, changed));
}

extern "C" fn redirected() {
    if PROCESS.load(Relaxed) == std::process::id() {
        keeping_errno(stderr::note);
    }
}
