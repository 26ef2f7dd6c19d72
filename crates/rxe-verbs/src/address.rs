//! The way to a peer.

use rxe_core::link::Route;
use rxe_runtime::{Context, Destination};

use crate::{Error, Gid, Pd, Result};

/// The way to a host or a multicast group, for [datagrams](crate::Request::to).
#[derive(Clone, Debug)]
pub struct AddressHandle {
    pub(crate) route: Route,
}

impl AddressHandle {
    /// Where it leads.
    pub fn gid(&self) -> Gid {
        self.route.destination
    }
}

/// What the IP headers of outgoing packets say.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct RouteOptions {
    gid_index: Option<usize>,
    traffic_class: u8,
    hop_limit: Option<u8>,
}

impl RouteOptions {
    /// Sends from this entry of the GID table. By default it is the first that suits the peer.
    pub fn gid_index(self, index: usize) -> Self {
        Self { gid_index: Some(index), ..self }
    }

    /// Sets the IPv4 TOS or IPv6 traffic class. The default is 0.
    pub fn traffic_class(self, traffic_class: u8) -> Self {
        Self { traffic_class, ..self }
    }

    /// Sets the hop limit for multicast. The default is 1; unicast uses the system's.
    pub fn hop_limit(self, hop_limit: u8) -> Self {
        Self { hop_limit: Some(hop_limit), ..self }
    }

    pub(crate) fn route(self, context: &Context, gid: Gid) -> Result<Route> {
        let source_index = match self.gid_index {
            Some(index) => index,
            None => {
                let gids = context.info().map_err(Error::runtime)?.gids;
                let first = |suits: &dyn Fn(Gid) -> bool| {
                    gids.iter().position(|ours| ours.is_some_and(suits))
                };
                first(&|ours| scope(ours) == scope(gid))
                    .or_else(|| first(&|ours| ours.is_ipv4() == gid.is_ipv4()))
                    .unwrap_or(0)
            }
        };
        let (traffic_class, hop_limit) = (self.traffic_class, self.hop_limit.unwrap_or(1));
        context
            .route(Destination { gid, source_index, traffic_class, hop_limit })
            .map_err(Error::runtime)
    }
}

/// Whether an address is IPv4, and whether it is IPv6 link-local.
fn scope(gid: Gid) -> (bool, bool) {
    (gid.is_ipv4(), std::net::Ipv6Addr::from(gid.0).is_unicast_link_local())
}

impl Pd {
    /// Makes the way to a GID or an IP address.
    pub fn create_address_handle(&self, to: impl Into<Gid>) -> Result<AddressHandle> {
        self.create_address_handle_with(to, RouteOptions::default())
    }

    /// Makes the way to a GID or an IP address, with options.
    pub fn create_address_handle_with(
        &self,
        to: impl Into<Gid>,
        options: RouteOptions,
    ) -> Result<AddressHandle> {
        options.route(self.inner.context(), to.into()).map(|route| AddressHandle { route })
    }
}
