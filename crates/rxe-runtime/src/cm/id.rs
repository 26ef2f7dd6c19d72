//! An ID's addresses and lifetime.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use rxe_control::cm::{Action, Reply, Request};
use rxe_control::protocol;
use rxe_core::cm::{self, Binding, Path, PortSpace, Terms};
use rxe_core::wire::RnrTimer;

use super::channel::Inbox;
use super::{Channel, Event, Membership};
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
        self.engine.birth.check().and(channel.check_process())?;
        self.inbox.redirect(Some(channel));
        Ok(())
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
        change(&mut self.state()?.options);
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

    /// Withdraws its waiting events, and waits until the readers of its others are done with them.
    pub fn close(&self) {
        if self.engine.birth.check().is_ok() {
            self.inbox.redirect(None);
            self.inbox.await_receipts();
        }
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
