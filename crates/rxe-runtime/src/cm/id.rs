//! An ID's addresses and lifetime.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rxe_control::cm::{Action, Reply, Request};
use rxe_control::protocol::{self, SEEK_REVISION};
use rxe_core::cm::{self, Binding, Offer, Path, PortSpace, Terms};
use rxe_core::limits::READ_DEPTH;
use rxe_core::wire::RnrTimer;
use rxe_net::NextHop;

use super::channel::Inbox;
use super::{Channel, Event, Membership, Taken};
use crate::{Engine, Error, Qp, lock};

/// A listener, one end of a connection, or a user of datagram services. Dropping it tells the peer.
pub struct Id {
    pub(super) engine: Arc<Engine>,
    inbox: Arc<Inbox>,
    state: Mutex<State>,
}

/// What an ID is bound to, as far as that is settled.
#[derive(Clone, Copy, Debug, Default)]
pub struct Addresses {
    /// Its own address.
    pub local: Option<SocketAddr>,
    /// The peer's address.
    pub peer: Option<SocketAddr>,
    /// The path to the peer, or before there is a peer, from its own address to itself.
    pub path: Option<Path>,
}

/// Choices that count if they are made before the step that they affect.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// See [`Binding::reuse`].
    pub reuse: bool,
    /// See [`Binding::v6_only`].
    pub v6_only: bool,
    /// The TOS or traffic class of both ends, if this is the active one.
    pub traffic_class: u8,
    /// The code of the ACK timeout, in place of the agreed one.
    pub ack_timeout: Option<u8>,
    /// How long the peer waits when no receive is posted. The default is Linux's, the longest.
    pub rnr_timer: RnrTimer,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Role {
    #[default]
    Undecided,
    Listener,
    Active,
    Passive,
}

#[derive(Default)]
pub(super) struct State {
    /// The control plane's name for it, from the time that it is bound.
    pub number: Option<cm::Id>,
    pub role: Role,
    pub addresses: Addresses,
    pub options: Options,
    pub terms: Option<Terms>,
    /// How many READs and atomics this end serves, and how many it issues.
    pub depths: (u8, u8),
    /// Whether the application has been told that the connection is over.
    pub ended: bool,
    /// Whether the application has accepted or rejected the request.
    pub answered: bool,
    pub groups: Vec<Membership>,
}

impl Id {
    /// An ID that is not bound yet, whose events go to `channel`.
    pub fn new(channel: &Channel) -> Result<Self, Error> {
        channel.check_process()?;
        Error::unless_room(0, "an ID")?;
        let engine = Arc::clone(&channel.engine);
        let id = Self { engine, inbox: Inbox::new(), state: Mutex::default() };
        id.inbox.redirect(Some(channel));
        Ok(id)
    }

    pub(super) fn requested(
        engine: &Arc<Engine>,
        number: cm::Id,
        local: SocketAddr,
        peer: SocketAddr,
        terms: Terms,
    ) -> Self {
        let addresses = Addresses { local: Some(local), peer: Some(peer), path: Some(terms.path) };
        let mut state =
            State { number: Some(number), role: Role::Passive, addresses, ..State::default() };
        state.agree(terms);
        let inbox = Inbox::new();
        engine.cm.insert(number, &inbox);
        Self { engine: Arc::clone(engine), inbox, state: Mutex::new(state) }
    }

    /// The engine that it belongs to.
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// Sets what names it in a [`Delivery`](super::Delivery).
    pub fn set_token(&self, token: usize) {
        self.inbox.token.store(token, Relaxed);
    }

    /// Moves its waiting events, and all later ones, to `channel`.
    pub fn migrate(&self, channel: &Channel) -> Result<(), Error> {
        self.leave_for(Some(channel)).map(drop)
    }

    /// As [`migrate`](Self::migrate), or with no channel discards them.
    pub fn leave_for(&self, channel: Option<&Channel>) -> Result<Taken, Error> {
        self.engine.birth.check().and(channel.map_or(Ok(()), Channel::check_process))?;
        Ok(self.inbox.redirect(channel))
    }

    /// Waits a while for the readers of some events to be done with them, and says whether they are.
    pub fn await_receipts(&self, taken: Taken, patience: Duration) -> bool {
        self.inbox.await_receipts(taken, patience)
    }

