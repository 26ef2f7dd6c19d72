//! Threads that take none of the program's signals, and do not keep it alive.
//!
//! They are not the standard library's. One of those takes the loader's lock as it starts, so a
//! plug-in that used verbs in its constructor would wait for it for ever.

use std::ffi::{CString, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::{io, mem, ptr};

use nix::sys::signal::{SigSet, SigmaskHow};

use crate::room::can_map;
use crate::sanitizers::Unobserved;
use crate::signals::{Calm, FAULTS};

/// The address space of a thread's stack.
const STACK_BYTES: usize = 2 << 20;
/// What the C library allocates for it besides, or else aborts.
const SET_UP_BYTES: usize = 256 << 10;

/// The C library's count of threads, which ends the process as it reaches 0. Since glibc 2.34 it is
/// exported, for debuggers.
fn census() -> Option<&'static AtomicU32> {
    // SAFETY: the symbol is an `unsigned int` that the C library changes atomically.
    unsafe { crate::find(c"__nptl_nthreads").cast::<AtomicU32>().as_ref() }
}

/// Counts a thread in again, just before the C library counts it out.
struct Uncounted(Option<&'static AtomicU32>);

impl Drop for Uncounted {
    fn drop(&mut self) {
        // At 0 the process is already exiting, and must not begin that a second time.
        self.0.inspect(|count| _ = count.fetch_update(SeqCst, SeqCst, |n| Some(n.max(1) + 1)));
    }
}

/// One of the engine's threads. Dropping this leaves it running.
#[derive(Debug)]
pub struct Thread(libc::pthread_t);

impl Thread {
    /// Waits for its end, unless it is the calling thread.
    pub fn join(self) {
        // SAFETY: the thread has been neither joined nor detached.
        if unsafe {
            self.0 != libc::pthread_self() && libc::pthread_join(self.0, ptr::null_mut()) == 0
        } {
            mem::forget(self);
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: the thread has been neither joined nor detached.
        unsafe { libc::pthread_detach(self.0) };
    }
}

struct Start {
    name: CString,
    census: Option<&'static AtomicU32>,
    body: Box<dyn FnOnce() + Send>,
}

extern "C" fn run(start: *mut c_void) -> *mut c_void {
    let _for_life = (Unobserved::begin(), Calm::begin());
    // SAFETY: the box was made for this thread.
    let Start { name, census, body } = *unsafe { Box::from_raw(start.cast::<Start>()) };
    let _uncounted = Uncounted(census);
    _ = nix::sys::prctl::set_name(&name);
    _ = catch_unwind(AssertUnwindSafe(body));
    ptr::null_mut()
}

/// Starts a thread. Only its own faults can interrupt it, and the process ends with the last of the
/// program's threads whether this one runs or not.
pub fn spawn_thread(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<Thread> {
    if !can_map(STACK_BYTES + SET_UP_BYTES) {
        return Err(io::Error::from_raw_os_error(libc::ENOMEM));
    }
    let (name, census, mut blocked) = (CString::new(name)?, census(), SigSet::all());
    FAULTS.into_iter().for_each(|fault| blocked.remove(fault));
    let previous = blocked.thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let start = Box::into_raw(Box::new(Start { name, census, body: Box::new(body) }));
    // SAFETY: the attributes are initialised before use, and the box goes to the thread or is freed.
    let thread = unsafe {
        let (mut thread, mut attributes) = mem::zeroed();
        libc::pthread_attr_init(&raw mut attributes);
        libc::pthread_attr_setstacksize(&raw mut attributes, STACK_BYTES);
        let mut create = |how| libc::pthread_create(&raw mut thread, how, run, start.cast());
        let error = match create(&raw const attributes) {
            // The program's thread-local storage does not fit in that stack.
            libc::EINVAL => create(ptr::null()),
            error => error,
        };
        libc::pthread_attr_destroy(&raw mut attributes);
        if error == 0 {
            census.inspect(|count| _ = count.fetch_sub(1, SeqCst));
            Ok(Thread(thread))
        } else {
            drop(Box::from_raw(start));
            Err(io::Error::from_raw_os_error(error))
        }
    };
    _ = previous.thread_set_mask();
    thread
}
