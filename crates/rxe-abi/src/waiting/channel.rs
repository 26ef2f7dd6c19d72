//! `ibv_get_cq_event`, for a thread that has armed a completion queue.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;
use std::time::Duration;

use rxe_runtime::{CompletionChannel, MAX_SOCKETS, Wait};

use super::attend::{attend, input, sleep};
use super::signals::Handlers;
use crate::call;

unsafe extern "C-unwind" {
    fn pthread_testcancel();
}

thread_local! {
    /// The channel that this thread waits on. A thread that is blocked in `read` outlasts its
    /// channel, and programs do end that way. Here it is let go even after a cancellation.
    static AWAITED: RefCell<Option<CompletionChannel>> = const { RefCell::new(None) };
    static HAS_AWAITED: Cell<bool> = const { Cell::new(false) };
}

/// Comes before the `read` of a channel's descriptor, and does that read's waiting for as long as
/// this thread has shards to drive. It returns `false`, with `errno` set, if the read would have
/// failed. Like that, it may unwind.
pub fn for_news(channel: &CompletionChannel) -> bool {
    if channel.has_news() || !Wait::is_due() {
        return true;
    }
    let descriptor = channel.as_fd().as_raw_fd();
    // SAFETY: nothing on the way has a destructor, and `fcntl` only reads the descriptor's flags.
    let flags = unsafe {
        pthread_testcancel();
        libc::fcntl(descriptor, libc::F_GETFL)
    };
    if flags & libc::O_NONBLOCK != 0 {
        call::set_errno(libc::EAGAIN);
        return false;
    }
    // A sleep on several descriptors is never restarted, and does not say which signal ended it.
    let keep = |awaited: &mut Option<_>| Some(awaited.replace(channel.clone()).is_some());
    if Handlers::of_late() == Handlers::Mixed || call::quietly(|| awaited(keep)).is_none() {
        return true;
    }

    let mut watched = [input(-1); MAX_SOCKETS + 1];
    watched[MAX_SOCKETS] = input(descriptor);
    let attempt =
        || c_int::from(awaited(|awaited| Some(awaited.as_ref()?.has_news())) == Some(true));
    // The read does the rest of the waiting. This only lets in the signals that were held.
    // SAFETY: there are no descriptors, and the mask is null or live.
    let finish = |_, mask| unsafe { sleep(ptr::null_mut(), 0, Some(Duration::ZERO), mask) };
    let interrupted = attend(&mut watched, -1, ptr::null(), attempt, finish) < 0
        && Handlers::now() != Handlers::Restart;
    call::quietly(|| {
        awaited(|awaited| awaited.take_if(|channel| !channel.is_abandoned()).map(drop))
    });
    if interrupted {
        call::set_errno(libc::EINTR);
    }
    !interrupted
}

fn awaited<T>(act: impl FnOnce(&mut Option<CompletionChannel>) -> Option<T>) -> Option<T> {
    rxe_guest::has_room_for_local(&HAS_AWAITED).then_some(())?;
    AWAITED.try_with(|awaited| act(&mut *awaited.try_borrow_mut().ok()?)).ok()?
}
