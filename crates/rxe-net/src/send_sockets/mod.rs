//! The descriptors that a device's shards share, and how flows are kept apart on so few.
//!
//! A receiver coalesces packets with the same addresses and ports, and then steers them all by the
//! first. So each slot of a host needs something of its own in the headers. The slot's low bits
//! choose the source port. Its high bits, if it has any, choose the hop limit: coalescing takes only
//! packets that agree in that, and the ICRC leaves it out.

mod socket;

use std::fmt;
use std::io;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use rxe_core::Slot;
use rxe_core::link::Flow;

pub(crate) use self::socket::{SendSocket, address};
use crate::netlink::Netlink;

/// How many slots of a host are told apart by the source port alone.
pub(crate) const SOURCE_PORTS: u16 = 16;
/// The hop limits that stand for slots come after this one. Programs ask for none of them.
const LAST_PLAIN_HOP_LIMIT: u8 = 128;
const LAST_SLOT_HOP_LIMIT: u8 = LAST_PLAIN_HOP_LIMIT + (Slot::MULTICAST.0 / SOURCE_PORTS) as u8;

pub(crate) struct Shared {
    /// With their ports. The first is for this host, where nothing coalesces, and whose other
    /// interfaces cannot be reached by way of the device's. The rest are tied to the device's.
    pub sockets: Vec<(Arc<SendSocket>, u16)>,
    /// `None` in a process that may not open one.
    pub netlink: Option<Mutex<Netlink>>,
}

impl Shared {
    /// The place among the sockets of the one for this host.
    pub const LOCAL: usize = 0;

    pub fn open(interface: u32, source_ports: u16, send_buffer: usize) -> io::Result<Self> {
        let open = |place| {
            let socket = SendSocket::open(send_buffer)?;
            let interface = if place == Self::LOCAL { 0 } else { interface };
            socket.bind_to_all(interface).map(|port| (Arc::new(socket), port))
        };
        let netlink = match Netlink::open() {
            Err(e) if matches!(e.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => Err(e)?,
            netlink => netlink.ok().map(Mutex::new),
        };
        let sockets = (0..=source_ports.into()).map(open).collect::<Result<_, _>>()?;
        Ok(Self { sockets, netlink })
    }

    /// The place of the socket for a flow to another host, and the hop limit to send with.
    pub fn assign(&self, flow: &Flow) -> (usize, u8) {
        let place = 1 + usize::from(flow.slot.0) % (self.sockets.len() - 1);
        (place, hop_limit(flow))
    }
}

fn hop_limit(Flow { route, slot }: &Flow) -> u8 {
    match (slot.0.min(Slot::MULTICAST.0) / SOURCE_PORTS, route.hop_limit) {
        (_, asked) if route.destination.is_multicast() => asked,
        (0, LAST_PLAIN_HOP_LIMIT..=LAST_SLOT_HOP_LIMIT) => LAST_PLAIN_HOP_LIMIT,
        (0, asked) => asked,
        (high_bits, _) => LAST_PLAIN_HOP_LIMIT + high_bits as u8,
    }
}

/// Leads every clone to the same descriptors, for as long as any sender has them.
#[derive(Clone, Default)]
pub(crate) struct Sharing(Arc<Mutex<Weak<Shared>>>);

impl Sharing {
    pub(crate) fn get_or_open(
        &self,
        open: impl FnOnce() -> io::Result<Shared>,
    ) -> io::Result<Arc<Shared>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let shared = known.upgrade().map_or_else(|| open().map(Arc::new), Ok)?;
        *known = Arc::downgrade(&shared);
        Ok(shared)
    }
}

impl fmt::Debug for Sharing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sharing").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use rxe_core::link::Route;

    use super::*;

    #[test]
    fn no_two_slots_agree_in_port_and_hop_limit_whatever_limits_are_asked_for() {
        let shared = Shared::open(1, SOURCE_PORTS, 1 << 16).unwrap();
        let mut owners = HashMap::new();
        for slot in (0..=Slot::MULTICAST.0).map(Slot) {
            for hop_limit in 0..=u8::MAX {
                let flow = Flow { route: Route { hop_limit, ..Route::default() }, slot };
                assert_eq!(*owners.entry(shared.assign(&flow)).or_insert(slot), slot);
            }
        }
    }
}
