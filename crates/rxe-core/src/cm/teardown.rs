//! Every way in which a connection ends.

use std::time::Duration;

use super::connection::{Connection, State, span};
use super::mad::{Message, Subject, room};
use super::manager::{Shared, check_room};
use super::passive::LOOKUP_REFUSED;
use super::{Error, Event, Id, Manager, RejectReason, Transport};
use crate::counters::Counter;
use crate::{Qpn, Time};

/// How long the DREQ of a destroyed ID is repeated.
const LINGER: Duration = Duration::from_secs(8);
/// Beyond this many, the DREQ of a destroyed ID is sent only once.
const MAX_ABANDONED: usize = 65_536;

impl Manager {
    /// Refuses a request or a reply.
    pub fn reject(
        &mut self,
        now: Time,
        id: Id,
        reason: RejectReason,
        private_data: Vec<u8>,
    ) -> Result<(), Error> {
        self.take(id);
        let (connection, shared) = self.connection(id)?;
        if !matches!(
            connection.state,
            State::RequestReceived | State::ReplyReceived | State::ReplySent
        ) {
            return Err(Error::WrongState);
        }
        let datagram = connection.transport == Transport::Ud;
        check_room(&private_data, if datagram { room::LOOKUP_REPLY } else { room::REJECT })?;
        shared.refuse(now, connection, reason, private_data);
        Ok(())
    }

    /// Ends a connection, or agrees to the peer's ending it. Doing so again does nothing.
    pub fn disconnect(&mut self, now: Time, id: Id) -> Result<(), Error> {
        let (connection, shared) = self.connection(id)?;
        shared.disconnect(now, connection);
        Ok(())
    }

    /// Forgets an ID and frees its port. The peer is told, and no event for the ID follows.
    ///
    /// Requests that a listener has reported are IDs of their own, and stay.
    pub fn destroy(&mut self, now: Time, id: Id) {
        self.take(id);
        self.shared.silence(id);
        let was_listener = self.listeners.remove(&id).is_some();
        if let Some(binding) = self.bindings.remove(&id) {
            self.ports.release(id, &binding);
        }
        if was_listener {
            self.admit_surplus(id);
        }
        let Ok((connection, shared)) = self.connection(id) else { return };
        connection.abandoned = true;
        shared.abandoned += 1;
        match connection.state {
            State::RequestSent => shared.refuse(now, connection, RejectReason::TIMEOUT, Vec::new()),
            State::RequestReceived | State::ReplyReceived | State::ReplySent => {
                shared.refuse(now, connection, RejectReason::APPLICATION, Vec::new());
            }
            _ => shared.disconnect(now, connection),
        }
        if shared.abandoned > MAX_ABANDONED {
            shared.close(now, connection, None);
        } else if let Some(unanswered) = &mut connection.unanswered {
            unanswered.deadline = unanswered.deadline.min(now + LINGER);
        }
        self.reap(id);
    }

    /// Ends every connection of a device that is going away, telling both ends.
    pub fn remove_device(&mut self, now: Time, device: u32) {
        self.surplus.retain(|(_, request)| request.device.id != device);
        let on_device = self.connections.values().filter(|c| c.path.device.id == device);
        let mut ids: Vec<Id> = on_device.map(|connection| connection.id).collect();
        ids.sort_unstable();
        for id in ids {
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            self.shared.report(connection, Event::DeviceRemoved);
            match connection.state {
                State::RequestSent | State::RequestReceived | State::ReplyReceived => {
                    self.shared.refuse(now, connection, RejectReason::TIMEOUT, Vec::new());
                }
                _ => self.shared.disconnect(now, connection),
            }
            self.shared.close(now, connection, None);
            self.reap(id);
        }
    }

    /// Ends a connection that its peer no longer knows, without waiting for an answer, so that
    /// the peer's next attempt finds the queue pair free.
    pub(super) fn end_stale(&mut self, now: Time, id: Id) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let goodbye = Message::Disconnect { qpn: connection.peer_qpn };
        self.shared.send(connection, goodbye);
        self.shared.on_reject(now, connection, RejectReason::STALE, Vec::new());
        self.shared.release(now, connection, None);
        self.reap(id);
    }

    /// Drops a connection that neither the application nor the peer needs any more.
    pub(super) fn reap(&mut self, id: Id) {
        if let Some(connection) = self.connections.get_mut(&id)
            && connection.abandoned
            && connection.state != State::DisconnectSent
        {
            self.shared.enter(connection, State::Closed);
            self.shared.abandoned -= 1;
            self.connections.remove(&id);
        }
    }
}

