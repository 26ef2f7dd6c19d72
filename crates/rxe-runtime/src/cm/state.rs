//! What is known of an ID.

use std::net::SocketAddr;

use rxe_control::cm::{Action, Request};
use rxe_core::cm::{self, Binding, Offer, Path, PortSpace, Terms};
use rxe_core::limits::READ_DEPTH;
use rxe_core::wire::RnrTimer;

use super::Membership;
use crate::Error;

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

impl State {
    /// That of an ID which a peer's request has made.
    pub(super) fn requested(
        number: cm::Id,
        local: SocketAddr,
        peer: SocketAddr,
        terms: Terms,
    ) -> Self {
        let addresses = Addresses { local: Some(local), peer: Some(peer), path: Some(terms.path) };
        let mut state =
            Self { number: Some(number), role: Role::Passive, addresses, ..Self::default() };
        state.agree(terms);
        state
    }

    /// Takes the peer's terms, and as deep a queue of READs each way as it asks for.
    pub(super) fn agree(&mut self, terms: Terms) {
        let most = READ_DEPTH.max as u8;
        let Offer { initiator_depth, responder_resources, .. } = terms.peer;
        self.depths = (initiator_depth.min(most), responder_resources.min(most));
        self.terms = Some(terms);
    }

    pub(super) fn binding(&self, space: PortSpace, address: SocketAddr) -> Binding {
        let Options { reuse, v6_only, .. } = self.options;
        Binding { space, address, reuse, v6_only }
    }

    pub(super) fn request(&self, action: Action) -> Result<Request, Error> {
        Ok(Request::On(self.number.ok_or(Error::Cm("the identifier has no address"))?, action))
    }
}