    /// Queues an event of the application's own making.
    pub fn raise(&self, event: Event) {
        self.inbox.push(event);
    }

    /// Has the end of the connection flush `qp` and be agreed to at once, whether or not anyone
    /// takes the event. If the end has come already, its event is waiting when this returns.
    ///
    /// The ID lets go of `qp` when it is dropped, and no later.
    pub fn flush_at_end(&self, qp: Arc<Qp>) {
        *lock(&self.inbox.flushed_at_end) = Some(qp);
    }

    /// Returns once the event is waiting, if [the end](Self::flush_at_end) has flushed anything.
    pub fn await_end_in_hand(&self) {
        if self.engine.birth.check().is_ok() {
            drop(lock(&self.inbox.flushed_at_end));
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
            _ if !self.engine.client().knows(SEEK_REVISION)? => {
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
        self.engine.cm.insert(id, &self.inbox);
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
        self.engine.cm.insert(id, &self.inbox);
        state.number = Some(id);
        state.addresses = Addresses { local: Some(local), peer: Some(peer), path: Some(path) };
        Ok(path)
    }

    /// Queues [`Event::AddressResolved`] once the resolved peer, or the router to it, is known to be
    /// on the link, or else [`Event::AddressError`] after `timeout_ms`.
    pub fn seek(&self, timeout_ms: u32) -> Result<(), Error> {
        let state = self.state()?;
        let path = state.addresses.path.ok_or(Error::Cm("the identifier has no device"))?;
        let device = self.engine.device(path.device.into());
        let interface = device.and_then(|device| Some(device.info().ok()?.ifindex));
        let (source, destination) = (path.route.source.ip(), path.route.destination.ip());
        let unknown = |interface| NextHop { interface, source, destination }.is_unknown();
        if interface.is_none_or(unknown) && self.engine.client().knows(SEEK_REVISION)? {
            return self.tell(&state, Action::Seek { timeout_ms });
        }
        self.raise(Event::AddressResolved);
        Ok(())
    }

    pub(super) fn state(&self) -> Result<MutexGuard<'_, State>, Error> {
        self.engine.birth.check().map(|()| lock(&self.state))
    }

    pub(super) fn call(&self, state: &State, action: Action) -> Result<Reply, Error> {
        self.request(state.request(action)?)
    }

    /// For a step that fails only if the connection has ended, which an event then reports.
    pub(super) fn tell(&self, state: &State, action: Action) -> Result<(), Error> {
        Ok(self.engine.client().tell(protocol::Request::Cm(state.request(action)?))?)
    }

    fn request(&self, request: Request) -> Result<Reply, Error> {
        match self.engine.client().call(protocol::Request::Cm(request))? {
            protocol::Reply::Cm(reply) => Ok(reply),
            _ => Err(rxe_control::Error::Protocol.into()),
        }
    }
}

impl State {
    /// Takes the peer's terms, and as deep a queue of READs each way as it asks for.
    pub(super) fn agree(&mut self, terms: Terms) {
        let most = READ_DEPTH.max as u8;
        let Offer { initiator_depth, responder_resources, .. } = terms.peer;
        self.depths = (initiator_depth.min(most), responder_resources.min(most));
        self.terms = Some(terms);
    }

    fn binding(&self, space: PortSpace, address: SocketAddr) -> Binding {
        let Options { reuse, v6_only, .. } = self.options;
        Binding { space, address, reuse, v6_only }
    }

    fn request(&self, action: Action) -> Result<Request, Error> {
        Ok(Request::On(self.number.ok_or(Error::Cm("the identifier has no address"))?, action))
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        let Ok(state) = self.state() else { return };
        lock(&self.inbox.flushed_at_end).take();
        self.inbox.redirect(None);
        let Some(number) = state.number else { return };
        self.engine.cm.remove(number);
        // Another process may bind a listener's port as soon as this returns. A daemon that cannot
        // be told has nothing to free.
        _ = match state.role {
            Role::Listener => self.call(&state, Action::Destroy).map(drop),
            _ => self.tell(&state, Action::Destroy),
        };
    }
}
