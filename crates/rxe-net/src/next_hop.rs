//! Whether the neighbour on the way to a peer is there.

use std::cell::Cell;
use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use crate::netlink::{Neighbour, Netlink, RouteQuery};

const DISCARD_PORT: u16 = 9;
/// For how long a thread that makes many connections to one peer need not ask about it again.
const MEMORY: Duration = Duration::from_millis(20);

thread_local! {
    static KNOWN: Cell<Option<(NextHop, Instant)>> = const { Cell::new(None) };
}

/// The way to a peer, whose first step is the peer itself or a router.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NextHop {
    /// The index of the interface.
    pub interface: u32,
    /// This end.
    pub source: IpAddr,
    /// The other end.
    pub destination: IpAddr,
}

impl NextHop {
    /// Whether the kernel has yet to learn the neighbour's hardware address. Where it cannot be
    /// asked, the answer is no.
    pub fn is_unknown(&self) -> bool {
        if KNOWN.get().is_some_and(|(hop, since)| hop == *self && since.elapsed() < MEMORY) {
            return false;
        }
        let unknown = self.neighbour().is_ok_and(|neighbour| neighbour != Neighbour::Known);
        KNOWN.set((!unknown).then(|| (*self, Instant::now())));
        unknown
    }

    /// Has the kernel search for the neighbour if need be, and says whether it is searching. A link
    /// with no hardware addresses never is.
    pub fn is_sought(&self) -> bool {
        let neighbour = match self.neighbour() {
            Ok(Neighbour::Unknown) => self.scout().and_then(|()| self.neighbour()),
            known => known,
        };
        neighbour.is_ok_and(|neighbour| neighbour == Neighbour::Sought)
    }

    fn neighbour(&self) -> io::Result<Neighbour> {
        let Self { interface, source, destination } = *self;
        if source == destination || destination.is_multicast() {
            return Ok(Neighbour::Known);
        }
        let mut netlink = Netlink::open()?;
        let query = RouteQuery { destination, source: Some(source), interface: Some(interface) };
        match netlink.route(query)? {
            route if route.local => Ok(Neighbour::Known),
            route => netlink.neighbour(route.interface, route.gateway.unwrap_or(destination)),
        }
    }

    /// Without privileges, only a packet starts a search. This one is empty.
    fn scout(&self) -> io::Result<()> {
        let at = |ip, port| match ip {
            IpAddr::V4(_) => SocketAddr::new(ip, port),
            IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, self.interface).into(),
        };
        let (from, to) = (at(self.source, 0), at(self.destination, DISCARD_PORT));
        let socket = Socket::new(Domain::for_address(to), Type::DGRAM.nonblocking(), None)?;
        // Where this is refused, the routing table chooses.
        _ = socket.bind_device_by_index_v4(NonZeroU32::new(self.interface));
        socket.bind(&from.into())?;
        socket.send_to(&[], &to.into()).map(drop)
    }
}
