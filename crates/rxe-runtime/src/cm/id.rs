//! An ID's addresses and lifetime.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rxe_control::cm::{Action, Reply, Request};
use rxe_control::protocol::{self, SEEK_REVISION};
use rxe_core::Gid;
use rxe_core::cm::{self, Path, PortSpace, Terms};
use rxe_net::NextHop;

use super::Membership;
use super::flush::fail;
use super::inbox::{Inbox, Taken};
use super::state::{Addresses, Options, Role, State};
use crate::switchboard::Addressee;
use crate::{Engine, Error, Qp, lock};

/// A listener, one end of a connection, or a user of datagram services. Dropping it tells the peer.
pub struct Id {
    pub(super) line: Arc<Line>,
    state: Mutex<State>,
}

/// The part of an ID that hears from the control plane.
pub(super) struct Line {
    engine: Arc<Engine>,
    pub inbox: Inbox<Event>,
    /// The queue pair to flush as soon as the connection ends.
    flushed_at_end: Mutex<Option<Arc<Qp>>>,
}

/// Something that happened to an [`Id`].
pub enum Event {
    /// News from the control plane, other than a request.
    Remote(cm::Event),
    /// A peer asks this listener for a connection. The new ID holds its own events back until it
    /// is [migrated](Id::migrate) to a channel.
    Requested(Box<Id>),
    /// The peer accepted, and the queue pair is ready.
    Connected(cm::Terms),
    /// The peer accepted, but the queue pair could not be made ready.
    ConnectError(Error),
    /// The peer's address has a path.
    AddressResolved,
    /// The peer's address has no path.
    AddressError(Error),
    /// The path is ready for use.
    RouteResolved,
    /// A multicast group has been joined.
    Joined(Membership),
    /// The queue pair could not be attached to a group.
    JoinError(Membership, Error),
}

impl Id {
    pub(super) fn in_state(engine: &Arc<Engine>, state: State) -> Self {
        let engine = Arc::clone(engine);
        let line = Line { engine, inbox: Inbox::new(), flushed_at_end: Mutex::default() };
        Self { line: Arc::new(line), state: Mutex::new(state) }
    }

    /// Has the news of `number` come to it.
    fn answer_to(&self, number: cm::Id) {
        self.engine().switchboard.insert(number, self.line.clone());
    }

    /// The engine that it belongs to.
    pub fn engine(&self) -> &Arc<Engine> {
        &self.line.engine
    }

    /// Sets what names it in a [`Delivery`](super::Delivery).
    pub fn set_token(&self, token: usize) {
        self.line.inbox.tally.set_token(token);
    }

    /// Waits a while for the readers of some events to be done with them, and says whether they are.
    pub fn await_receipts(&self, taken: Taken, patience: Duration) -> bool {
        self.line.inbox.tally.await_receipts(taken, patience)
    }

    /// Queues an event of the application's own making.
    pub fn raise(&self, event: Event) {
        self.line.inbox.push(event);
    }

    /// Has the end of the connection flush `qp` and be agreed to at once, whether or not anyone
    /// takes the event. If the end has come already, its event is waiting when this returns.
    ///
    /// The ID lets go of `qp` when it is dropped, and no later.
    pub fn flush_at_end(&self, qp: Arc<Qp>) {
        *lock(&self.line.flushed_at_end) = Some(qp);
    }

    /// Returns once the event is waiting, if [the end](Self::flush_at_end) has flushed anything.
    pub fn await_end_in_hand(&self) {
        if self.engine().check_process().is_ok() {
            drop(lock(&self.line.flushed_at_end));
        }
    }

    /// Its addresses.
    pub fn addresses(&self) -> Result<Addresses, Error> {
        Ok(self.state()?.addresses)
    }

    /// What the peer has offered, once it has.
    pub fn terms(&self) -> Result<Option<Terms>, Error> {
        Ok(self.state()?.terms.clone())
    }

    /// Changes its options.
    pub fn configure(&self, change: impl FnOnce(&mut Options)) -> Result<(), Error> {
        let mut state = self.state()?;
        let (old, mut new) = (state.options, state.options);
        change(&mut new);
        let Options { reuse, v6_only, .. } = new;
        let rebinds = state.number.is_some() && (reuse, v6_only) != (old.reuse, old.v6_only);
        match state.role {
            _ if !rebinds => {}
            Role::Active | Role::Passive => {}
            Role::Listener => return Err(Error::Cm("the identifier is listening already")),
            _ if old.reuse && !reuse => return Err(Error::Cm("the port may be shared already")),
            _ if !self.engine().client().knows(SEEK_REVISION)? => {
                return Err(Error::Cm("this daemon is too old to take the option after a bind"));
            }
            Role::Undecided => _ = self.call(&state, Action::Rebind { reuse, v6_only })?,
        }
        state.options = new;
        Ok(())
    }

