//! System calls that have no safe wrapper, or none that knows the real-time signals.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::ptr;

use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::Pid;
use nix::{NixPath, libc};

/// Undoes an inherited `SIG_IGN` for `SIGCHLD`, under which children would vanish unreported.
pub fn collect_children() {
    // SAFETY: no handler is installed.
    _ = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) };
}

/// Makes a command start with these signals blocked, and no others.
pub fn with_mask(command: &mut Command, mask: SigSet) -> &mut Command {
    // SAFETY: setting the mask is async-signal-safe.
    unsafe { command.pre_exec(move || Ok(mask.thread_set_mask()?)) }
}

/// Has a command killed if this thread is, as it would be had this process become it.
pub fn tie(command: &mut Command) -> &mut Command {
    // SAFETY: the call is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) }
}

/// A child that has ended, if there is one, and its status as a shell gives it.
pub fn reap() -> Option<(Pid, u8)> {
    let mut status = 0;
    // SAFETY: the kernel writes one integer.
    let child = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) };
    let code = match libc::WIFSIGNALED(status) {
        true => 128 + libc::WTERMSIG(status),
        false => libc::WEXITSTATUS(status),
    };
    (child > 0).then_some((Pid::from_raw(child), code as u8))
}

/// Sends a signal by its number.
pub fn send(process: Pid, signal: c_int) {
    // SAFETY: the call takes no pointers.
    unsafe { libc::kill(process.as_raw(), signal) };
}

/// Whether `setcap` has given a file capabilities.
pub fn has_capabilities(file: &Path) -> bool {
    let name = c"security.capability";
    // SAFETY: both names are C strings, and with a size of 0 nothing is written.
    file.with_nix_path(|path| unsafe {
        libc::getxattr(path.as_ptr(), name.as_ptr(), ptr::null_mut(), 0)
    })
    .is_ok_and(|len| len > 0)
}
