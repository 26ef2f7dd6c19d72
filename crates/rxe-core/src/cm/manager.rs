//! The tables, the timers, and the way from a received MAD to its connection.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::net::SocketAddr;

use super::connection::{Connection, State, span};
use super::ended::{Ended, Origin};
use super::ids::Ids;
use super::mad::{self, Mad, Message, Subject};
use super::ports::Ports;
use super::{Binding, Device, Error, Event, Id, Path, RejectReason};
use crate::counters::{Counter, Counters};
use crate::link::Route;
use crate::{Gid, Qpn, Time};

/// The most requests that wait at one listener, and how many do if it names no number.
pub const MAX_BACKLOG: u32 = 1024;

/// A MAD to send from QP 1 to QP 1.
#[derive(Clone, Debug)]
pub struct Transmit {
    /// The [`Device::id`] to send it from.
    pub device: u32,
    /// The addresses.
    pub route: Route,
    /// The payload.
    pub mad: [u8; mad::LEN],
}

/// Every listener and connection of one host.
#[derive(Debug)]
pub struct Manager {
    pub(super) bindings: HashMap<Id, Binding>,
    pub(super) listeners: HashMap<Id, Listener>,
    pub(super) connections: HashMap<Id, Connection>,
    pub(super) ports: Ports,
    pub(super) early: VecDeque<Arrival>,
    /// Requests beyond a backlog, each with its listener.
    pub(super) surplus: VecDeque<(Id, Arrival)>,
    ids: Ids,
    pub(super) shared: Shared,
}

#[derive(Debug)]
pub(super) struct Listener {
    pub backlog: u32,
    pub queued: u32,
}

/// What a connection changes besides itself.
#[derive(Debug)]
pub(super) struct Shared {
    pub rng: fastrand::Rng,
    /// Passive connections by the request that made them.
    pub by_origin: HashMap<Origin, Id>,
    /// Live connections by the peer's queue pair.
    pub by_peer_qp: BTreeMap<(Gid, Qpn), Id>,
    pub ended: Ended,
    pub abandoned: usize,
    counters: HashMap<u32, Counters>,
    timers: BTreeSet<(Time, Id)>,
    transmits: VecDeque<Transmit>,
    events: VecDeque<(Id, Event)>,
}

/// A MAD and how it came.
#[derive(Clone, Debug)]
pub(super) struct Arrival {
    pub now: Time,
    pub device: Device,
    /// The way back: the source is this host.
    pub route: Route,
    pub mad: Mad,
}

impl Arrival {
    pub fn origin(&self) -> Origin {
        (self.route.destination, self.mad.sender)
    }
}

