//! The control plane: owns the devices and their ports, and serves clients.
//!
//! It runs on one thread in all three modes: as the [`Service`], as a
//! [private daemon](start_private) and [embedded](crate::Client::embedded).
//! `Plane` holds all the state, and its methods never wait; `run` and `connection` do the waiting.

mod accepting;
mod admission;
mod clients;
mod cm;
mod configured;
mod connection;
mod control_socket;
mod device;
mod devices;
mod door;
mod embedded;
mod holdings;
mod limits;
mod listener;
mod names;
mod pairs;
mod private;
mod report;
mod run;
mod service;
mod shards;
mod sharing;
mod stand_in;
#[cfg(test)]
mod tests;
mod throttle;
mod views;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rxe_core::Time;

use self::clients::{ClientId, Clients};
use self::cm::Host;
use self::device::Device;
use self::names::Awaited;
use self::pairs::Pairs;
use self::throttle::Throttle;
use crate::protocol::{Call, Message, REVISION, REVISION_TAG, Reply, Request};
use crate::status::Status;
use crate::{DeviceId, Escaped, Mark, Mode, Refusal, Ticket};

pub use configured::DeviceSettings;
pub use limits::is_cramped;
pub use names::is_device_name;
pub use private::{serve_private, start_private};
pub use service::{Handle, Service, Settings};

/// The most devices that a daemon has.
pub const MAX_DEVICES: usize = 64;
/// The most connections that one user may have.
pub const MAX_CLIENTS_PER_USER: usize = 2048;
/// The most receive sockets that one connection may have, over all devices.
pub const MAX_SHARDS_PER_CLIENT: usize = 256;
/// The most of a device's receive sockets that go to one user other than root and the daemon's.
pub const MAX_SHARDS_PER_GUEST: usize = 512;
/// The most shared memory that the rings of all clients may take. Further pairs use UDP.
pub const MAX_RING_BYTES: usize = 1 << 30;
/// The most pairs of rings that one connection may have. Each costs it a descriptor.
pub const MAX_NEIGHBOURS_PER_CLIENT: usize = 256;
/// The most unread bytes kept for a client. Past that it is disconnected.
pub const MAX_BACKLOG: usize = 32 << 20;
/// How long a private daemon stays with no clients.
pub const IDLE_EXIT: Duration = Duration::from_secs(10);

struct Plane {
    mode: Mode,
    /// The group whose members are admitted, besides root and our own user.
    group: Option<u32>,
    socket_buffer: usize,
    devices: BTreeMap<DeviceId, Device>,
    next_device: DeviceId,
    /// Devices whose interfaces were deleted, or have not appeared yet.
    awaited: Vec<Awaited>,
    ticket: Ticket,
    mark: Mark,
    /// The loopback device, if it is there only because no interface was named.
    stand_in: Option<DeviceId>,
    clients: Clients,
    pairs: Pairs,
    cm: Host,
    /// Limits the log lines that clients and peers can cause.
    log: Throttle,
    /// The moment that is [`Time`] zero.
    epoch: Instant,
}

impl Plane {
    fn new(mode: Mode, settings: &Settings) -> Self {
        // The standard library keys each of these from the system's random source.
        let random = || RandomState::new().hash_one(());
        let secret = u128::from(random()) << 64 | u128::from(random());
        Self {
            mode,
            group: settings.group,
            socket_buffer: settings.socket_buffer,
            devices: BTreeMap::new(),
            next_device: DeviceId(0),
            awaited: Vec::new(),
            ticket: Ticket { door: random(), secret },
            mark: Mark::new(random()),
            stand_in: None,
            clients: Clients::default(),
            pairs: Pairs::default(),
            cm: Host::new(random()),
            log: Throttle::default(),
            epoch: Instant::now(),
        }
    }

    /// Serves one call, and queues the reply if one is wanted.
    fn serve(&mut self, client: ClientId, call: Call) {
        let mut descriptors = Vec::new();
        let outcome = match call.tag {
            Some(REVISION_TAG) => Ok(Reply::Revision(REVISION)),
            _ => self.answer(client, call.request, &mut descriptors),
        };
        if let Err(refusal) = &outcome
            && self.log.allow()
        {
            let peer = &self.clients[client].peer;
            tracing::warn!(pid = peer.pid, name = %Escaped(&peer.name), "refused: {refusal}");
        }
        if let Some(tag) = call.tag {
            self.clients.send(client, &Message::Reply(tag, outcome), descriptors);
        }
    }

