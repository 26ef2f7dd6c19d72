//! Tells a daemon that is stopped from one that is only slow.

use std::io::ErrorKind;
use std::mem::MaybeUninit;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, process};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use socket2::Socket;

use crate::Error;

/// How often to look at a daemon that says nothing.
const GLANCE: Duration = Duration::from_millis(20);

/// Returns once there is something to read, and leaves `patience` as the socket's limit on reads.
pub(super) fn await_word(socket: &Socket, patience: Duration) -> Result<(), Error> {
    let limit = |time| socket.set_read_timeout(Some(time)).map_err(Error::io("await the daemon"));
    let is_silent = || {
        let peeked = socket.peek(&mut [MaybeUninit::uninit()]);
        peeked.is_err_and(|e| matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted))
    };
    let deadline = Instant::now() + patience;
    limit(GLANCE)?;
    while is_silent() {
        if let Some(pid) = stopped_peer(socket) {
            return Err(Error::Stopped { pid });
        } else if Instant::now() > deadline {
            return Err(Error::Unresponsive);
        }
    }
    limit(patience)
}

/// The daemon's process, if that can be seen from here and a signal has stopped it.
fn stopped_peer(socket: &Socket) -> Option<u32> {
    let pid = getsockopt(socket, PeerCredentials).ok()?.pid() as u32;
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let is_our_namespace =
        fs::read_link("/proc/self").ok()? == Path::new(&process::id().to_string());
    // The socket of a private daemon of the first release names the program that started it.
    let is_daemon = status.starts_with("Name:\trxe");
    (is_our_namespace && is_daemon && status.contains("\nState:\tT")).then_some(pid)
}
