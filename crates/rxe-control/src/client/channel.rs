//! Matches replies to the threads that wait for them.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::BytesMut;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::de::DeserializeOwned;
use socket2::Socket;

use super::audience::Audience;
use crate::protocol::{
    self, Call, MAX_CALL_LEN, MAX_MESSAGE_LEN, Message, REVISION_TAG, Reply, Request,
};
use crate::{Error, Notice, Refusal, sys};

/// How long a daemon may take over anything before it counts as unresponsive.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);

type Answer = (Result<Reply, Refusal>, Vec<OwnedFd>);

#[derive(Debug)]
pub(super) struct Channel {
    pub(super) socket: Socket,
    sending: Mutex<()>,
    calls: Mutex<Calls>,
    answered: Condvar,
    revision: Mutex<Option<u32>>,
    pub(super) audience: Audience,
}

#[derive(Debug, Default)]
struct Calls {
    next_tag: u64,
    waiting: HashMap<u64, Option<Answer>>,
    closing: bool,
    ended: bool,
}

impl Channel {
    pub(super) fn new(socket: Socket) -> Self {
        let (sending, calls, answered, revision, audience) = Default::default();
        Self { socket, sending, calls, answered, revision, audience }
    }

    pub(super) fn call(&self, request: Request) -> Result<(Reply, Vec<OwnedFd>), Error> {
        let mut calls = self.calls();
        let tag = calls.next_tag;
        calls.next_tag += 1;
        drop(calls);
        self.call_as(tag, request)
    }

    /// The daemon's revision of the protocol. It is asked only once.
    pub(super) fn revision(&self) -> Result<u32, Error> {
        let mut known = self.revision.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(revision) = *known {
            return Ok(revision);
        }
        Ok(*known.insert(match self.call_as(REVISION_TAG, Request::Devices)?.0 {
            Reply::Revision(revision) => revision,
            _ => 0,
        }))
    }

    fn call_as(&self, tag: u64, request: Request) -> Result<(Reply, Vec<OwnedFd>), Error> {
        self.calls().waiting.insert(tag, None);
        let sent = self.send(Some(tag), request);
        let pending = |c: &mut Calls| sent.is_ok() && !c.ended && c.waiting[&tag].is_none();
        let waited = self.answered.wait_timeout_while(self.calls(), PATIENCE, pending);
        let (mut calls, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let answer = calls.waiting.remove(&tag).flatten();
        sent?;
        match answer {
            Some((reply, descriptors)) => Ok((reply?, descriptors)),
            None if calls.ended => Err(Error::Gone),
            None => Err(Error::Unresponsive),
        }
    }

    pub(super) fn send(&self, tag: Option<u64>, request: Request) -> Result<(), Error> {
        let frame = protocol::encode(&Call { tag, request });
        if frame.len() > MAX_CALL_LEN {
            return Err(Refusal::limit(MAX_CALL_LEN, "bytes in a request").into());
        }
        self.write(&frame)
    }

    /// Sends a short request that wants no reply, if that takes no waiting. Says whether it did.
    pub(super) fn try_tell(&self, request: Request) -> bool {
        let frame = protocol::encode(&Call { tag: None, request });
        // A local socket takes so few bytes whole or not at all.
        let flags = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT;
        self.sending
            .try_lock()
            .is_ok_and(|_turn| self.socket.send_with_flags(&frame, flags).is_ok())
    }

    pub(super) fn write(&self, mut bytes: &[u8]) -> Result<(), Error> {
        let _turn = self.sending.lock().unwrap_or_else(PoisonError::into_inner);
        while !bytes.is_empty() {
            match self.socket.send_with_flags(bytes, libc::MSG_NOSIGNAL) {
                Ok(sent) => bytes = &bytes[sent..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    // Part of a frame may have left, so nothing can follow it.
                    let _ = self.socket.shutdown(Shutdown::Both);
                    return Err(broken(error.kind()));
                }
            }
        }
        Ok(())
    }

    /// Reads exactly enough to fill `bytes`, so that descriptors stay with their own frame.
    pub(super) fn read(&self, mut bytes: &mut [u8]) -> Result<Vec<OwnedFd>, Error> {
        let mut descriptors = Vec::new();
        while !bytes.is_empty() {
            match sys::receive(self.socket.as_fd(), bytes) {
                Ok((0, _)) => return Err(Error::Gone),
                Ok((len, more)) => {
                    bytes = &mut bytes[len..];
                    descriptors.extend(more);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(broken(error.kind())),
            }
        }
        Ok(descriptors)
    }

    pub(super) fn read_frame<T: DeserializeOwned>(&self) -> Result<(T, Vec<OwnedFd>), Error> {
        let mut header = [0; 4];
        let descriptors = self.read(&mut header)?;
        let len = u32::from_le_bytes(header) as usize;
        if len > MAX_MESSAGE_LEN {
            return Err(Error::Protocol);
        }
        let mut frame = BytesMut::zeroed(4 + len);
        frame[..4].copy_from_slice(&header);
        self.read(&mut frame[4..])?;
        Ok((protocol::decode(&mut frame, len)?.ok_or(Error::Protocol)?, descriptors))
    }

    /// Delivers what the daemon sends until the connection ends.
    pub(super) fn deliver(&self, mut on_notice: impl FnMut(Notice)) {
        while let Ok((message, descriptors)) = self.next_message() {
            match message {
                Message::Notice(notice) => on_notice(notice),
                Message::Local(device, slot, news) => {
                    self.audience.deliver((device, slot), news, descriptors);
                }
                Message::Reply(tag, reply) => {
                    if let Some(place) = self.calls().waiting.get_mut(&tag) {
                        *place = Some((reply, descriptors));
                    }
                    self.answered.notify_all();
                }
            }
        }
        let _ = self.socket.shutdown(Shutdown::Both);
        let mut calls = self.calls();
        calls.ended = true;
        let expected = calls.closing;
        drop(calls);
        self.answered.notify_all();
        if !expected {
            on_notice(Notice::DaemonGone);
        }
    }

    /// A thread that sleeps in a read is also woken each time the daemon takes a request. One that
    /// sleeps in `poll` is not.
    fn next_message(&self) -> Result<(Message, Vec<OwnedFd>), Error> {
        _ = poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
        self.read_frame()
    }

    pub(super) fn close(&self) {
        self.calls().closing = true;
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    fn calls(&self) -> MutexGuard<'_, Calls> {
        self.calls.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn broken(kind: ErrorKind) -> Error {
    if kind == ErrorKind::WouldBlock { Error::Unresponsive } else { Error::Gone }
}