    fn answer(
        &mut self,
        client: ClientId,
        request: Request,
        descriptors: &mut Vec<OwnedFd>,
    ) -> Result<Reply, Refusal> {
        let done = |()| Reply::Done;
        match request {
            Request::Devices => {
                Ok(Reply::Devices(self.devices.values().map(|d| d.info.clone()).collect()))
            }
            Request::AddDevice { name, netdev } => {
                self.clients[client].peer.require_administrator()?;
                self.add_or_replace(name.as_deref(), &netdev).map(Reply::Device)
            }
            Request::EnsureDevice { netdev } => {
                self.ensure_device(netdev.as_deref()).map(Reply::Device)
            }
            Request::RemoveDevice { name } => {
                self.clients[client].peer.require_administrator()?;
                self.remove_named(&name).map(done)
            }
            Request::OpenShard { device } | Request::OpenShardWithAnnex { device } => {
                let held: usize = self.devices.values().map(|d| d.shards.held_by(client)).sum();
                if held >= MAX_SHARDS_PER_CLIENT {
                    return Err(Refusal::limit(held, "receive sockets for one process"));
                }
                let uid = self.clients[client].peer.uid;
                let annex = matches!(request, Request::OpenShardWithAnnex { .. });
                let shards = &mut self.device(device)?.shards;
                let (slot, lent) = shards.lend(client, uid, annex, Instant::now())?;
                descriptors.extend(lent);
                Ok(Reply::Shard(slot))
            }
            Request::CloseShard { device, slot } => {
                self.device(device)?.shards.take_back(client, slot)?;
                self.review_pairs();
                Ok(Reply::Done)
            }
            Request::Join { device, slot, group } => {
                self.device(device)?.shards.join(client, slot, group).map(done)
            }
            Request::Leave { device, slot, group } => {
                self.device(device)?.shards.leave(client, slot, group).map(done)
            }
            Request::Status => Ok(Reply::Status(self.report(Some(client)))),
            Request::Paths => Ok(Reply::Paths(self.report_paths(client))),
            Request::DeviceStatus => {
                Ok(Reply::Status(Status { devices: self.report_devices(), ..Status::default() }))
            }
            Request::OpenInventory => {
                descriptors.push(self.open_inventory(client)?);
                Ok(Reply::Done)
            }
            Request::Holdings { device } => {
                Ok(Reply::Holdings(self.report_holdings(client, device)))
            }
            Request::Cm(request) => self.serve_cm(client, request).map(Reply::Cm),
            Request::KeepAlive => {
                self.clients[client].keep_alive = self.mode == Mode::Private;
                Ok(Reply::Done)
            }
            Request::Standing => Ok(Reply::Standing(self.standing(&self.clients[client].peer))),
            Request::Awaited => {
                Ok(Reply::Awaited(self.awaited.iter().map(|a| a.netdev.clone()).collect()))
            }
            Request::Share { device, slot } => self.share(client, device, slot).map(done),
            Request::Introduce { device, slot, ends } => {
                self.introduce(client, device, slot, ends);
                Ok(Reply::Done)
            }
            Request::Part { device, slot, ends } => {
                self.part(client, device, slot, ends);
                Ok(Reply::Done)
            }
        }
    }

    /// Reclaims everything that a client held.
    fn client_gone(&mut self, client: ClientId) {
        for device in self.devices.values_mut() {
            device.shards.take_back_all(client);
        }
        self.review_pairs();
        self.cm.remove_client(self.time(Instant::now()), client);
        self.clients.remove(client);
        self.release_gids();
    }

    /// When [`Plane::tick`] is next due. It is asked again after every event.
    fn deadline(&self) -> Option<Instant> {
        let now = self.time(Instant::now());
        let sends = self.devices.values().filter_map(|device| device.control.deadline(now));
        let sends = sends.chain(self.cm_deadline(now));
        sends.map(|time| self.epoch + (time - Time(0))).chain(self.log.deadline()).min()
    }

    /// Does what is due. It follows every event.
    fn tick(&mut self, now: Instant) {
        self.log.tick(now);
        self.tick_cm(self.time(now));
    }

    /// The last thing that the plane does.
    fn shut_down(&mut self) {
        for client in self.clients.ids() {
            self.client_gone(client);
        }
        self.send_last_mads();
        self.devices.clear();
    }

    fn time(&self, moment: Instant) -> Time {
        Time(0) + moment.duration_since(self.epoch)
    }

    fn device(&mut self, id: DeviceId) -> Result<&mut Device, Refusal> {
        self.devices.get_mut(&id).ok_or(Refusal::UnknownDevice)
    }
}