impl Manager {
    /// An empty manager that draws its IDs, ports and PSNs from `seed`.
    pub fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self {
            bindings: HashMap::new(),
            listeners: HashMap::new(),
            connections: HashMap::new(),
            ports: Ports::default(),
            early: VecDeque::new(),
            surplus: VecDeque::new(),
            ids: Ids::new(&mut rng),
            shared: Shared {
                rng,
                counters: HashMap::new(),
                by_origin: HashMap::new(),
                by_peer_qp: BTreeMap::new(),
                ended: Ended::default(),
                abandoned: 0,
                timers: BTreeSet::new(),
                transmits: VecDeque::new(),
                events: VecDeque::new(),
            },
        }
    }

    /// Claims a port for a new ID, which can then listen or connect. Returns the address too.
    pub fn bind(&mut self, binding: Binding) -> Result<(Id, SocketAddr), Error> {
        let id = self.fresh_id();
        let binding = self.ports.claim(id, binding, &mut self.shared.rng)?;
        self.bindings.insert(id, binding);
        Ok((id, binding.address))
    }

    /// Changes [`Binding::reuse`] and [`Binding::v6_only`] for an ID that is not listening.
    pub fn rebind(&mut self, id: Id, reuse: bool, v6_only: bool) -> Result<(), Error> {
        let binding = self.bindings.get_mut(&id).filter(|_| !self.listeners.contains_key(&id));
        let binding = binding.ok_or(Error::WrongState)?;
        *binding = Binding { reuse, v6_only, ..*binding };
        self.ports.amend(id, binding);
        Ok(())
    }

    /// Takes a MAD that reached QP 1 of `device`. The source of `route` is the peer.
    pub fn receive(&mut self, now: Time, device: Device, route: Route, bytes: &[u8]) {
        let Ok(mad) = Mad::parse(bytes) else {
            return self.shared.count(device, Counter::CmMalformed);
        };
        let (source, destination) = (route.destination, route.source);
        let route = Route { source, destination, traffic_class: 0, hop_limit: Path::HOP_LIMIT };
        let arrival = Arrival { now, device, route, mad };
        match &arrival.mad.message {
            Message::Request(_) | Message::Lookup { .. } => self.on_request(&arrival, true),
            _ => match self.addressee(&arrival) {
                Some(id) => self.on_message(id, arrival),
                None => self.on_stray(&arrival),
            },
        }
    }

    /// Repeats or gives up on whatever is due.
    pub fn handle_timeout(&mut self, now: Time) {
        self.expire_early(now);
        self.expire_surplus(now);
        while let Some(&(due, id)) = self.shared.timers.first()
            && due <= now
        {
            self.shared.timers.pop_first();
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            if !self.shared.repeat(now, connection) {
                self.shared.expire(now, connection);
                self.reap(id);
            }
        }
    }

    /// When to call [`handle_timeout`](Self::handle_timeout) next.
    pub fn poll_timeout(&self) -> Option<Time> {
        self.shared
            .timers
            .first()
            .map(|(due, _)| *due)
            .into_iter()
            .chain(self.early_deadline())
            .chain(self.surplus_deadline())
            .min()
    }

    /// The next MAD to send.
    pub fn poll_transmit(&mut self) -> Option<Transmit> {
        self.shared.transmits.pop_front()
    }

    /// Whether a MAD waits to be sent.
    pub fn has_transmits(&self) -> bool {
        !self.shared.transmits.is_empty()
    }

    /// The next thing to tell an application.
    pub fn poll_event(&mut self) -> Option<(Id, Event)> {
        self.shared.events.pop_front()
    }

    /// Every listener, in no order.
    pub fn listeners(&self) -> impl Iterator<Item = (Id, Binding)> {
        self.listeners.keys().filter_map(|id| Some((*id, *self.bindings.get(id)?)))
    }

    /// Whether no port is held and no connection is known.
    pub fn is_idle(&self) -> bool {
        self.bindings.is_empty() && self.connections.is_empty()
    }

    /// What was dropped, refused and repeated on the device with that [`Device::id`].
    pub fn counters(&self, device: u32) -> Counters {
        self.shared.counters.get(&device).cloned().unwrap_or_default()
    }

    pub(super) fn fresh_id(&mut self) -> Id {
        loop {
            let id = self.ids.draw();
            if !self.bindings.contains_key(&id) && !self.connections.contains_key(&id) {
                return id;
            }
        }
    }

    /// The connection that an application's call names.
    pub(super) fn connection(&mut self, id: Id) -> Result<(&mut Connection, &mut Shared), Error> {
        match self.connections.get_mut(&id) {
            Some(connection) if !connection.abandoned => Ok((connection, &mut self.shared)),
            _ if self.bindings.contains_key(&id) => Err(Error::WrongState),
            _ => Err(Error::UnknownId),
        }
    }

    /// The connection that a MAD is for. Only its peer's address can reach it.
    fn addressee(&self, Arrival { route, mad, .. }: &Arrival) -> Option<Id> {
        let id = match (&mad.message, mad.receiver) {
            // A peer that gives up before the reply has not learned this side's ID.
            (Message::Reject { .. }, Id::UNKNOWN) => {
                *self.shared.by_origin.get(&(route.destination, mad.sender))?
            }
            (_, id) => id,
        };
        let connection = self.connections.get(&id)?;
        let answers_request = !matches!(
            mad.message,
            Message::Ready | Message::Disconnect { .. } | Message::Disconnected
        );
        let names_peer = connection.peer == mad.sender
            || connection.state == State::RequestSent && answers_request;
        (names_peer && connection.path.route.destination == route.destination).then_some(id)
    }

    fn on_message(&mut self, id: Id, Arrival { now, mad, .. }: Arrival) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let shared = &mut self.shared;
        match mad.message {
            Message::Reply(reply) => shared.on_reply(connection, mad.sender, reply),
            Message::LookupReply { status, qpn, qkey, private_data, .. } => {
                shared.on_lookup_reply(now, connection, status, (qpn, qkey), private_data);
            }
            Message::Receipt { subject, timeout } => on_receipt(now, connection, subject, timeout),
            Message::Ready => shared.on_ready(connection),
            Message::Reject { reason, private_data, .. } => {
                shared.on_reject(now, connection, reason, private_data);
            }
            Message::Disconnect { qpn } => {
                shared.on_disconnect(now, connection, mad.transaction, qpn);
            }
            Message::Disconnected => shared.on_disconnected(now, connection),
            Message::Request(_) | Message::Lookup { .. } => {}
        }
        self.reap(id);
    }

    /// Saves a peer from repeating, for a minute, what nobody here will answer.
    fn on_stray(&mut self, arrival: &Arrival) {
        self.shared.count(arrival.device, Counter::CmStray);
        let answer = match arrival.mad.message {
            Message::Reply(_) => Message::reject(Subject::Reply, RejectReason::UNKNOWN_ID),
            Message::Disconnect { .. } => Message::Disconnected,
            Message::Reject { .. } => {
                self.surplus.retain(|(_, request)| request.origin() != arrival.origin());
                return self.early.retain(|request| request.origin() != arrival.origin());
            }
            _ => return,
        };
        self.shared.answer(arrival, answer);
    }
}

