//! The stream on which the two ends agree what to do, one line of JSON at a time.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rxe_control::Escaped;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use socket2::{Socket, TcpKeepalive};

use super::report::Report;
use super::{Error, Result};

/// Changes whenever the messages below do.
pub(super) const VERSION: u32 = 1;
/// How long either end waits for the other.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
const MAX_LINE: u64 = 16 << 10;

/// The client's first message.
#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    pub(super) version: u32,
    pub(super) size: usize,
    pub(super) endpoint: String,
}

/// The server's answer: its queue pair and its region.
#[derive(Serialize, Deserialize)]
pub(super) struct Welcome {
    pub(super) endpoint: String,
    pub(super) address: u64,
    pub(super) rkey: u32,
}

/// What the client asks of the server. Each but the last is answered with `()`.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// Fill the region with this seed's pattern.
    Fill(u64),
    /// Check that the region holds this seed's pattern.
    Check(u64),
    /// Check that the region starts with this word.
    CheckWord(u64),
    /// Receive the pieces of the region.
    Receive,
    /// Poll, and echo the messages that have immediate data, until the next order. It is answered
    /// as soon as receives are posted.
    Poll,
    /// Show these results, and end.
    Finish(Report),
}

/// Any message can be replaced by the reason why its sender is giving up.
#[derive(Serialize, Deserialize)]
enum Line<T> {
    Message(T),
    Failed(String),
    WrongData(String),
}

pub(super) struct Link(BufReader<Socket>);

impl Link {
    pub(super) fn new(stream: OwnedFd) -> Result<Self> {
        let socket = Socket::from(stream);
        // A Unix socket has no such delay.
        _ = socket.set_tcp_nodelay(true);
        let limited =
            socket.set_read_timeout(Some(PATIENCE)).and(socket.set_write_timeout(Some(PATIENCE)));
        // A polling server would otherwise wait for ever for a client whose host has vanished.
        _ = socket.set_tcp_keepalive(
            &TcpKeepalive::new().with_time(PATIENCE).with_interval(PATIENCE / 10),
        );
        limited.map(|()| Self(BufReader::new(socket))).map_err(Error::io("set up the connection"))
    }

    pub(super) fn connect(host: &str, port: u16) -> Result<Self> {
        let (name, shown) = (host.trim_start_matches('[').trim_end_matches(']'), Escaped(host));
        let addresses =
            (name, port).to_socket_addrs().map_err(Error::io(format!("find {shown}")))?;
        let mut failure = io::Error::from(ErrorKind::AddrNotAvailable);
        for address in addresses {
            match TcpStream::connect_timeout(&address, Duration::from_secs(10)) {
                Ok(stream) => return Self::new(stream.into()),
                Err(error) => failure = error,
            }
        }
        Err(Error::Peer(format!(
            "cannot reach {shown} on TCP port {port}: {failure}; is `rxe perf --listen` running there?"
        )))
    }

    /// This end's address, unless both ends are on one machine by a Unix socket.
    pub(super) fn local_address(&self) -> Option<IpAddr> {
        Some(self.0.get_ref().local_addr().ok()?.as_socket()?.ip().to_canonical())
    }

    pub(super) fn send(&mut self, message: impl Serialize) -> Result<()> {
        self.write(&Line::Message(message))
    }

    pub(super) fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = Vec::new();
        match self.0.by_ref().take(MAX_LINE).read_until(b'\n', &mut line) {
            Ok(1..) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(silence()),
            _ => return Err(gone()),
        }
        match serde_json::from_slice(&line) {
            Ok(Line::Message(message)) => Ok(message),
            Ok(Line::Failed(why)) => {
                Err(Error::Peer(format!("the other end failed: {}", Escaped(&why))))
            }
            Ok(Line::WrongData(why)) => {
                Err(Error::WrongData(format!("at the other end, {}", Escaped(&why))))
            }
            Err(_) => Err(Error::Peer("the other end is not `rxe perf` of this version".into())),
        }
    }

    /// Whether [`receive`](Self::receive) has something to say.
    pub(super) fn is_readable(&self) -> bool {
        let mut socket = [PollFd::new(self.0.get_ref().as_fd(), PollFlags::POLLIN)];
        !self.0.buffer().is_empty() || poll(&mut socket, PollTimeout::ZERO) == Ok(1)
    }

    /// Tells the other end why this one is giving up, if it still listens.
    pub(super) fn give_up(&mut self, error: &Error) {
        let line =
            if matches!(error, Error::WrongData(_)) { Line::WrongData } else { Line::<()>::Failed };
        _ = self.write(&line(error.to_string()));
    }

    fn write(&mut self, line: &impl Serialize) -> Result<()> {
        let text =
            serde_json::to_string(line).map_err(|error| Error::io("encode")(error.into()))?;
        self.0.get_mut().write_all((text + "\n").as_bytes()).map_err(|_| gone())
    }
}

fn gone() -> Error {
    Error::Peer("the other end has gone".into())
}

pub(super) fn silence() -> Error {
    Error::Peer(format!("the other end has been silent for {} s", PATIENCE.as_secs()))
}
