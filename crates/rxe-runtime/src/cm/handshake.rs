//! Making and ending a connection, with the queue pair kept in step.
//!
//! Each step takes the queue pair, or none if the application moves its own by [`Id::changes`].

use rxe_control::cm::Action;
use rxe_core::Qpn;
use rxe_core::cm::mad::room;
use rxe_core::cm::{self, Offer, Path, RejectReason, Terms, Transport};
use rxe_core::limits::{READ_DEPTH, Range, TIMER_CODE};
use rxe_core::qp;

use super::flush::fail;
use super::state::{Role, State};
use super::{Event, Id};
use crate::{Error, Qp};

impl Id {
    /// Asks the resolved peer for a connection, or for its datagram service.
    pub fn connect(&self, offer: Offer) -> Result<(), Error> {
        let mut state = self.state()?;
        if state.addresses.peer.is_none() || state.role != Role::Undecided || state.ended {
            return Err(Error::Cm("connecting needs a resolved address, and works once"));
        }
        check(&offer, if offer.transport == Transport::Ud { room::LOOKUP } else { room::REQUEST })?;
        let traffic_class = state.options.traffic_class;
        // The code for "never" would give the passive side the shortest timeout there is.
        let ack_timeout = match state.options.ack_timeout {
            Some(0) => TIMER_CODE.max as u8,
            chosen => chosen.unwrap_or(Path::ACK_TIMEOUT),
        };
        self.propose(&state, offer.qpn, Action::Connect { offer, traffic_class, ack_timeout })?;
        state.role = Role::Active;
        Ok(())
    }

    /// Makes the queue pair ready, and then accepts the request.
    pub fn accept(&self, offer: Offer, qp: Option<&Qp>) -> Result<(), Error> {
        let mut state = self.state()?;
        let open = state.role == Role::Passive && !state.answered && !state.ended;
        let Some(terms) = state.terms.as_ref().filter(|_| open) else {
            return Err(Error::Cm("the identifier has no request that awaits an answer"));
        };
        let datagram = terms.peer.transport == Transport::Ud;
        check(&offer, if datagram { room::LOOKUP_REPLY } else { room::REPLY })?;
        state.depths = (offer.responder_resources, offer.initiator_depth);
        qp.filter(|_| !datagram).map_or(Ok(()), |qp| state.make_ready(qp))?;
        self.propose(&state, offer.qpn, Action::Accept(offer)).map(|()| state.answered = true)
    }

    /// The daemon refuses another process's queue pair, so it is waited for unless `qpn` is ours.
    fn propose(&self, state: &State, qpn: Qpn, action: Action) -> Result<(), Error> {
        let device = state.addresses.path.and_then(|path| self.engine().device(path.device.into()));
        match device.is_some_and(|device| device.drivers().any(|own| own.slot == qpn.slot())) {
            true => self.tell(state, action),
            false => self.call(state, action).map(drop),
        }
    }

    /// Refuses the request, or the reply.
    pub fn reject(&self, reason: RejectReason, private_data: &[u8]) -> Result<(), Error> {
        let mut state = self.state()?;
        self.call(&state, Action::Reject(reason, private_data.into()))
            .map(|_| state.answered = true)
    }

    /// Says that the application's own queue pair is ready, or on the passive side that data has
    /// arrived on it.
    pub fn establish(&self) -> Result<(), Error> {
        self.call(&*self.state()?, Action::Establish).map(drop)
    }

    /// Flushes the queue pair and ends the connection, or agrees to the peer's ending it.
    /// Returns whether the event that says it is over has yet to be taken.
    pub fn disconnect(&self, qp: Option<&Qp>) -> Result<bool, Error> {
        let state = self.state()?;
        if !matches!(state.role, Role::Active | Role::Passive) {
            return Err(Error::Cm("the identifier has no connection"));
        }
        // An acknowledgement that has arrived should complete its send, and not see it flushed.
        self.drain(&state);
        fail(qp)?;
        self.tell(&state, Action::Disconnect).map(|()| !state.ended)
    }

    /// Does what an event of this ID's calls for, and returns what to tell the application.
    pub fn absorb(&self, event: Event, qp: Option<&Qp>) -> Result<Event, Error> {
        let mut state = self.state()?;
        match event {
            Event::Requested(ref request) => _ = request.tell(&*request.state()?, Action::Take),
            Event::Remote(cm::Event::Accepted(terms)) => {
                // Only the event needs the private data, and the ID may last for ever.
                let peer = Offer { private_data: Vec::new(), ..terms.peer };
                state.agree(Terms { peer, ..terms });
                return Ok(match qp.map(|qp| self.complete(&state, qp)) {
                    None => Event::Remote(cm::Event::Accepted(terms)),
                    Some(Ok(())) => Event::Connected(terms),
                    Some(Err(error)) => Event::ConnectError(error),
                });
            }
            Event::Remote(cm::Event::Rejected { .. } | cm::Event::Unreachable) => {
                state.ended = true;
                _ = fail(qp.filter(|qp| qp.kind() != qp::QpKind::Ud));
            }
            // The news came by another way than the peer's last packets, and may have passed them.
            Event::Remote(cm::Event::Disconnected { .. }) => {
                state.ended = true;
                self.drain(&state);
            }
            Event::Remote(cm::Event::DeviceRemoved) => state.ended = true,
            Event::Joined(membership) => return Ok(state.attach(membership, qp)),
            _ => {}
        }
        Ok(event)
    }

    /// Makes the active side's queue pair ready, and tells the peer how that went.
    fn complete(&self, state: &State, qp: &Qp) -> Result<(), Error> {
        state.make_ready(qp).inspect_err(|_| {
            _ = fail(Some(qp));
            _ = self.tell(state, Action::Reject(RejectReason::APPLICATION, Vec::new()));
        })?;
        self.tell(state, Action::Establish)
    }

    fn drain(&self, state: &State) {
        let device = state.addresses.path.and_then(|path| self.engine().device(path.device.into()));
        // A lost device has nothing left to drain.
        device.iter().flat_map(|device| device.drivers()).for_each(|driver| _ = driver.drain());
    }
}

/// Makes the control plane's checks here, which saves waiting for its reply.
fn check(offer: &Offer, room: u8) -> Result<(), Error> {
    READ_DEPTH.check(offer.responder_resources.max(offer.initiator_depth))?;
    let len = u32::try_from(offer.private_data.len()).unwrap_or(u32::MAX);
    Ok(Range::new("the length of this private data", 0, room.into()).check(len).map(drop)?)
}
