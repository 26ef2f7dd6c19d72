//! One client's connection, from the handshake until everything that it held is reclaimed.

use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net;
use std::rc::Rc;
use std::{future, process};

use bytes::{Buf, BytesMut};
use nix::sys::socket::{self, MsgFlags};
use tokio::io::unix::{AsyncFd, AsyncFdReadyGuard};
use tokio::net::UnixStream;

use super::admission::Claim;
use super::clients::ClientId;
use super::run::{BACK_OFF, Shared};
use crate::protocol::{self, Admission, MAX_CALL_LEN};
use crate::{DaemonInfo, Error, Escaped, Mode, Refusal, sys};

struct Connection {
    shared: Rc<Shared>,
    id: ClientId,
    /// Watched for reading only: otherwise the plane would wake each time the client reads.
    stream: AsyncFd<OwnedFd>,
    input: BytesMut,
    greeted: bool,
}

/// Becomes ready when the client's process has exited, whoever may have inherited its socket.
struct Exit(Option<AsyncFd<OwnedFd>>);

/// Serves a client until it goes.
pub(super) async fn serve(shared: Rc<Shared>, stream: UnixStream, claim: Claim) {
    let mode = shared.plane().mode;
    let admitted = shared.plane().admit(stream.as_fd(), claim);
    let (exit, peer) = match admitted.and_then(|p| Ok((Exit::watch(&stream, p.pid, mode)?, p))) {
        Ok(admitted) => admitted,
        Err(refusal) => return refuse(&shared, &stream, refusal),
    };
    let Ok(stream) = stream.into_std().and_then(|stream| sys::watch(stream.into())) else { return };
    let (pid, name) = (peer.pid, peer.name.clone());
    tracing::debug!(pid, uid = peer.uid, name = %Escaped(&name), "client connected");
    let _busy = shared.busy();
    let id = shared.plane().clients.insert(peer);
    let daemon = DaemonInfo { mode, pid: process::id(), version: env!("CARGO_PKG_VERSION").into() };
    shared.plane().clients[id].outbox.push(opening(&Ok(daemon)).into(), Vec::new());

    let input = BytesMut::new();
    let mut connection = Connection { shared: shared.clone(), id, stream, input, greeted: false };
    match connection.run(&exit).await {
        Err(why) if shared.plane().log.allow() => {
            tracing::warn!(pid, name = %Escaped(&name), "disconnected a client that {why}");
        }
        _ => tracing::debug!(pid, name = %Escaped(&name), "client left"),
    }
    drop(connection);
    let keep_alive = shared.plane().clients[id].keep_alive;
    shared.plane().client_gone(id);
    shared.changed();
    if keep_alive && exit.0.is_some() {
        exit.wait().await;
    }
}

fn opening(admission: &Admission) -> Vec<u8> {
    [&protocol::greeting()[..], &protocol::encode(admission)].concat()
}

pub(super) fn refuse(shared: &Shared, stream: &UnixStream, refusal: Refusal) {
    if shared.plane().log.allow() {
        tracing::warn!("refused a connection: {refusal}");
        shared.changed();
    }
    // A new socket has room for this, and if the client has gone there is nobody to tell.
    let _ = socket::send(stream.as_raw_fd(), &opening(&Err(refusal)), MsgFlags::MSG_NOSIGNAL);
}

