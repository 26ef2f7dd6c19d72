//! Interfaces, their addresses and their queueing disciplines.

use std::io;
use std::net::IpAddr;

use super::Netlink;
use super::message::{Request, address, attribute, text, word};

/// The lengths of `ifinfomsg`, `ifaddrmsg` and `tcmsg`. Each has the interface's index at byte 4.
const LINK_LEN: usize = 16;
const ADDRESS_LEN: usize = 8;
const QUEUE_LEN: usize = 20;
const INDEX_AT: usize = 4;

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
    /// The link-local addresses that cannot yet, because duplicate address detection is under way.
    pub unproven_link_local: Vec<IpAddr>,
}

impl Netlink {
    /// Every interface, without its addresses.
    pub fn links(&mut self) -> io::Result<Vec<Interface>> {
        let mut links = Vec::new();
        let request = Request::all(libc::RTM_GETLINK, &[0; LINK_LEN]);
        self.ask(request, |body| links.extend(link(body)))?;
        Ok(links)
    }

    pub fn link_mtu(&mut self, index: u32) -> io::Result<u32> {
        let mut structure = [0; LINK_LEN];
        structure[INDEX_AT..][..4].copy_from_slice(&index.to_ne_bytes());
        self.get(Request::one(libc::RTM_GETLINK, &structure), mtu)
    }

    /// Passes each address to `each`, with its interface's index and whether it can be a packet's
    /// source yet.
    pub fn addresses(&mut self, mut each: impl FnMut(u32, IpAddr, bool)) -> io::Result<()> {
        self.ask(Request::all(libc::RTM_GETADDR, &[0; ADDRESS_LEN]), |body| {
            if let Some((index, (address, proven))) = word(body, INDEX_AT).zip(own_address(body)) {
                each(index, address, proven);
            }
        })
    }

    /// Passes the kind of each queueing discipline to `each`, with its interface's index.
    pub fn disciplines(&mut self, mut each: impl FnMut(u32, &[u8])) -> io::Result<()> {
        self.ask(Request::all(libc::RTM_GETQDISC, &[0; QUEUE_LEN]), |body| {
            let kind = attribute(body, QUEUE_LEN, libc::TCA_KIND);
            if let Some((index, kind)) = word(body, INDEX_AT).zip(kind) {
                each(index, text(kind));
            }
        })
    }
}

fn link(body: &[u8]) -> Option<Interface> {
    let flags = word(body, 8)?;
    let has = |wanted: i32| flags & wanted as u32 == wanted as u32;
    let mut mac = [0; 6];
    let hardware = attribute(body, LINK_LEN, libc::IFLA_ADDRESS).unwrap_or_default();
    mac.iter_mut().zip(hardware).for_each(|(to, from)| *to = *from);
    Some(Interface {
        name: String::from_utf8_lossy(text(attribute(body, LINK_LEN, libc::IFLA_IFNAME)?)).into(),
        index: word(body, INDEX_AT)?,
        mac,
        mtu: mtu(body)?,
        up: has(libc::IFF_UP | libc::IFF_RUNNING),
        loopback: has(libc::IFF_LOOPBACK),
        addresses: Vec::new(),
        unproven_link_local: Vec::new(),
    })
}

fn mtu(body: &[u8]) -> Option<u32> {
    word(attribute(body, LINK_LEN, libc::IFLA_MTU)?, 0)
}

fn own_address(body: &[u8]) -> Option<(IpAddr, bool)> {
    let &[family, _, flags, _] = body.first_chunk()?;
    let has = |flag| u32::from(flags) & flag != 0;
    // An IPv6 address is no source until duplicate address detection passes, unless it is optimistic.
    let unproven = has(libc::IFA_F_TENTATIVE) && !has(libc::IFA_F_OPTIMISTIC);
    let is_ip = matches!(i32::from(family), libc::AF_INET | libc::AF_INET6);
    // On a point-to-point link the second is the other end's.
    let own = [libc::IFA_LOCAL, libc::IFA_ADDRESS]
        .into_iter()
        .find_map(|kind| attribute(body, ADDRESS_LEN, kind))?;
    Some((address(own)?, !unproven)).filter(|_| is_ip && !has(libc::IFA_F_DADFAILED))
}
