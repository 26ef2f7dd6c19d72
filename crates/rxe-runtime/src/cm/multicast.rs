//! Multicast groups. On RoCE no manager is asked: attaching a queue pair joins the IP group.

use rxe_core::Gid;
use rxe_core::cm::Path;
use rxe_core::link::Route;

use super::state::State;
use super::{Event, Id, Membership};
use crate::{Error, Qp};

impl Id {
    /// Queues [`Event::Joined`]. Absorbing that attaches the queue pair, if there is one by then.
    pub fn join(&self, group: Gid, send_only: bool, token: usize) -> Result<(), Error> {
        let mut state = self.state()?;
        let path = state.addresses.path.ok_or(Error::Cm("the identifier has no device"))?;
        if !group.is_multicast() {
            return Err(Error::NotMulticast(group));
        }
        if group.is_ipv4() != path.route.source.is_ipv4() {
            return Err(Error::Cm("the group is of another IP version than the identifier"));
        }
        let (traffic_class, hop_limit) = (state.options.traffic_class, Path::HOP_LIMIT);
        let route = Route { destination: group, traffic_class, hop_limit, ..path.route };
        let membership = Membership { route, send_only, token };
        state.groups.push(membership);
        self.raise(Event::Joined(membership));
        Ok(())
    }

    /// Undoes one [`join`](Self::join). Returns whether there was one.
    pub fn leave(&self, group: Gid, qp: Option<&Qp>) -> Result<bool, Error> {
        let groups = &mut self.state()?.groups;
        let is_it = |membership: &Membership| membership.route.destination == group;
        let Some(place) = groups.iter().position(is_it) else { return Ok(false) };
        groups.swap_remove(place);
        if let Some(qp) = qp.filter(|_| !groups.iter().any(is_it)) {
            // It is not attached if it only sends, or if the event was not read.
            _ = qp.detach_multicast(group);
        }
        Ok(true)
    }

    /// Detaches a queue pair that is about to be destroyed from every joined group.
    pub fn detach(&self, qp: &Qp) -> Result<(), Error> {
        self.state()?
            .groups
            .iter()
            .for_each(|group| _ = qp.detach_multicast(group.route.destination));
        Ok(())
    }
}

impl State {
    pub(super) fn attach(&self, membership: Membership, qp: Option<&Qp>) -> Event {
        let receiver = qp.filter(|_| !membership.send_only && self.groups.contains(&membership));
        match receiver.map(|qp| qp.attach_multicast(membership.route.destination)) {
            Some(Err(error)) => Event::JoinError(membership, error),
            _ => Event::Joined(membership),
        }
    }
}
