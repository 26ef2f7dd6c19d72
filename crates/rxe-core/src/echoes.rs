//! Keeps a queue pair's own multicast from it, if it has asked for that.

use rustc_hash::FxHashSet;

use crate::qp::Arrival;
use crate::{Gid, Qpn};

/// The queue pairs of a shard that do not want what they send to their groups.
#[derive(Default)]
pub struct Echoes {
    blocked: FxHashSet<Qpn>,
    /// Another host may have a queue pair of the same number.
    own_addresses: Vec<Gid>,
}

impl Echoes {
    /// Adds a queue pair, until it is destroyed.
    pub fn block(&mut self, qpn: Qpn) {
        self.blocked.insert(qpn);
    }

    /// Says which addresses the port has.
    pub fn set_own_addresses(&mut self, addresses: impl IntoIterator<Item = Gid>) {
        self.own_addresses = addresses.into_iter().collect();
    }

    pub(crate) fn forget(&mut self, qpn: Qpn) {
        self.blocked.remove(&qpn);
    }

    pub(crate) fn withholds(&self, arrival: &Arrival<'_>, member: Qpn) -> bool {
        arrival.packet.headers.deth.source == member
            && self.blocked.contains(&member)
            && self.own_addresses.contains(&arrival.route.source)
    }
}
