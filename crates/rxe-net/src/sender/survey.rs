//! What the kernel says of the way to a destination.

use std::io;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::{Arc, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use rxe_core::link::{Route, SendError};

use crate::netlink::{Neighbour, Netlink, RouteQuery};
use crate::send_sockets::Shared;

/// The queueing disciplines that may cut a batch up, drop a part, and report success.
const CUTTERS: [&[u8]; 5] = [b"tbf", b"cake", b"netem", b"taprio", b"dualpi2"];
/// How long the list of the interfaces that have one is believed.
const CUTTERS_MEMORY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(super) struct Way {
    /// Whether the destination is an address of this host.
    pub local: bool,
    /// The interface that packets leave by.
    pub interface: u32,
    /// Whose hardware address they need.
    pub next_hop: Option<IpAddr>,
    pub standing: Standing,
    /// The route's own MTU.
    mtu: Option<u32>,
}

/// What the routing table says, where the kernel would take a packet without a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Routed,
    /// There is no route, and the kernel looks for the destination on the link.
    Unrouted,
    /// The route forbids it, or its link has no carrier.
    Barred {
        os_error: i32,
    },
}

/// Another shard is asking the kernel. Waiting for it could mean waiting for a preempted thread.
#[derive(Debug)]
pub(super) struct Engaged;

impl From<Engaged> for SendError {
    fn from(_: Engaged) -> Self {
        Self::Busy
    }
}

pub(super) struct Surveyor {
    pub shared: Arc<Shared>,
    /// The device's interface.
    pub interface: u32,
    /// By interface. Asking takes a lock that all of the system's network changes hold.
    link_mtus: Vec<(u32, u32)>,
    cutters: Vec<u32>,
    cutters_listed: Option<Instant>,
}

impl Surveyor {
    pub fn new(shared: Arc<Shared>, interface: u32) -> Self {
        Self { shared, interface, link_mtus: Vec::new(), cutters: Vec::new(), cutters_listed: None }
    }

    #[inline(never)]
    pub fn way(&self, route: &Route) -> Result<Way, Engaged> {
        let (source, destination) = (route.source.ip(), route.destination.ip());
        let plain = Way {
            local: destination == source || destination.is_loopback(),
            interface: self.interface,
            next_hop: None,
            standing: Standing::Routed,
            mtu: None,
        };
        if source.is_ipv4() != destination.is_ipv4() {
            return Ok(Way {
                standing: Standing::Barred { os_error: libc::EAFNOSUPPORT },
                ..plain
            });
        }
        Ok(match lock(&self.shared)? {
            Some(mut netlink) if !destination.is_multicast() => {
                look_up(&mut netlink, source, destination, plain)
            }
            _ => plain,
        })
    }

    /// Whether `source` is known not to be an address of this host.
    #[inline(never)]
    pub fn is_gone(&self, source: IpAddr) -> bool {
        let interface = is_link_local(source).then_some(self.interface);
        let query = RouteQuery { destination: source, source: None, interface };
        let Ok(Some(mut netlink)) = lock(&self.shared) else { return false };
        netlink.route(query).map_or_else(|error| is_no_route(&error), |route| !route.local)
    }

    /// The longest IP packet for `way`. Unless it must be `fresh`, the link's is from memory.
    #[inline(never)]
    pub fn mtu(&mut self, way: &Way, fresh: bool) -> Result<Option<NonZeroU32>, Engaged> {
        let recall = |mtus: &[(u32, u32)]| mtus.iter().position(|&(at, _)| at == way.interface);
        if (fresh || recall(&self.link_mtus).is_none())
            && let Some(mut netlink) = lock(&self.shared)?
        {
            self.link_mtus.retain(|&(index, _)| index != way.interface);
            self.link_mtus.push((way.interface, netlink.link_mtu(way.interface).unwrap_or(0)));
        }
        let link = recall(&self.link_mtus).map(|place| self.link_mtus[place].1);
        Ok(way.mtu.or(link).and_then(|mtu| NonZeroU32::new(mtu.min(u16::MAX.into()))))
    }

    /// Where the kernel does not say, the neighbour passes for known.
    #[inline(never)]
    pub fn neighbour(&self, way: &Way) -> Result<Neighbour, Engaged> {
        let ask = |(mut netlink, hop): (MutexGuard<'_, Netlink>, _)| {
            netlink.neighbour(way.interface, hop).ok()
        };
        Ok(lock(&self.shared)?.zip(way.next_hop).and_then(ask).unwrap_or(Neighbour::Known))
    }

    /// Whether the queue of `interface` may drop a part of a batch, for all that is known.
    #[inline]
    pub fn may_cut(&self, interface: u32) -> bool {
        self.cutters_listed.is_none() || self.cutters.contains(&interface)
    }

    /// Makes [`Surveyor::may_cut`] sure of its answer.
    #[inline(never)]
    pub fn list_cutters(&mut self, now: Instant) {
        if self.cutters_listed.is_none()
            && let Ok(netlink) = lock(&self.shared)
        {
            self.cutters.clear();
            self.cutters_listed = Some(now);
            let Some(mut netlink) = netlink else { return };
            _ = netlink.disciplines(|interface, kind| {
                self.cutters.extend(CUTTERS.contains(&kind).then_some(interface));
            });
        }
    }

    /// Forgets what is too old to believe.
    pub fn age(&mut self, now: Instant) {
        self.cutters_listed.take_if(|listed| now - *listed > CUTTERS_MEMORY);
    }
}

fn lock(shared: &Shared) -> Result<Option<MutexGuard<'_, Netlink>>, Engaged> {
    match shared.netlink.as_ref().map(|netlink| netlink.try_lock()).transpose() {
        Ok(netlink) => Ok(netlink),
        Err(TryLockError::Poisoned(poisoned)) => Ok(Some(poisoned.into_inner())),
        Err(TryLockError::WouldBlock) => Err(Engaged),
    }
}

/// Improves on `plain`, as far as the kernel answers.
fn look_up(netlink: &mut Netlink, source: IpAddr, destination: IpAddr, plain: Way) -> Way {
    let tied = RouteQuery { destination, source: Some(source), interface: Some(plain.interface) };
    let scope = tied.interface.filter(|_| is_link_local(destination));
    let free = netlink.route(RouteQuery { interface: scope, ..tied });
    let route = match free {
        Ok(route) if route.local => {
            return Way { local: true, interface: route.interface, mtu: route.mtu, ..plain };
        }
        Ok(route) if route.interface == plain.interface => Some(route),
        _ => netlink.route(tied).ok(),
    };
    // Asked with a source, IPv6 takes the interface for a wish. The socket will insist on it.
    let Some(route) = route.filter(|route| route.interface == plain.interface) else {
        return plain;
    };
    let standing = match (netlink.route_has_carrier(tied), free.err()) {
        (Ok(false), _) => Standing::Barred { os_error: libc::ENETDOWN },
        (Err(error), cause) if is_no_route(&error) => match cause.and_then(|e| e.raw_os_error()) {
            Some(os_error @ (libc::EHOSTUNREACH | libc::EACCES)) => Standing::Barred { os_error },
            _ => Standing::Unrouted,
        },
        _ => Standing::Routed,
    };
    let next_hop = Some(route.gateway.unwrap_or(destination));
    Way { local: false, next_hop, standing, mtu: route.mtu, ..plain }
}

fn is_no_route(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EHOSTUNREACH | libc::ENETUNREACH))
}

pub(super) fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}
