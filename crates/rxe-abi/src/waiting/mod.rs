//! Has a thread that waits for a completion event run the protocol, with no change to what its
//! call does: the same results, time limits, interruptions and cancellation.

mod event_loop;
mod signals;

use std::mem;
use std::os::fd::{AsFd, AsRawFd};

pub use event_loop::join_event_loops;
use rxe_core::Time;
use rxe_runtime::{CompletionChannel, Wait};

use self::signals::Held;
use crate::call;

unsafe extern "C-unwind" {
    fn pthread_testcancel();
}

/// Comes before the `read` of a channel's descriptor, and does that read's waiting for as long as
/// this thread has shards to drive. It returns `false`, with `errno` set, if the read would have
/// failed. Like that, it may unwind.
pub fn for_news(channel: &CompletionChannel) -> bool {
    if channel.has_news() || !Wait::is_due() {
        return true;
    }
    // SAFETY: nothing on the way has a destructor, and `fcntl` only reads the descriptor's flags.
    let flags = unsafe {
        pthread_testcancel();
        libc::fcntl(channel.as_fd().as_raw_fd(), libc::F_GETFL)
    };
    if flags & libc::O_NONBLOCK != 0 {
        call::set_errno(libc::EAGAIN);
        return false;
    }
    let signals = Held::new();
    let news = call::quietly(|| {
        // A thread that is blocked in `read` outlasts the channel, and programs do end that way.
        let channel = channel.clone();
        let news = channel.await_news(Time::NEVER);
        if channel.is_abandoned() {
            mem::forget(channel);
        }
        Some(news)
    });
    let interrupted = news != Some(true) && signals.would_interrupt_a_read();
    signals.release();
    if interrupted {
        call::set_errno(libc::EINTR);
    }
    !interrupted
}
