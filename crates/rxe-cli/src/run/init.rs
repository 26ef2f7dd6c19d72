//! Stays as the first process of a PID namespace, in the program's place.
//!
//! That process adopts every orphan, and so the private daemon too. A program that waits for all its
//! children would wait for the daemon for ever.

use std::io;
use std::process::Command;

use nix::libc;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::sys;

/// Runs the program as a child, passes signals on to it and reaps orphans, until it ends. Returns
/// its status as a shell gives it: no signal of its own can end this process.
pub fn supervise(command: &mut Command) -> io::Result<u8> {
    let supervisor = Supervisor::new()?;
    Ok(supervisor.wait(supervisor.spawn(command)?))
}

/// Holds this process's signals, to pass them on to a child.
pub struct Supervisor {
    /// The signals that were blocked before.
    mask: SigSet,
    signals: SignalFd,
}

impl Supervisor {
    pub fn new() -> io::Result<Self> {
        let mask = SigSet::thread_get_mask()?;
        let mut held = SigSet::all();
        // The user's shell must see this process stop when the program does.
        for stop in [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU] {
            held.remove(stop);
        }
        held.thread_block()?;
        let signals = SignalFd::with_flags(&held, SfdFlags::SFD_CLOEXEC)?;
        sys::collect_children();
        Ok(Self { mask, signals })
    }

    pub fn spawn(&self, command: &mut Command) -> io::Result<Pid> {
        Ok(Pid::from_raw(sys::with_mask(command, self.mask).spawn()?.id() as i32))
    }

    pub fn wait(&self, program: Pid) -> u8 {
        loop {
            while let Some((child, status)) = sys::reap() {
                if child == program {
                    return status;
                }
            }
            let Ok(Some(info)) = self.signals.read_signal() else { continue };
            let signal = info.ssi_signo as i32;
            // A terminal sends all but a hang-up to the whole process group, and so to the program too.
            let has_it = info.ssi_code == libc::SI_KERNEL && signal != libc::SIGHUP;
            if signal != libc::SIGCHLD && !has_it {
                sys::send(program, signal);
            }
        }
    }
}
