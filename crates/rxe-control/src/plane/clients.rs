//! The connected clients, and what is waiting to be sent to each.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, IoSlice};
use std::ops::{Index, IndexMut};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use bytes::{Buf, Bytes};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use rxe_net::interface::Readers;
use tokio::sync::Notify;

use super::MAX_BACKLOG;
use super::admission::Peer;
use crate::Notice;
use crate::inventory::InventoryReader;
use crate::protocol::{self, Message};

/// No further requests are read from a client while this much waits for it.
const PAUSE_BACKLOG: usize = 1 << 20;

/// Names a connection. Unlike a process ID, it is never used again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ClientId(pub(crate) u64);

pub(super) struct Client {
    pub(super) peer: Peer,
    pub(super) outbox: Outbox,
    /// Whether a private daemon should outlast the process, and not just the connection.
    pub(super) keep_alive: bool,
    pub(super) inventory: Option<InventoryReader>,
}

#[derive(Default)]
pub(super) struct Clients {
    by_id: BTreeMap<ClientId, Client>,
    next: ClientId,
}

impl Clients {
    pub(super) fn insert(&mut self, peer: Peer) -> ClientId {
        self.next.0 += 1;
        let client = Client { peer, outbox: Outbox::default(), keep_alive: false, inventory: None };
        self.by_id.insert(self.next, client);
        self.next
    }

    pub(super) fn remove(&mut self, id: ClientId) {
        self.by_id.remove(&id);
    }

    pub(super) fn ids(&self) -> Vec<ClientId> {
        self.by_id.keys().copied().collect()
    }

    /// The oldest and the newest.
    pub(super) fn span(&self) -> Readers {
        Some(self.by_id.keys().next()?.0..=self.by_id.keys().next_back()?.0)
    }

    pub(super) fn count_for(&self, uid: u32) -> usize {
        self.by_id.values().filter(|client| client.peer.uid == uid).count()
    }

    /// Queues a message, behind all earlier ones, unless the client has gone.
    pub(super) fn send(&mut self, id: ClientId, message: &Message, descriptors: Vec<OwnedFd>) {
        if let Some(client) = self.by_id.get_mut(&id) {
            client.outbox.push(protocol::encode(message).into(), descriptors);
        }
    }

    pub(super) fn notify_all(&mut self, notice: Notice) {
        let frame = Bytes::from(protocol::encode(&Message::Notice(notice)));
        for client in self.by_id.values_mut() {
            client.outbox.push(frame.clone(), Vec::new());
        }
    }
}

impl Index<ClientId> for Clients {
    type Output = Client;

    fn index(&self, id: ClientId) -> &Client {
        &self.by_id[&id]
    }
}

impl IndexMut<ClientId> for Clients {
    fn index_mut(&mut self, id: ClientId) -> &mut Client {
        self.by_id.get_mut(&id).expect("a client stays until its connection's task removes it")
    }
}

/// Frames that the client's socket has not taken yet.
#[derive(Default)]
pub(super) struct Outbox {
    frames: VecDeque<Frame>,
    backlog: usize,
    overflowed: bool,
    /// Wakes the connection's task when a frame is queued.
    pub(super) wake: Rc<Notify>,
}

struct Frame {
    bytes: Bytes,
    descriptors: Vec<OwnedFd>,
    cost: usize,
}

impl Outbox {
    pub(super) fn push(&mut self, bytes: Bytes, descriptors: Vec<OwnedFd>) {
        if !self.overflowed {
            // Descriptors are scarcer than memory, so they count as a lot of it.
            let cost = size_of::<Frame>() + bytes.len() + descriptors.len() * PAUSE_BACKLOG / 16;
            self.backlog += cost;
            self.overflowed = self.backlog > MAX_BACKLOG;
            self.frames.push_back(Frame { bytes, descriptors, cost });
            self.wake.notify_one();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub(super) fn is_congested(&self) -> bool {
        self.backlog > PAUSE_BACKLOG
    }

    /// Whether it can take descriptors that its client did not ask for, and not overflow.
    pub(super) fn has_room_for_descriptors(&self) -> bool {
        self.backlog < MAX_BACKLOG / 2
    }

    /// Whether frames may have been lost, in which case the connection must end.
    pub(super) fn has_overflowed(&self) -> bool {
        self.overflowed
    }

    /// Sends until nothing is left or the socket would block.
    pub(super) fn flush(&mut self, socket: BorrowedFd<'_>) -> io::Result<()> {
        while let Some(frame) = self.frames.front_mut() {
            let raw: Vec<_> = frame.descriptors.iter().map(AsRawFd::as_raw_fd).collect();
            let rights = (!raw.is_empty()).then_some(ControlMessage::ScmRights(&raw));
            let (data, flags) = ([IoSlice::new(&frame.bytes)], MsgFlags::MSG_NOSIGNAL);
            let sent = sendmsg::<()>(socket.as_raw_fd(), &data, rights.as_slice(), flags, None);
            // Stopped clients can leave too many descriptors in flight. That is no reason to hang up
            // on this one: it gets the frame without them, as if its own table were full.
            let sent = if sent == Err(nix::Error::ETOOMANYREFS) { 0 } else { sent? };
            frame.descriptors.clear();
            frame.bytes.advance(sent);
            if frame.bytes.is_empty() {
                self.backlog -= frame.cost;
                self.frames.pop_front();
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_client_that_missed_a_frame_cannot_catch_up() {
        let (socket, _client) = UnixStream::pair().unwrap();
        socket.set_nonblocking(true).unwrap();
        let (mut outbox, frame) = (Outbox::default(), Bytes::from(vec![0; 1024]));
        (0..MAX_BACKLOG / frame.len()).for_each(|_| outbox.push(frame.clone(), Vec::new()));
        outbox.flush(socket.as_fd()).unwrap_err();
        assert!(outbox.backlog < MAX_BACKLOG && outbox.has_overflowed());
    }
}
