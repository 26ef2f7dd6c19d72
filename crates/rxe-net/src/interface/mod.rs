//! The network interfaces of this namespace, and word of changes to them.

mod gids;
mod proof;
mod watch;

use std::io;
use std::net::IpAddr;

use rxe_core::Gid;

use crate::netlink::{Netlink, RouteQuery};

pub use crate::netlink::links::Interface;
pub use gids::{ESCAPE_INDEX, GidTable, MAX_GIDS, Readers};
pub use proof::await_proof;
pub use watch::Watcher;

impl Interface {
    /// Lists the interfaces of the calling thread's network namespace.
    pub fn all() -> io::Result<Vec<Self>> {
        const ATTEMPTS: usize = 100;
        let mut netlink = Netlink::open()?;
        let is_torn = |error: &io::Error| error.kind() == io::ErrorKind::Interrupted;
        (1..ATTEMPTS)
            .map(|_| Self::list(&mut netlink))
            .find(|listing| !listing.as_ref().is_err_and(is_torn))
            .unwrap_or_else(|| Self::list(&mut netlink))
    }

    fn list(netlink: &mut Netlink) -> io::Result<Vec<Self>> {
        let mut interfaces = netlink.links()?;
        netlink.addresses(|index, address, proven| {
            if let Some(owner) = interfaces.iter_mut().find(|interface| interface.index == index) {
                if proven {
                    owner.addresses.push(address);
                } else if Gid::from(address).is_link_local() {
                    owner.unproven_link_local.push(address);
                }
            }
        })?;
        Ok(interfaces)
    }
}

/// The index of the interface that the route to `destination` leaves by, or `None` for an address
/// of this host. The source address does not tell: several interfaces may have the same.
pub fn leading_to(destination: IpAddr) -> io::Result<Option<u32>> {
    let route =
        Netlink::open()?.route(RouteQuery { destination, source: None, interface: None })?;
    Ok((!route.local).then_some(route.interface))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_listed_once_with_its_address_and_mtu() {
        let mut found = Interface::all().unwrap();
        found.retain(|interface| interface.loopback);
        let [loopback] = &found[..] else { panic!("{found:?}") };
        assert!(loopback.up && loopback.mtu >= 1280);
        assert!(loopback.addresses.contains(&IpAddr::from([127, 0, 0, 1])));
    }
}
