//! The side that asks.

use std::net::SocketAddr;

use super::connection::{Connection, MAX_RETRIES, RECEIPT_TIMEOUT, RESPONSE_TIMEOUT, State};
use super::mad::{IpHeader, Message, Reply, Request, Subject, room};
use super::manager::{Shared, check_room};
use super::{Error, Event, Id, Manager, Offer, Path, Terms, Transport};
use crate::counters::Counter;
use crate::{Qpn, Time};

impl Manager {
    /// Asks `peer` for a connection, or with [`Transport::Ud`] for its datagram service.
    ///
    /// The applications' addresses are those of `path`, except that both may be loopback
    /// addresses on a path from a device to itself.
    pub fn connect(
        &mut self,
        now: Time,
        id: Id,
        peer: SocketAddr,
        path: Path,
        offer: Offer,
    ) -> Result<(), Error> {
        if self.listeners.contains_key(&id) || self.connections.contains_key(&id) {
            return Err(Error::WrongState);
        }
        let binding = self.bindings.get(&id).ok_or(Error::UnknownId)?;
        let service = binding.space.service(peer.port());
        let destination = peer.ip().to_canonical();
        let source = if destination.is_loopback() { destination } else { path.route.source.ip() };
        let source = SocketAddr::new(source, binding.address.port());
        let addresses = Some(IpHeader { source, destination });

        let mut connection =
            Connection::new(id, State::RequestSent, offer.transport, path, service);
        connection.qpn = offer.qpn;
        connection.psn = self.shared.rng.u32(..).into();
        connection.retry_count = offer.retry_count.min(7);
        let message = if offer.transport == Transport::Ud {
            check_room(&offer.private_data, room::LOOKUP)?;
            Message::Lookup { service, addresses, private_data: offer.private_data }
        } else {
            check_room(&offer.private_data, room::REQUEST)?;
            Message::Request(Request {
                service,
                guid: path.device.guid,
                offer: Offer { qkey: 0, ..offer },
                psn: connection.psn,
                response_timeout: RESPONSE_TIMEOUT,
                max_retries: MAX_RETRIES,
                route: path.route,
                // Linux derives its UDP source port from the label, and so spreads its flows.
                flow_label: (31 * u32::from(source.port()) + u32::from(peer.port())) & 0xf_ffff,
                mtu: path.mtu,
                ack_timeout: path.ack_timeout,
                addresses,
            })
        };
        self.shared.ask(now, &mut connection, State::RequestSent, message);
        self.connections.insert(id, connection);
        Ok(())
    }

    /// Says that the queue pair is ready, after [`Event::Accepted`].
    ///
    /// The passive side may call it when data arrives, which stands in for a lost RTU.
    pub fn establish(&mut self, id: Id) -> Result<(), Error> {
        let (connection, shared) = self.connection(id)?;
        match connection.state {
            State::ReplyReceived => {
                shared.enter(connection, State::Established);
                shared.send(connection, Message::Ready);
            }
            State::ReplySent => shared.on_ready(connection),
            State::Established => {}
            _ => return Err(Error::WrongState),
        }
        Ok(())
    }
}

impl Shared {
    pub(super) fn on_reply(&mut self, connection: &mut Connection, peer: Id, reply: Reply) {
        if connection.passive || connection.transport == Transport::Ud {
            return self.count(connection.path.device, Counter::CmStray);
        }
        match connection.state {
            State::RequestSent => {}
            State::ReplyReceived => {
                let receipt =
                    Message::Receipt { subject: Subject::Reply, timeout: RECEIPT_TIMEOUT };
                return self.send(connection, receipt);
            }
            State::Established | State::DisconnectSent => {
                return self.send(connection, Message::Ready);
            }
            _ => return self.count(connection.path.device, Counter::CmStray),
        }
        connection.peer = peer;
        connection.peer_qpn = reply.offer.qpn;
        connection.path.ack_timeout = sum_of_codes(connection.path.ack_timeout, reply.ack_delay);
        self.by_peer_qp.insert((connection.path.route.destination, reply.offer.qpn), connection.id);
        self.enter(connection, State::ReplyReceived);
        let Connection { transport, retry_count, path, psn, .. } = *connection;
        let peer = Offer { transport, retry_count, ..reply.offer };
        let terms = Terms { path, peer, receive_psn: psn, send_psn: reply.psn };
        self.report(connection, Event::Accepted(terms));
    }

    pub(super) fn on_lookup_reply(
        &mut self,
        now: Time,
        connection: &mut Connection,
        status: u8,
        (qpn, qkey): (Qpn, u32),
        private_data: Vec<u8>,
    ) {
        if (connection.state, connection.transport) != (State::RequestSent, Transport::Ud) {
            return self.count(connection.path.device, Counter::CmStray);
        }
        self.close(now, connection, None);
        let event = if status == 0 {
            let peer =
                Offer { transport: Transport::Ud, qpn, qkey, private_data, ..Offer::default() };
            Event::Found(Terms { path: connection.path, peer, ..Terms::default() })
        } else {
            Event::NotFound { status, private_data }
        };
        self.report(connection, event);
    }
}

/// The code for the sum of two times. Codes are logarithms, so only close ones add up to more.
fn sum_of_codes(first: u8, second: u8) -> u8 {
    (first.max(second).min(31) + u8::from(first.abs_diff(second) <= 1)).min(31)
}
