//! Writing to the program's standard error, at no risk to the program.

use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::stat::fstat;
use nix::sys::time::TimeSpec;
use nix::unistd::write;

/// The value of [`KNOWN`] in a Rust program, whose runtime sees to it that descriptor 2 is open.
const ANY: u64 = 0;
const NONE: u64 = 1;

/// Which file standard error is.
static KNOWN: AtomicU64 = AtomicU64::new(ANY);

/// A number that stands for the file, and the file's type.
#[inline(never)]
fn identify(descriptor: BorrowedFd<'_>) -> Option<(u64, libc::mode_t)> {
    let file = fstat(descriptor).ok()?;
    #[allow(clippy::useless_conversion, reason = "the types differ between processors")]
    let number = u64::from(file.st_ino) ^ u64::from(file.st_dev).rotate_left(40);
    Some((number | 1 << 63, file.st_mode & libc::S_IFMT))
}

/// Takes what is now at descriptor 2 for standard error. If the program closes that, whatever it
/// opens next gets the number, and must not get our lines.
pub fn note() {
    KNOWN.store(identify(io::stderr().as_fd()).map_or(NONE, |(number, _)| number), Relaxed);
}

/// Writes a line, unless that would block or descriptor 2 is not standard error. It raises no signal.
pub fn say(line: &str) {
    // SAFETY: it is only passed to system calls, which refuse it if it is closed.
    let stderr = unsafe { BorrowedFd::borrow_raw(libc::STDERR_FILENO) };
    let is_known = |&(number, _): &(u64, _)| [ANY, number].contains(&KNOWN.load(Relaxed));
    if let Some((_, kind)) = identify(stderr).filter(is_known) {
        without_signals(|| write_now(stderr, kind, line.as_bytes()));
    }
}

/// The descriptor's mode is shared with other processes, so it cannot be made non-blocking.
fn write_now(to: BorrowedFd<'_>, kind: libc::mode_t, bytes: &[u8]) -> nix::Result<usize> {
    match kind {
        libc::S_IFREG => return write(to, bytes),
        libc::S_IFSOCK => {
            let flags = nix::sys::socket::MsgFlags::MSG_DONTWAIT;
            return nix::sys::socket::send(libc::STDERR_FILENO, bytes, flags);
        }
        _ => {}
    }
    match reopen() {
        Ok(own) => write(own, bytes),
        // It is another user's. Only another writer can take the room that a poll has found.
        Err(_) => match poll(&mut [PollFd::new(to, PollFlags::POLLOUT)], PollTimeout::ZERO)? {
            0 => Err(Errno::EAGAIN),
            _ => write(to, &bytes[..bytes.len().min(libc::PIPE_BUF)]),
        },
    }
}

/// By a direct call, which no library stands in for.
fn reopen() -> nix::Result<OwnedFd> {
    let flags = libc::O_WRONLY | libc::O_NONBLOCK | libc::O_NOCTTY | libc::O_CLOEXEC;
    let path = c"/proc/thread-self/fd/2".as_ptr();
    // SAFETY: the path is a C string, and the descriptor is new.
    unsafe {
        Errno::result(libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path, flags))
            .map(|descriptor| OwnedFd::from_raw_fd(descriptor as _))
    }
}

/// Runs a write, and takes back the signal that its failure has raised.
#[inline(never)]
fn without_signals(write: impl FnOnce() -> nix::Result<usize>) {
    let raised = Signal::SIGPIPE | Signal::SIGXFSZ | Signal::SIGTTOU;
    let Ok(previous) = raised.thread_swap_mask(SigmaskHow::SIG_BLOCK) else { return };
    match write() {
        Err(Errno::EPIPE) => take_back(Signal::SIGPIPE),
        Err(Errno::EFBIG) => take_back(Signal::SIGXFSZ),
        _ => {}
    }
    _ = previous.thread_set_mask();
}

#[inline(never)]
fn take_back(signal: Signal) {
    let (signal, at_once) = (SigSet::from(signal), TimeSpec::new(0, 0));
    // SAFETY: the set and the time are live, and no details are asked for.
    unsafe { libc::sigtimedwait(signal.as_ref(), ptr::null_mut(), at_once.as_ref()) };
}