    /// Claims a port, and with a specific address a device.
    pub fn bind(&self, space: PortSpace, address: SocketAddr) -> Result<(), Error> {
        let mut state = self.state()?;
        if state.number.is_some() {
            return Err(Error::Cm("the identifier is bound already"));
        }
        let request = Request::Bind(state.binding(space, address));
        let Reply::Bound { id, local, path } = self.request(request)? else {
            return Err(rxe_control::Error::Protocol.into());
        };
        self.answer_to(id);
        state.number = Some(id);
        state.addresses = Addresses { local: Some(local), peer: None, path };
        Ok(())
    }

    /// Takes requests on the bound address. A backlog of 0 is the largest.
    pub fn listen(&self, backlog: u32) -> Result<(), Error> {
        let mut state = self.state()?;
        self.call(&state, Action::Listen { backlog })?;
        state.role = Role::Listener;
        Ok(())
    }

    /// Finds the device and the path to `peer`. If it is not bound, it takes a free port.
    pub fn resolve(&self, space: PortSpace, peer: SocketAddr) -> Result<Path, Error> {
        let mut state = self.state()?;
        if state.role != Role::Undecided {
            return Err(Error::Cm("the identifier is listening or connected already"));
        }
        let any: IpAddr = if peer.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let request = match state.number {
            Some(id) => Request::On(id, Action::Resolve(peer)),
            None => Request::BindToward(state.binding(space, (any, 0).into()), peer),
        };
        let Reply::Resolved { id, local, peer, path } = self.request(request)? else {
            return Err(rxe_control::Error::Protocol.into());
        };
        self.answer_to(id);
        state.number = Some(id);
        state.addresses = Addresses { local: Some(local), peer: Some(peer), path: Some(path) };
        Ok(path)
    }

    /// Queues [`Event::AddressResolved`] once the resolved peer, or the router to it, is known to be
    /// on the link, or else [`Event::AddressError`] after `timeout_ms`.
    pub fn seek(&self, timeout_ms: u32) -> Result<(), Error> {
        let state = self.state()?;
        let path = state.addresses.path.ok_or(Error::Cm("the identifier has no device"))?;
        let device = self.engine().device(path.device.into());
        let interface = device.and_then(|device| Some(device.info().ok()?.ifindex));
        let (source, destination) = (path.route.source.ip(), path.route.destination.ip());
        let unknown = |interface| NextHop { interface, source, destination }.is_unknown();
        if interface.is_none_or(unknown) && self.engine().client().knows(SEEK_REVISION)? {
            return self.tell(&state, Action::Seek { timeout_ms });
        }
        self.raise(Event::AddressResolved);
        Ok(())
    }

    pub(super) fn state(&self) -> Result<MutexGuard<'_, State>, Error> {
        self.engine().check_process().map(|()| lock(&self.state))
    }

    pub(super) fn call(&self, state: &State, action: Action) -> Result<Reply, Error> {
        self.request(state.request(action)?)
    }

    /// For a step that fails only if the connection has ended, which an event then reports.
    pub(super) fn tell(&self, state: &State, action: Action) -> Result<(), Error> {
        Ok(self.engine().client().tell(protocol::Request::Cm(state.request(action)?))?)
    }

    fn request(&self, request: Request) -> Result<Reply, Error> {
        match self.engine().client().call(protocol::Request::Cm(request))? {
            protocol::Reply::Cm(reply) => Ok(reply),
            _ => Err(rxe_control::Error::Protocol.into()),
        }
    }
}

impl Addressee for Line {
    fn hear(&self, number: cm::Id, event: cm::Event) {
        if let cm::Event::Requested { local, peer, terms, .. } = event {
            let request = Id::in_state(&self.engine, State::requested(number, local, peer, terms));
            request.answer_to(number);
            return self.inbox.push(Event::Requested(Box::new(request)));
        }
        // Held until the event is queued, so that whoever names a queue pair too late finds it.
        let flushed_at_end = lock(&self.flushed_at_end);
        // A rejection can overtake this end's word that it is ready.
        let ends = matches!(event, cm::Event::Disconnected { .. } | cm::Event::Rejected { .. });
        if let Some(qp) = flushed_at_end.as_ref().filter(|_| ends) {
            // These fail only if the device has gone, which has flushed everything.
            _ = qp.context().drain().and_then(|()| fail(Some(qp)));
            let agreement = Request::On(number, Action::Disconnect);
            _ = self.engine.client().tell(protocol::Request::Cm(agreement));
        }
        self.inbox.push(Event::Remote(event));
    }

    fn sought(&self, peer: Gid, found: bool) {
        self.inbox.push(match found {
            true => Event::AddressResolved,
            false => Event::AddressError(Error::Absent(peer)),
        });
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        let Ok(state) = self.state() else { return };
        lock(&self.line.flushed_at_end).take();
        self.line.inbox.redirect(None);
        let Some(number) = state.number else { return };
        self.engine().switchboard.remove(number);
        // Another process may bind a listener's port as soon as this returns. A daemon that cannot
        // be told has nothing to free.
        _ = match state.role {
            Role::Listener => self.call(&state, Action::Destroy).map(drop),
            _ => self.tell(&state, Action::Destroy),
        };
    }
}
