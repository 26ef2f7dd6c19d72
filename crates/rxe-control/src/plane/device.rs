//! One device: an interface, its UDP port, and the control plane's own socket on it.

use std::io::{self, ErrorKind};

use rxe_core::Gid;
use rxe_core::counters::Counter;
use rxe_net::interface::{GidTable, Interface, Readers};
use rxe_net::steering::Group;

use super::control_socket::ControlSocket;
use super::shards::Shards;
use crate::{DeviceId, DeviceInfo, Notice, Refusal};

pub(super) struct Device {
    pub(super) info: DeviceInfo,
    pub(super) shards: Shards,
    pub(super) control: ControlSocket,
    gids: GidTable,
}

impl Device {
    pub(super) fn open(
        id: DeviceId,
        name: String,
        interface: &Interface,
        port: u16,
        socket_buffer: usize,
    ) -> Result<Self, Refusal> {
        let refusal = |error: io::Error| match error.kind() {
            ErrorKind::AddrInUse => Refusal::PortTaken { netdev: interface.name.clone(), port },
            _ => Refusal::system("open the device's UDP port")(error),
        };
        let group = Group::bind(interface.index, port, socket_buffer).map_err(refusal)?;
        let control = ControlSocket::new(&group, interface.index)?;
        let mut gids = GidTable::default();
        gids.follow(interface, &None);
        let info = DeviceInfo {
            id,
            name,
            netdev: interface.name.clone(),
            ifindex: interface.index,
            mac: interface.mac,
            link_mtu: interface.mtu,
            up: interface.up,
            loopback: interface.loopback,
            gids: gids.entries(),
            udp_port: group.port(),
            socket_buffer: group.granted_buffer() as u32,
        };
        Ok(Self { info, shards: Shards::new(group), control, gids })
    }

    /// The addresses at which it can be reached now.
    pub(super) fn addresses(&self) -> impl Iterator<Item = Gid> {
        self.info.gids.iter().flatten().copied().filter(|_| self.info.up)
    }

    pub(super) fn has_address(&self, address: Gid) -> bool {
        self.addresses().any(|own| own == address)
    }

    /// Follows the interface, and returns the news for clients if there is any. The hardware
    /// address stays as it was, because the GUID is made from it.
    pub(super) fn update(&mut self, interface: &Interface, readers: &Readers) -> Option<Notice> {
        self.gids.follow(interface, readers);
        if self.info.up && !interface.up {
            self.control.counted.count(Counter::LinkDowned);
        }
        self.change(DeviceInfo {
            netdev: interface.name.clone(),
            link_mtu: interface.mtu,
            up: interface.up,
            gids: self.gids.entries(),
            ..self.info.clone()
        })
    }

    /// Lets other addresses have the GID indexes that were kept for programs which have gone.
    pub(super) fn release_gids(&mut self, readers: &Readers) -> Option<Notice> {
        let gids = self.gids.release(readers).then(|| self.gids.entries())?;
        self.change(DeviceInfo { gids, ..self.info.clone() })
    }

    fn change(&mut self, device: DeviceInfo) -> Option<Notice> {
        let old = std::mem::replace(&mut self.info, device.clone());
        let (port_changed, gids_changed) = (old.up != device.up, old.gids != device.gids);
        (old != device).then_some(Notice::DeviceChanged { device, port_changed, gids_changed })
    }
}
