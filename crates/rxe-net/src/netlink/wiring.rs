//! Making interfaces and giving them addresses, which takes `CAP_NET_ADMIN`.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::Netlink;
use super::links::Interface;
use super::message::Request;

const CREATE: i32 = libc::NLM_F_CREATE | libc::NLM_F_EXCL;
const VETH_INFO_PEER: u16 = 1;
const IFLA_BR_MCAST_SNOOPING: u16 = 23;

/// Changes the network namespace that it was opened in, wherever its thread has gone since.
pub struct Wiring(Netlink);

impl Wiring {
    /// For the calling thread's namespace.
    pub fn open() -> io::Result<Self> {
        Netlink::open().map(Self)
    }

    /// Makes a bridge that is up, and sends multicast to all its ports.
    pub fn add_bridge(&mut self, name: &str) -> io::Result<()> {
        let request = link(name, CREATE, true)?;
        self.order(of_kind(request, "bridge", |data| data.with(IFLA_BR_MCAST_SNOOPING, &[0])))
    }

    /// Makes a veth pair, whose second end is in another `namespace`.
    pub fn add_veth(&mut self, name: &str, peer: &str, namespace: BorrowedFd) -> io::Result<()> {
        let (peer, namespace) = (checked(peer)?, namespace.as_raw_fd().to_ne_bytes());
        self.order(of_kind(link(name, CREATE, false)?, "veth", |data| {
            data.with_nested(VETH_INFO_PEER, &link_structure(false), |end| {
                end.with(libc::IFLA_IFNAME, peer).with(libc::IFLA_NET_NS_FD, &namespace)
            })
        }))
    }

    /// Sets an interface's hardware address.
    pub fn set_mac(&mut self, name: &str, mac: [u8; 6]) -> io::Result<()> {
        self.order(link(name, 0, false)?.with(libc::IFLA_ADDRESS, &mac))
    }

    /// Sets the largest IP packet that an interface carries.
    pub fn set_mtu(&mut self, name: &str, mtu: u32) -> io::Result<()> {
        self.order(link(name, 0, false)?.with(libc::IFLA_MTU, &mtu.to_ne_bytes()))
    }

    /// Sets how many packets may wait to leave by an interface.
    pub fn set_queue_len(&mut self, name: &str, packets: u32) -> io::Result<()> {
        self.order(link(name, 0, false)?.with(libc::IFLA_TXQLEN, &packets.to_ne_bytes()))
    }

    /// Turns an interface on. Its carrier may follow a moment later.
    pub fn bring_up(&mut self, name: &str) -> io::Result<()> {
        self.order(link(name, 0, true)?)
    }

    /// Whether an interface is on and has its carrier.
    pub fn is_up(&mut self, name: &str) -> io::Result<bool> {
        Ok(self.find(name)?.up)
    }

    /// Makes an interface a port of a bridge.
    pub fn plug(&mut self, name: &str, bridge: &str) -> io::Result<()> {
        let bridge = self.find(bridge)?.index.to_ne_bytes();
        self.order(link(name, 0, false)?.with(libc::IFLA_MASTER, &bridge))
    }

    /// Adds an address, without looking for another holder of it.
    pub fn add_address(&mut self, name: &str, address: IpAddr, prefix_len: u8) -> io::Result<()> {
        let family = if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        let mut structure = [family as u8, prefix_len, libc::IFA_F_NODAD as u8, 0, 0, 0, 0, 0];
        structure[4..].copy_from_slice(&self.find(name)?.index.to_ne_bytes());
        let request = Request::change(libc::RTM_NEWADDR, CREATE, &structure);
        self.order(request.with_address(libc::IFA_LOCAL, address))
    }

    fn find(&mut self, name: &str) -> io::Result<Interface> {
        let found = self.0.links()?.into_iter().find(|link| link.name == name);
        found.ok_or(io::Error::from_raw_os_error(libc::ENODEV))
    }

    fn order(&mut self, request: Request) -> io::Result<()> {
        self.0.ask(request, |_| {})
    }
}

fn link(name: &str, flags: i32, up: bool) -> io::Result<Request> {
    let request = Request::change(libc::RTM_NEWLINK, flags, &link_structure(up));
    Ok(request.with(libc::IFLA_IFNAME, checked(name)?))
}

/// An `ifinfomsg`, which ends with the flags and a mask of those to change.
fn link_structure(up: bool) -> [u8; 16] {
    let flags = if up { libc::IFF_UP } else { 0 }.to_ne_bytes();
    let mut structure = [0; _];
    structure[8..].copy_from_slice([flags; 2].as_flattened());
    structure
}

fn of_kind(request: Request, kind: &str, data: impl FnOnce(Request) -> Request) -> Request {
    request.with_nested(libc::IFLA_LINKINFO, &[], |info| {
        info.with(libc::IFLA_INFO_KIND, kind.as_bytes()).with_nested(
            libc::IFLA_INFO_DATA,
            &[],
            data,
        )
    })
}

fn checked(name: &str) -> io::Result<&[u8]> {
    let fits = name.len() < libc::IFNAMSIZ;
    fits.then_some(name.as_bytes()).ok_or(io::Error::from_raw_os_error(libc::ENAMETOOLONG))
}
