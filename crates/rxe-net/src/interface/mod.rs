//! The network interfaces of this namespace, and word of changes to them.

mod gids;
mod mtu;
mod watch;

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddrV6, UdpSocket};

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;

pub use gids::{MAX_GIDS, assign_gids};
pub use watch::Watcher;

/// A network interface at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    /// The name, which can change.
    pub name: String,
    /// The index, which cannot.
    pub index: u32,
    /// The hardware address, or zeros if it has none.
    pub mac: [u8; 6],
    /// The largest IP packet that it carries.
    pub mtu: u32,
    /// Whether it is up and has a carrier.
    pub up: bool,
    /// Whether it is the loopback interface.
    pub loopback: bool,
    /// The addresses that can be a packet's source, in the kernel's order.
    pub addresses: Vec<IpAddr>,
}

impl Interface {
    /// Lists the interfaces of the calling thread's network namespace.
    pub fn all() -> io::Result<Vec<Self>> {
        let entries: Vec<InterfaceAddress> = getifaddrs()?.collect();
        let mut interfaces = Vec::new();
        for entry in &entries {
            // An interface with no hardware address, such as a tunnel, has an entry with none.
            let link = entry.address.as_ref().map(|address| address.as_link_addr());
            if matches!(link, Some(None)) {
                continue;
            }
            let mac = link.flatten().and_then(|link| link.addr()).unwrap_or_default();
            match Self::describe(entry, mac, &entries) {
                Ok(interface) => interfaces.push(interface),
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(interfaces)
    }

    fn describe(
        link: &InterfaceAddress,
        mac: [u8; 6],
        entries: &[InterfaceAddress],
    ) -> io::Result<Self> {
        let name = link.interface_name.as_str();
        let (index, mtu) = mtu::index_and_mtu(name)?;
        let mut addresses = Vec::new();
        // An IPv4 alias is listed under a label such as "eth0:1".
        let own = entries.iter().filter(|e| e.interface_name.split(':').next() == Some(name));
        for address in own.filter_map(|entry| entry.address.as_ref()) {
            if let Some(v4) = address.as_sockaddr_in() {
                addresses.push(v4.ip().into());
            } else if let Some(v6) = address.as_sockaddr_in6()
                && is_usable(v6.ip(), index)?
            {
                addresses.push(v6.ip().into());
            }
        }
        Ok(Self {
            name: name.to_owned(),
            index,
            mac,
            mtu,
            up: link.flags.contains(InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING),
            loopback: link.flags.contains(InterfaceFlags::IFF_LOOPBACK),
            addresses,
        })
    }
}

/// An IPv6 address cannot be bound, or be a source, until duplicate address detection passes.
fn is_usable(address: Ipv6Addr, index: u32) -> io::Result<bool> {
    match UdpSocket::bind(SocketAddrV6::new(address, 0, 0, index)) {
        Ok(_) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => Ok(false),
        Err(error) => Err(error),
    }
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
