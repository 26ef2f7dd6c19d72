//! How `rxe fail` reaches a running process.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{geteuid, getuid};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Directory;

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_MESSAGE: u64 = 4096;

/// Something for a process to do at once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Fail the queue pair with this number.
    FailQp(u32),
    /// Take its ports up or down.
    Port {
        /// Which.
        up: bool,
    },
    /// Damage its packets as this text says.
    Faults(String),
}

/// Whether the process had anything that the order applies to, or why it refused.
type Answer = Result<bool, String>;

/// The socket on which this process takes orders.
pub struct Orders(UnixListener);

impl Directory {
    /// A socket's address is short, and is shown to all users. So it is given by way of a descriptor.
    fn with_socket<R>(&self, pid: u32, with: impl FnOnce(&str) -> io::Result<R>) -> io::Result<R> {
        let directory = File::options().read(true).custom_flags(libc::O_PATH).open(&self.0)?;
        with(&format!("/proc/thread-self/fd/{}/orders-{pid}", directory.as_raw_fd()))
    }

    /// Begins to listen.
    pub fn listen(&self) -> io::Result<Orders> {
        self.with_socket(std::process::id(), |path| {
            // It may be left from before an `exec`.
            _ = fs::remove_file(path);
            let listener = rxe_guest::lift(UnixListener::bind(path)?.into())?;
            fs::set_permissions(path, Permissions::from_mode(0o666))?;
            Ok(Orders(listener.into()))
        })
    }

    /// Has a process carry out an order. Says whether it had anything that the order applies to.
    pub fn give(&self, pid: u32, order: &Order) -> io::Result<bool> {
        let stream = self.with_socket(pid, |path| UnixStream::connect(path))?;
        send(&stream, order)?;
        receive::<Answer>(&stream)?.map_err(io::Error::other)
    }
}

impl Orders {
    /// Carries out the orders of the process's owner and of root, until the socket is closed.
    pub fn serve(self, obey: impl Fn(Order) -> Answer) {
        for stream in self.0.incoming() {
            match stream {
                Ok(stream) => _ = answer(&stream, &obey),
                Err(error)
                    if matches!(error.raw_os_error(), Some(libc::EBADF | libc::ENOTSOCK)) =>
                {
                    // The program has closed it, and the number may be in use again.
                    return std::mem::forget(self);
                }
                Err(_) => std::thread::sleep(Duration::from_millis(100)),
            }
        }
    }
}

fn answer(stream: &UnixStream, obey: impl Fn(Order) -> Answer) -> io::Result<()> {
    let (user, order) = (getsockopt(stream, PeerCredentials)?.uid(), receive(stream)?);
    match [0, getuid().as_raw(), geteuid().as_raw()].contains(&user) {
        true => send(stream, &obey(order)),
        false => send(stream, &Answer::Err("it belongs to another user".into())),
    }
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&postcard::to_stdvec(message).map_err(io::Error::other)?)?;
    stream.shutdown(Shutdown::Write)
}

fn receive<T: DeserializeOwned>(stream: &UnixStream) -> io::Result<T> {
    let mut bytes = Vec::new();
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.take(MAX_MESSAGE).read_to_end(&mut bytes).map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock => io::Error::other("it does not answer: is it stopped?"),
        _ => error,
    })?;
    postcard::from_bytes(&bytes).map_err(|_| io::Error::other("it has closed the connection"))
}