fn on_receipt(now: Time, connection: &mut Connection, subject: Subject, timeout: u8) {
    if let (State::RequestSent, Subject::Request) | (State::ReplySent, Subject::Reply) =
        (connection.state, subject)
        && let Some(unanswered) = &mut connection.unanswered
        // Only the first receipt counts, or a stuck application would hold its peer for ever.
        && !std::mem::replace(&mut unanswered.extended, true)
    {
        let deadline = now + span(timeout) + span(connection.path.ack_timeout);
        unanswered.deadline = unanswered.deadline.max(deadline);
    }
}

impl Shared {
    pub fn send(&mut self, connection: &Connection, message: Message) {
        self.transmit(connection.path.device, connection.path.route, &connection.mad(message));
    }

    pub fn answer(&mut self, arrival: &Arrival, message: Message) {
        self.transmit(arrival.device, arrival.route, &arrival.mad.answer(message));
    }

    /// Enters `state`, and sends `message` again and again until the state is left.
    pub fn ask(&mut self, now: Time, connection: &mut Connection, state: State, message: Message) {
        self.enter(connection, state);
        let unanswered = connection.awaiting_answer(now, message);
        self.transmit(connection.path.device, connection.path.route, &unanswered.mad);
        self.schedule(connection, Some(now + unanswered.wait));
        connection.unanswered = Some(Box::new(unanswered));
    }

    /// Enters `state`, with no timer and nothing to repeat.
    pub fn enter(&mut self, connection: &mut Connection, state: State) {
        connection.state = state;
        connection.unanswered = None;
        self.schedule(connection, None);
    }

    pub fn schedule(&mut self, connection: &mut Connection, due: Option<Time>) {
        if let Some(old) = std::mem::replace(&mut connection.due, due) {
            self.timers.remove(&(old, connection.id));
        }
        self.timers.extend(due.map(|due| (due, connection.id)));
    }

    pub fn report(&mut self, connection: &Connection, event: Event) {
        if !connection.abandoned {
            self.events.push_back((connection.id, event));
        }
    }

    pub fn count(&mut self, device: Device, counter: Counter) {
        self.counters.entry(device.id).or_default().count(counter);
    }

    /// Withdraws the events that were not polled yet.
    pub fn silence(&mut self, id: Id) {
        self.events.retain(|(subject, _)| *subject != id);
    }

    /// Sends the unanswered message again, unless there is none or its time is up.
    fn repeat(&mut self, now: Time, connection: &mut Connection) -> bool {
        let Some(unanswered) = &mut connection.unanswered else { return false };
        if now >= unanswered.deadline {
            return false;
        }
        self.count(connection.path.device, Counter::CmResends);
        self.transmit(connection.path.device, connection.path.route, &unanswered.mad);
        unanswered.wait = (unanswered.wait * 2).min(connection.response_timeout);
        let due = unanswered.deadline.min(now + unanswered.wait);
        self.schedule(connection, Some(due));
        true
    }

    fn transmit(&mut self, device: Device, route: Route, mad: &Mad) {
        if let Message::Reject { .. } | Message::LookupReply { status: 1.., .. } = mad.message {
            self.count(device, Counter::CmRejects);
        }
        self.transmits.push_back(Transmit { device: device.id, route, mad: mad.encode() });
    }
}

/// Refuses private data that would be cut off.
pub(super) fn check_room(private_data: &[u8], room: u8) -> Result<(), Error> {
    if private_data.len() > room.into() { Err(Error::PrivateDataTooLong(room)) } else { Ok(()) }
}