impl Shared {
    pub(super) fn on_reject(
        &mut self,
        now: Time,
        connection: &mut Connection,
        reason: RejectReason,
        private_data: Vec<u8>,
    ) {
        match connection.state {
            _ if connection.transport == Transport::Ud => {
                self.count(connection.path.device, Counter::CmStray)
            }
            State::RequestSent
            | State::RequestReceived
            | State::ReplySent
            | State::ReplyReceived => {
                self.close(now, connection, None);
                self.report(connection, Event::Rejected { reason, private_data });
            }
            // The peer gave up on a handshake that this side thought complete.
            State::Established | State::DisconnectSent => self.finish(now, connection, false),
            _ => self.count(connection.path.device, Counter::CmStray),
        }
    }

    pub(super) fn on_disconnect(
        &mut self,
        now: Time,
        connection: &mut Connection,
        transaction: u64,
        qpn: Qpn,
    ) {
        if qpn != connection.qpn {
            return self.count(connection.path.device, Counter::CmStray);
        }
        // Only a peer that was ready disconnects, so its RTU was lost or overtaken.
        self.on_ready(connection);
        match connection.state {
            State::Established => {
                connection.transaction = transaction;
                self.enter(connection, State::DisconnectReceived);
                self.release(now, connection, None);
                self.report(connection, Event::Disconnected { timed_out: false });
            }
            State::DisconnectSent => {
                connection.transaction = transaction;
                self.send(connection, Message::Disconnected);
                self.finish(now, connection, false);
            }
            State::Timewait | State::Closed => {
                connection.transaction = transaction;
                self.send(connection, Message::Disconnected);
            }
            // The application has yet to act, and the peer will ask again.
            _ => self.count(connection.path.device, Counter::CmDuplicates),
        }
    }

    pub(super) fn on_disconnected(&mut self, now: Time, connection: &mut Connection) {
        if connection.state == State::DisconnectSent {
            self.finish(now, connection, false);
        }
    }

    /// Handles a timer that leaves nothing to repeat.
    pub(super) fn expire(&mut self, now: Time, connection: &mut Connection) {
        match connection.state {
            State::RequestSent | State::ReplySent => {
                self.refuse(now, connection, RejectReason::TIMEOUT, Vec::new());
                self.report(connection, Event::Unreachable);
            }
            State::DisconnectSent => self.finish(now, connection, true),
            State::Timewait => {
                self.enter(connection, State::Closed);
                self.report(connection, Event::TimewaitExit);
            }
            _ => {}
        }
    }

    /// Ends a handshake or a lookup, perhaps with a last message.
    pub(super) fn close(&mut self, now: Time, connection: &mut Connection, last: Option<Message>) {
        if let Some(message) = &last {
            self.send(connection, message.clone());
        }
        self.enter(connection, State::Closed);
        self.release(now, connection, last);
    }

    fn refuse(
        &mut self,
        now: Time,
        connection: &mut Connection,
        reason: RejectReason,
        private_data: Vec<u8>,
    ) {
        let subject = match connection.state {
            State::RequestReceived => Subject::Request,
            State::ReplyReceived => Subject::Reply,
            _ => Subject::Other,
        };
        let guid = (reason == RejectReason::TIMEOUT).then_some(connection.path.device.guid);
        let last = match connection.transport {
            Transport::Ud => (connection.passive)
                .then(|| Message::not_found(LOOKUP_REFUSED, connection.service, private_data)),
            _ => Some(Message::Reject { subject, reason, guid, private_data }),
        };
        self.close(now, connection, last);
    }

    fn disconnect(&mut self, now: Time, connection: &mut Connection) {
        match connection.state {
            State::Established | State::ReplySent => {
                connection.transaction = self.rng.u64(..);
                let request = Message::Disconnect { qpn: connection.peer_qpn };
                self.ask(now, connection, State::DisconnectSent, request);
                self.release(now, connection, None);
            }
            State::DisconnectReceived => {
                self.send(connection, Message::Disconnected);
                self.wait_out(now, connection);
            }
            _ => {}
        }
    }

    fn finish(&mut self, now: Time, connection: &mut Connection, timed_out: bool) {
        self.wait_out(now, connection);
        self.report(connection, Event::Disconnected { timed_out });
    }

    fn wait_out(&mut self, now: Time, connection: &mut Connection) {
        self.enter(connection, State::Timewait);
        self.release(now, connection, None);
        let due = now + span(connection.path.ack_timeout);
        self.schedule(connection, Some(due));
    }

    /// Lets the peer use its queue pair anew, and notes what a late copy of its request gets.
    fn release(&mut self, now: Time, connection: &Connection, answer: Option<Message>) {
        let peer = connection.path.route.destination;
        if self.by_peer_qp.get(&(peer, connection.peer_qpn)) == Some(&connection.id) {
            self.by_peer_qp.remove(&(peer, connection.peer_qpn));
        }
        let origin = (peer, connection.peer);
        if self.by_origin.get(&origin) == Some(&connection.id) {
            self.by_origin.remove(&origin);
            let stale = Message::reject(Subject::Request, RejectReason::STALE);
            self.ended.remember(now, origin, answer.unwrap_or(stale));
        }
    }
}
