//! Adding and removing devices, and keeping them in step with their interfaces.

use std::io;

use rxe_core::link::ROCE_PORT;
use rxe_net::interface::Interface;

use super::device::Device;
use super::names::Awaited;
use super::{MAX_DEVICES, Plane};
use crate::{DeviceId, DeviceInfo, Escaped, Mode, Notice, Refusal};

impl Plane {
    pub(super) fn add_device(
        &mut self,
        name: Option<&str>,
        netdev: &str,
    ) -> Result<DeviceInfo, Refusal> {
        self.open_device(name, &find_interface(Some(netdev))?, ROCE_PORT)
    }

    pub(super) fn ensure_device(&mut self, netdev: Option<&str>) -> Result<DeviceInfo, Refusal> {
        let interface = find_interface(netdev)?;
        if let Some(device) = self.device_on(&interface).cloned() {
            self.stand_in.take_if(|id| netdev.is_some() && *id == device.id);
            return Ok(device);
        }
        match (self.mode, netdev) {
            (Mode::Service, _) => Err(Refusal::NotOffered(interface.name)),
            (_, Some(_)) => self.open_device(None, &interface, ROCE_PORT),
            (Mode::Embedded, None) => self.open_device(None, &interface, 0),
            (Mode::Private, None) => self
                .open_device(None, &interface, ROCE_PORT)
                .or_else(|_| self.open_device(None, &interface, 0))
                .inspect(|device| self.stand_in = Some(device.id)),
        }
    }

    fn open_device(
        &mut self,
        name: Option<&str>,
        interface: &Interface,
        port: u16,
    ) -> Result<DeviceInfo, Refusal> {
        let name = self.choose_name(name)?;
        if let Some(DeviceInfo { netdev, name: device, .. }) = self.device_on(interface).cloned() {
            return Err(Refusal::InterfaceTaken { netdev, device });
        }
        if self.devices.len() >= MAX_DEVICES {
            return Err(Refusal::limit(MAX_DEVICES, "devices"));
        }
        let device = Device::open(self.next_device, name, interface, port, self.socket_buffer)?;
        self.next_device.0 += 1;
        let info = device.info.clone();
        self.devices.insert(info.id, device);
        self.awaited.retain(|old| old.name != info.name && old.netdev != info.netdev);
        log(&info, "device added");
        self.clients.notify_all(Notice::DeviceAdded(info.clone()));
        self.review_addresses();
        Ok(info)
    }

    pub(super) fn remove_named(&mut self, name: &str) -> Result<(), Refusal> {
        if !self.knows(name) {
            return Err(Refusal::UnknownDevice);
        }
        self.awaited.retain(|awaited| awaited.name != name);
        if let Some(device) = self.devices.values().find(|device| device.info.name == name) {
            self.remove_device(device.info.id);
        }
        Ok(())
    }

    fn remove_device(&mut self, id: DeviceId) {
        self.remove_cm_device(id);
        if let Some(device) = self.devices.remove(&id) {
            tracing::info!(device = %device.info.name, "device removed");
            self.clients.notify_all(Notice::DeviceRemoved(id));
            self.review_addresses();
        }
    }

    /// Looks at the interfaces again.
    pub(super) fn follow_interfaces(&mut self) -> io::Result<()> {
        let interfaces = Interface::all()?;
        let (mut gone, mut changed) = (Vec::new(), false);
        for device in self.devices.values_mut() {
            let interface = interfaces.iter().find(|i| i.index == device.info.ifindex);
            match interface.map(|interface| device.update(interface, &self.clients.span())) {
                Some(Some(notice)) => {
                    log(&device.info, "device changed");
                    self.clients.notify_all(notice);
                    changed = true;
                }
                Some(None) => {}
                None => gone.push(device.info.clone()),
            }
        }
        if changed {
            self.review_addresses();
        }
        for info in gone {
            self.remove_device(info.id);
            if self.mode == Mode::Service && self.awaited.len() < MAX_DEVICES {
                self.awaited.push(Awaited { name: info.name, netdev: info.netdev });
            }
        }
        for Awaited { name, netdev } in self.awaited.clone() {
            if let Some(interface) = interfaces.iter().find(|i| i.name == netdev)
                && let Err(refusal) = self.open_device(Some(&name), interface, ROCE_PORT)
                && self.log.allow()
            {
                tracing::warn!(device = %name, "cannot open the device: {refusal}");
            }
        }
        Ok(())
    }

    /// Follows the departure of a client.
    pub(super) fn release_gids(&mut self) {
        let readers = self.clients.span();
        let news: Vec<_> =
            self.devices.values_mut().filter_map(|device| device.release_gids(&readers)).collect();
        for notice in news {
            self.clients.notify_all(notice);
            self.review_addresses();
        }
    }

    fn device_on(&self, interface: &Interface) -> Option<&DeviceInfo> {
        self.devices.values().map(|device| &device.info).find(|d| d.ifindex == interface.index)
    }
}

/// The interface with this name, or else the loopback interface.
fn find_interface(name: Option<&str>) -> Result<Interface, Refusal> {
    const SUGGESTED: usize = 16;
    let all = Interface::all().map_err(Refusal::system("list the network interfaces"))?;
    let found = all.iter().find(|i| name.map_or(i.loopback, |name| i.name == name));
    found.cloned().ok_or_else(|| Refusal::UnknownInterface {
        name: name.unwrap_or("lo").into(),
        known: all.iter().take(SUGGESTED).map(|i| &*i.name).collect::<Vec<_>>().join(", "),
    })
}

fn log(info: &DeviceInfo, what: &str) {
    tracing::info!(
        device = %info.name,
        netdev = %Escaped(&info.netdev),
        up = info.up,
        mtu = info.mtu().bytes(),
        gids = info.gids.iter().flatten().count(),
        port = info.udp_port,
        "{what}"
    );
}
