//! The side that listens.

use std::net::SocketAddr;

use super::connection::{Connection, RECEIPT_TIMEOUT, State, span};
use super::mad::{IpHeader, Message, Reply, Subject, room};
use super::manager::{Arrival, Listener, MAX_BACKLOG, Shared, check_room};
use super::{Error, Event, Id, Manager, Offer, Path, RejectReason, Terms, Transport};
use crate::Time;
use crate::counters::Counter;
use crate::link::Route;

/// The code of how long this end may take to acknowledge a request: 134 ms.
const ACK_DELAY: u8 = 15;
const LOOKUP_NO_LISTENER: u8 = 1;
pub(super) const LOOKUP_REFUSED: u8 = 2;

impl Manager {
    /// Takes requests for a bound ID. At most `backlog` are reported and not yet
    /// [taken](Self::take), and others wait their turn. 0 means [`MAX_BACKLOG`].
    pub fn listen(&mut self, id: Id, backlog: u32) -> Result<(), Error> {
        if self.connections.contains_key(&id) {
            return Err(Error::WrongState);
        }
        self.ports.listen(id, self.bindings.get(&id).ok_or(Error::UnknownId)?)?;
        let backlog = if backlog == 0 { MAX_BACKLOG } else { backlog.min(MAX_BACKLOG) };
        self.listeners.entry(id).or_insert(Listener { backlog, queued: 0 }).backlog = backlog;
        self.admit_surplus(id);
        self.retry_early();
        Ok(())
    }

    /// Frees a request's place in the backlog, because the application has seen it. Accepting,
    /// rejecting or destroying it does so too.
    pub fn take(&mut self, id: Id) {
        if let Some(connection) = self.connections.get_mut(&id)
            && let Some(listener) = connection.queued_at.take()
            && let Some(Listener { queued, .. }) = self.listeners.get_mut(&listener)
        {
            *queued = queued.saturating_sub(1);
            self.admit_surplus(listener);
        }
    }

    /// Accepts a request. A connected queue pair must be ready to receive.
    pub fn accept(&mut self, now: Time, id: Id, offer: Offer) -> Result<(), Error> {
        self.take(id);
        let (connection, shared) = self.connection(id)?;
        if connection.state != State::RequestReceived {
            return Err(Error::WrongState);
        }
        let Connection { transport, service, path, psn, .. } = *connection;
        if transport == Transport::Ud {
            check_room(&offer.private_data, room::LOOKUP_REPLY)?;
            let Offer { qpn, qkey, private_data, .. } = offer;
            let found = Message::LookupReply { status: 0, service, qpn, qkey, private_data };
            shared.close(now, connection, Some(found));
        } else {
            check_room(&offer.private_data, room::REPLY)?;
            connection.qpn = offer.qpn;
            let offer = Offer { transport, qkey: 0, ..offer };
            let reply = Reply { guid: path.device.guid, offer, psn, ack_delay: ACK_DELAY };
            shared.ask(now, connection, State::ReplySent, Message::Reply(reply));
        }
        Ok(())
    }

