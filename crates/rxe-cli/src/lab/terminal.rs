//! Lends the terminal to the lab's shell.
//!
//! As it exits, a shell gives the terminal back to the process group that it began in. That must be
//! one with an ID in the lab.

use std::io;

use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, getpgrp, setpgid, tcgetpgrp, tcsetpgrp};

/// Whether standard input is a terminal that has this process in its foreground.
pub fn is_ours() -> bool {
    tcgetpgrp(io::stdin()) == Ok(getpgrp())
}

/// Starts a process group, and gives it the terminal.
pub fn take_for_new_group() -> io::Result<()> {
    setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
    take()
}

/// Gives the terminal to this process's group.
pub fn take() -> io::Result<()> {
    SigSet::from(Signal::SIGTTOU).thread_block()?;
    Ok(tcsetpgrp(io::stdin(), getpgrp())?)
}