impl Connection {
    /// The error says what the client did wrong.
    async fn run(&mut self, exit: &Exit) -> Result<(), &'static str> {
        let wake = self.shared.plane().clients[self.id].outbox.wake.clone();
        loop {
            if !self.flush() {
                return self.finish();
            }
            let (blocked, congested) = {
                let outbox = &self.shared.plane().clients[self.id].outbox;
                if outbox.has_overflowed() {
                    return Err("does not read what it is sent");
                }
                (!outbox.is_empty(), outbox.is_congested())
            };
            let served = !congested && self.serve_next()?;
            let open = tokio::select! {
                biased;
                () = future::ready(()), if served => true,
                () = exit.wait() => false,
                Ok(ready) = self.stream.readable(), if !congested => fill(&mut self.input, ready),
                () = wake.notified() => true,
                () = room_on(&self.stream), if blocked => true,
            };
            if !open {
                return self.finish();
            }
            if served && !self.input.is_empty() {
                // One call a turn, so that a greedy client cannot starve the others.
                tokio::task::yield_now().await;
            }
        }
    }

    /// Serves what the client asked for just before it went.
    fn finish(&mut self) -> Result<(), &'static str> {
        // This bounds what is left to read, even if another process shares the socket.
        let _ = socket::shutdown(self.stream.as_raw_fd(), socket::Shutdown::Both);
        let mut bytes = [0; MAX_CALL_LEN];
        while let Ok(len @ 1..) = nix::unistd::read(&self.stream, &mut bytes) {
            self.input.extend_from_slice(&bytes[..len]);
        }
        // Nobody is left to read a reply, so calls that exist for one are not worth serving.
        while let Some(call) = self.next_call()? {
            if call.tag.is_none() {
                self.shared.plane().serve(self.id, call);
            }
        }
        Ok(())
    }

    fn serve_next(&mut self) -> Result<bool, &'static str> {
        let Some(call) = self.next_call()? else { return Ok(false) };
        self.shared.plane().serve(self.id, call);
        self.shared.changed();
        Ok(true)
    }

    fn next_call(&mut self) -> Result<Option<protocol::Call>, &'static str> {
        let complaint = |error| match error {
            Error::Version { .. } => "speaks another version of the control protocol",
            _ => "sent a malformed message",
        };
        if !self.greeted {
            let Some(&greeting) = self.input.first_chunk() else { return Ok(None) };
            protocol::check_greeting(greeting).map_err(complaint)?;
            self.input.advance(greeting.len());
            self.greeted = true;
        }
        protocol::decode(&mut self.input, MAX_CALL_LEN).map_err(complaint)
    }

    /// Sends what it can. Returns whether the client is still there.
    fn flush(&mut self) -> bool {
        let outbox = &mut self.shared.plane().clients[self.id].outbox;
        let sent = outbox.flush(self.stream.as_fd());
        sent.err().is_none_or(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

/// Reads what has arrived. Returns whether the client is still there.
fn fill(input: &mut BytesMut, mut ready: AsyncFdReadyGuard<'_, OwnedFd>) -> bool {
    let mut bytes = [0; MAX_CALL_LEN];
    let len = match nix::unistd::read(ready.get_inner(), &mut bytes) {
        Ok(len @ 1..) => len,
        Err(nix::Error::EAGAIN) => 0,
        _ => return false,
    };
    input.extend_from_slice(&bytes[..len]);
    if len < bytes.len() {
        ready.clear_ready();
    }
    true
}

/// Waits until a full socket may take more.
async fn room_on(socket: &impl AsFd) {
    let copy = socket.as_fd().try_clone_to_owned().map(net::UnixStream::from);
    match copy.and_then(UnixStream::from_std) {
        Ok(copy) => drop(copy.writable().await),
        Err(_) => tokio::time::sleep(BACK_OFF).await,
    }
}

impl Exit {
    fn watch(stream: &UnixStream, pid: u32, mode: Mode) -> Result<Self, Refusal> {
        if mode == Mode::Embedded {
            return Ok(Self(None));
        }
        match sys::peer_pidfd(stream.as_fd(), pid).and_then(sys::watch) {
            Ok(pidfd) => Ok(Self(Some(pidfd))),
            // An old kernel, a sandbox or a foreign PID namespace: the connection must do.
            Err(e) if matches!(e.raw_os_error(), Some(libc::ENOSYS | libc::EPERM)) || pid == 0 => {
                Ok(Self(None))
            }
            Err(error) => Err(Refusal::system("watch this process")(error)),
        }
    }

    async fn wait(&self) {
        match &self.0 {
            Some(pidfd) => drop(pidfd.readable().await),
            None => future::pending().await,
        }
    }
}
