//! Shares one [`Manager`] among clients, none of which can reach another's IDs.

use std::collections::{HashMap, HashSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use rxe_core::cm::{
    self, Binding, Event, Id, Manager, Path, PortSpace, RejectReason, Terms, Transport,
};
use rxe_core::link::Route;
use rxe_core::{Mtu, Time};
use rxe_net::NextHop;

use super::resolve::{self, Resolution};
use super::searches::Searches;
use crate::cm::{Action, MAX_IDS, Refusal, Reply, Request};
use crate::inventory::{IdRecord, Stage};
use crate::plane::clients::ClientId;
use crate::{DeviceId, DeviceInfo, Notice};

#[derive(Debug)]
pub(crate) struct Host {
    pub manager: Manager,
    /// The clients that are capturing.
    pub mirrors: HashSet<ClientId>,
    records: HashMap<Id, Record>,
    owned: HashMap<ClientId, HashSet<Id>>,
    /// Events that the manager does not know of.
    removals: VecDeque<Id>,
    searches: Searches,
}

#[derive(Debug)]
struct Record {
    owner: ClientId,
    space: PortSpace,
    local: SocketAddr,
    /// The device of an ID that has not asked for a connection. The manager knows the others'.
    device: Option<DeviceId>,
    resolved: Option<(SocketAddr, Path)>,
    /// The device that a peer's request arrived on.
    asked_on: Option<DeviceId>,
    /// Its own address and its peer's, once it has resolved one or been asked by one.
    ends: Option<(SocketAddr, SocketAddr)>,
}

impl Record {
    fn new(owner: ClientId, space: PortSpace, local: SocketAddr) -> Self {
        Self { owner, space, local, device: None, resolved: None, asked_on: None, ends: None }
    }
}

impl Host {
    pub fn new(seed: u64) -> Self {
        let (mirrors, records, owned, removals, searches) = Default::default();
        Self { manager: Manager::new(seed), mirrors, records, owned, removals, searches }
    }

    pub fn serve(
        &mut self,
        now: Time,
        client: ClientId,
        devices: &[&DeviceInfo],
        request: Request,
    ) -> Result<Reply, Refusal> {
        let (id, action) = match request {
            Request::Bind(binding) => return self.bind(client, devices, binding),
            Request::BindToward(binding, peer) => {
                let Reply::Bound { id, .. } = self.bind(client, devices, binding)? else {
                    return Err(cm::Error::WrongState.into());
                };
                let mut on_id = |action| self.serve(now, client, devices, Request::On(id, action));
                return on_id(Action::Resolve(peer)).inspect_err(|_| _ = on_id(Action::Destroy));
            }
            Request::Mirror => {
                self.mirrors.insert(client);
                return Ok(Reply::Done);
            }
            Request::On(id, action) => (id, action),
        };
        let record = self.records.get_mut(&id).filter(|record| record.owner == client);
        let record = record.ok_or(cm::Error::UnknownId)?;
        match action {
            Action::Listen { backlog } => self.manager.listen(id, backlog)?,
            Action::Resolve(peer) => {
                let Resolution { local, peer, path } =
                    resolve::resolve(devices, record.local, peer)?;
                (record.device, record.resolved) = (Some(path.device.into()), Some((peer, path)));
                record.ends = Some((local, peer));
                return Ok(Reply::Resolved { id, local, peer, path });
            }
            Action::Connect { offer, traffic_class, ack_timeout } => {
                let (peer, path) = record.resolved.ok_or(cm::Error::WrongState)?;
                let path =
                    Path { route: Route { traffic_class, ..path.route }, ack_timeout, ..path };
                self.manager.connect(now, id, peer, path, offer)?;
                record.device = None;
            }
            Action::Take => self.manager.take(id),
            Action::Accept(offer) => self.manager.accept(now, id, offer)?,
            Action::Reject(reason, data) => self.manager.reject(now, id, reason, data)?,
            Action::Establish => self.manager.establish(id)?,
            Action::Disconnect => self.manager.disconnect(now, id)?,
            Action::Rebind { reuse, v6_only } => self.manager.rebind(id, reuse, v6_only)?,
            Action::Seek { timeout_ms } => {
                // An ID whose device has gone is being told that.
                let (_, Path { device, route, .. }) =
                    record.resolved.ok_or(cm::Error::WrongState)?;
                let info = devices.iter().find(|info| info.id == device.into());
                let interface = info.ok_or(cm::Error::WrongState)?.ifindex;
                let (source, destination) = (route.source.ip(), route.destination.ip());
                let hop = NextHop { interface, source, destination };
                self.searches.begin(now, id, hop, Duration::from_millis(timeout_ms.into()));
            }
            Action::Destroy => {
                self.owned.entry(client).or_default().remove(&id);
                self.destroy(now, id);
            }
        }
        Ok(Reply::Done)
    }

    /// When the manager or a search next needs attention.
    pub fn deadline(&self) -> Option<Time> {
        self.manager.poll_timeout().into_iter().chain(self.searches.deadline()).min()
    }

    /// The news of the searches that have ended, and the clients to tell.
    pub fn poll_searches(&mut self, now: Time) -> impl Iterator<Item = (ClientId, Notice)> {
        self.searches.advance(now).into_iter().filter_map(|(id, hop, found)| {
            Some((self.owner(id)?, Notice::Sought { id, peer: hop.destination.into(), found }))
        })
    }

    /// The next event, and the client to tell. `mtu_of` says what a device's link carries.
    pub fn poll_event(
        &mut self,
        now: Time,
        mtu_of: impl Fn(DeviceId) -> Option<Mtu>,
    ) -> Option<(ClientId, Id, Event)> {
        loop {
            let removal = self.removals.pop_front().map(|id| (id, Event::DeviceRemoved));
            let (id, event) = removal.or_else(|| self.manager.poll_event())?;
            if let Event::Requested { listener, local, peer, ref terms, .. } = event {
                match self.admit(listener, terms, mtu_of(terms.path.device.into())) {
                    Ok((owner, space)) => {
                        let asked_on = Some(terms.path.device.into());
                        let (ends, new) = (Some((local, peer)), Record::new(owner, space, local));
                        self.record(id, Record { asked_on, ends, ..new });
                    }
                    Err(reason) => {
                        // If the peer has given up already, there is nobody to tell.
                        self.manager.reject(now, id, reason, Vec::new()).ok();
                        self.manager.destroy(now, id);
                    }
                }
            }
            if let Some(owner) = self.owner(id) {
                return Some((owner, id, event));
            }
        }
    }

    /// Destroys all of a client's IDs, which tells their peers.
    pub fn remove_client(&mut self, now: Time, client: ClientId) {
        self.mirrors.remove(&client);
        for id in self.owned.remove(&client).unwrap_or_default() {
            self.destroy(now, id);
        }
    }

    /// Ends a device's connections, and tells everyone who is bound to it.
    pub fn remove_device(&mut self, now: Time, device: DeviceId) {
        self.manager.remove_device(now, device.0);
        for (id, record) in &mut self.records {
            if record.device.take_if(|own| *own == device).is_some() {
                record.resolved = None;
                self.removals.push_back(*id);
            }
        }
    }

    /// The device on which an ID's queue pair must be, once that is known.
    pub fn device_of(&self, id: Id) -> Option<DeviceId> {
        let record = self.records.get(&id)?;
        record.asked_on.or(record.resolved.map(|(_, path)| path.device.into()))
    }

    /// Every listener, and whose it is.
    pub fn listeners(&self) -> impl Iterator<Item = (ClientId, Binding)> {
        self.manager.listeners().filter_map(|(id, binding)| Some((self.owner(id)?, binding)))
    }

    /// A client's IDs that are on `device`, or listen on every device.
    pub fn ids_on(&self, client: ClientId, device: DeviceId) -> impl Iterator<Item = IdRecord> {
        self.owned.get(&client).into_iter().flatten().filter_map(move |&id| {
            let &Record { space, local, device: bound, ends, .. } = self.records.get(&id)?;
            let outline = self.manager.outline(id);
            let (stage, on) = match outline {
                Some(it) if it.ended => (Stage::Disconnected, DeviceId(it.device)),
                Some(it) => (Stage::Connected, DeviceId(it.device)),
                None if self.manager.is_listening(id) => {
                    (Stage::Listening, bound.unwrap_or(device))
                }
                None => (if ends.is_some() { Stage::Resolved } else { Stage::Bound }, bound?),
            };
            let (local, peer) = ends.map_or((local, None), |(local, peer)| (local, Some(peer)));
            let qpn = outline.and_then(|it| it.qpn);
            (on == device).then_some(IdRecord { number: id.0, space, stage, local, peer, qpn })
        })
    }

    fn bind(
        &mut self,
        client: ClientId,
        devices: &[&DeviceInfo],
        binding: Binding,
    ) -> Result<Reply, Refusal> {
        if !self.has_room(client) {
            return Err(Refusal::TooManyIds);
        }
        // As on Linux, a loopback address names no device until it is resolved. libfabric takes
        // an address that does name one to be that device's, and gives it to its peers.
        let ip = binding.address.ip().to_canonical();
        let specific = !ip.is_unspecified() && !ip.is_loopback();
        let path = specific.then(|| resolve::own_path(devices, binding.address)).transpose()?;
        let (id, local) = self.manager.bind(binding)?;
        let device = path.map(|path| path.device.into());
        self.record(id, Record { device, ..Record::new(client, binding.space, local) });
        Ok(Reply::Bound { id, local, path })
    }

    /// Whose a request to `listener` becomes, or why it is refused.
    fn admit(
        &self,
        listener: Id,
        terms: &Terms,
        link_mtu: Option<Mtu>,
    ) -> Result<(ClientId, PortSpace), RejectReason> {
        let transport = terms.peer.transport;
        let &Record { owner, space, .. } =
            self.records.get(&listener).ok_or(RejectReason::NO_LISTENER)?;
        if space != PortSpace::Ib && (space == PortSpace::Tcp) == (transport == Transport::Ud) {
            return Err(RejectReason::APPLICATION);
        }
        // A reply cannot lower the MTU, so the connection would fail on its first full packet.
        if transport != Transport::Ud && link_mtu.is_some_and(|mtu| mtu < terms.path.mtu) {
            return Err(RejectReason::BAD_MTU);
        }
        if self.has_room(owner) { Ok((owner, space)) } else { Err(RejectReason::NO_RESOURCES) }
    }

    fn record(&mut self, id: Id, record: Record) {
        self.owned.entry(record.owner).or_default().insert(id);
        self.records.insert(id, record);
    }

    fn destroy(&mut self, now: Time, id: Id) {
        self.records.remove(&id);
        self.searches.cancel(id);
        self.manager.destroy(now, id);
    }

    fn owner(&self, id: Id) -> Option<ClientId> {
        self.records.get(&id).map(|record| record.owner)
    }

    fn has_room(&self, client: ClientId) -> bool {
        self.owned.get(&client).is_none_or(|ids| ids.len() < MAX_IDS)
    }
}