    /// Handles a REQ or a SIDR_REQ, checking in the order that Linux does.
    pub(super) fn on_request(&mut self, arrival: &Arrival, may_wait: bool) {
        let Arrival { now, route, ref mad, .. } = *arrival;
        let Some(Proposal { service, addresses, mut terms }) = Proposal::of(arrival) else {
            let bad_path = Message::reject(Subject::Request, RejectReason::BAD_GID);
            return self.shared.answer(arrival, bad_path);
        };
        if self.on_repeated_request(arrival) {
            return;
        }
        let transport = terms.peer.transport;
        let refusal = |reason, status| match transport {
            Transport::Ud => Message::not_found(status, service, Vec::new()),
            _ => Message::reject(Subject::Request, reason),
        };
        let peer_qp = (route.destination, terms.peer.qpn);
        if transport != Transport::Ud
            && let Some(&old) = self.shared.by_peer_qp.get(&peer_qp)
        {
            // The peer has reused the queue pair, so it has forgotten the old connection.
            self.end_stale(now, old);
            return self.shared.answer(arrival, refusal(RejectReason::STALE, LOOKUP_REFUSED));
        }
        let destination = addresses.map_or(route.source.ip(), |header| header.destination);
        let Some(listener) = self.ports.listener(service, destination) else {
            if may_wait && self.keep_early(arrival, service) {
                return;
            }
            let nobody = refusal(RejectReason::NO_LISTENER, LOOKUP_NO_LISTENER);
            return self.shared.answer(arrival, nobody);
        };
        let Some(addresses) = addresses.filter(|header| header.matches(route)) else {
            return self.shared.answer(arrival, refusal(RejectReason::APPLICATION, LOOKUP_REFUSED));
        };
        match self.listeners.get_mut(&listener) {
            Some(Listener { backlog, queued }) if *queued < *backlog => *queued += 1,
            _ => return self.keep_surplus(listener, arrival),
        }

        let id = self.fresh_id();
        terms.receive_psn = self.shared.rng.u32(..).into();
        let mut connection = Connection {
            transaction: mad.transaction,
            peer: mad.sender,
            peer_qpn: terms.peer.qpn,
            psn: terms.receive_psn,
            queued_at: Some(listener),
            ..Connection::new(id, State::RequestReceived, transport, terms.path, service)
        };
        if let Message::Request(request) = &mad.message {
            // Less than 256 ms would let a peer make this host repeat itself in a rush.
            connection.response_timeout = span(request.response_timeout.max(16));
            connection.max_retries = request.max_retries;
            self.shared.by_peer_qp.insert(peer_qp, id);
        }
        self.shared.by_origin.insert(arrival.origin(), id);
        let local = SocketAddr::new(addresses.destination, service as u16);
        let event = Event::Requested { listener, local, peer: addresses.source, terms };
        self.shared.report(&connection, event);
        self.connections.insert(id, connection);
    }

    /// Answers a request that was seen before, and says whether this was one.
    fn on_repeated_request(&mut self, arrival: &Arrival) -> bool {
        let origin = arrival.origin();
        let live = self.shared.by_origin.get(&origin).and_then(|id| self.connections.get(id));
        if let Some(connection) = live {
            match (connection.state, &connection.unanswered) {
                (State::RequestReceived, _) if connection.transport != Transport::Ud => {
                    let subject = Subject::Request;
                    let receipt = Message::Receipt { subject, timeout: RECEIPT_TIMEOUT };
                    self.shared.send(connection, receipt);
                }
                (State::ReplySent, Some(reply)) => {
                    self.shared.send(connection, reply.mad.message.clone());
                }
                _ => {}
            }
        } else if let Some(answer) = self.shared.ended.answer(arrival.now, origin) {
            self.shared.answer(arrival, answer);
        } else {
            return false;
        }
        self.shared.count(arrival.device, Counter::CmDuplicates);
        true
    }
}

impl Shared {
    pub(super) fn on_ready(&mut self, connection: &mut Connection) {
        if connection.state == State::ReplySent {
            self.enter(connection, State::Established);
            self.report(connection, Event::Established);
        }
    }
}

/// What a REQ and a SIDR_REQ have in common.
struct Proposal {
    service: u64,
    addresses: Option<IpHeader>,
    terms: Terms,
}

impl Proposal {
    /// Gives nothing for a path between other addresses than the packet's, on which a stranger
    /// could have data sent to a third host.
    fn of(&Arrival { device, route, ref mad, .. }: &Arrival) -> Option<Self> {
        match &mad.message {
            Message::Request(request) => {
                let Route { source, destination, traffic_class, .. } = request.route;
                let path = Path {
                    device,
                    route: Route { traffic_class, ..route },
                    mtu: request.mtu,
                    ack_timeout: request.ack_timeout.max(1),
                };
                let peer = request.offer.clone();
                let terms = Terms { path, peer, send_psn: request.psn, ..Terms::default() };
                ((destination, source) == (route.source, route.destination)).then_some(Self {
                    service: request.service,
                    addresses: request.addresses,
                    terms,
                })
            }
            &Message::Lookup { service, addresses, ref private_data } => {
                let private_data = private_data.clone();
                let peer = Offer { transport: Transport::Ud, private_data, ..Offer::default() };
                let path = Path { device, route, ..Path::default() };
                Some(Self { service, addresses, terms: Terms { path, peer, ..Terms::default() } })
            }
            _ => None,
        }
    }
}

impl IpHeader {
    /// Whether the applications' addresses are the packet's. Only this host may claim loopback.
    fn matches(&self, back: Route) -> bool {
        let (source, destination) = (self.source.ip(), self.destination);
        let loopback = source.is_loopback() && destination.is_loopback();
        (source.to_canonical(), destination.to_canonical())
            == (back.destination.ip(), back.source.ip())
            || loopback && back.source == back.destination
    }
}
