//! Gathers the daemon's report on itself.

use rxe_core::Qpn;

use super::Plane;
use super::clients::ClientId;
use crate::status::{
    ClientStatus, DeviceStatus, MAX_LISTED_PATHS, MAX_LISTED_QPS, PathStatus, QpStatus, Status,
    Totals,
};

impl Plane {
    /// What `asker` may see. With no asker, queue pairs are left out: they are the costly part.
    pub(super) fn report(&self, asker: Option<ClientId>) -> Status {
        let visible = |&id: &ClientId| asker.is_none_or(|asker| self.may_see(asker, id));
        let mut room = if asker.is_some() { MAX_LISTED_QPS } else { 0 };
        let clients = self.clients.ids().into_iter().filter(visible);
        Status {
            devices: self.report_devices(),
            clients: clients.map(|id| self.report_client(id, &mut room)).collect(),
            listeners: self.listeners(visible),
        }
    }

    pub(super) fn report_devices(&self) -> Vec<DeviceStatus> {
        let devices = self.devices.values().map(|device| {
            let mut counters = device.shards.totals();
            counters.add(device.control.counters().values());
            counters.add(self.cm.manager.counters(device.info.id.0).values());
            let shards = device.shards.lent.len() as u32;
            DeviceStatus { info: device.info.clone(), shards, counters }
        });
        devices.collect()
    }

    /// The paths that `asker` may see.
    pub(super) fn report_paths(&self, asker: ClientId) -> Vec<PathStatus> {
        let paths = self.devices.iter().flat_map(|(&device, owner)| {
            let loans = owner.shards.lent.values().filter(|loan| self.may_see(asker, loan.client));
            loans.flat_map(move |loan| {
                let pid = self.clients[loan.client].peer.pid;
                loan.page.paths().into_iter().map(move |record| PathStatus { pid, device, record })
            })
        });
        paths.take(MAX_LISTED_PATHS).collect()
    }

    pub(super) fn may_see(&self, asker: ClientId, id: ClientId) -> bool {
        let viewer = &self.clients[asker].peer;
        id != asker && (viewer.administrator || viewer.uid == self.clients[id].peer.uid)
    }

    fn report_client(&self, id: ClientId, room: &mut usize) -> ClientStatus {
        let (mut counters, mut qps) = (Totals::default(), Vec::new());
        for (&device, owner) in &self.devices {
            for (slot, loan) in owner.shards.loans_to(id) {
                counters.add(&loan.page.counters());
                if qps.len() < *room {
                    qps.extend(loan.page.qps().into_iter().map(|(index, record)| QpStatus {
                        device,
                        qpn: Qpn::from_parts(slot, index),
                        record,
                    }));
                }
            }
        }
        qps.truncate(*room);
        *room -= qps.len();
        let peer = &self.clients[id].peer;
        let (pid, uid, name) = (peer.pid, peer.uid, peer.name.clone());
        ClientStatus { pid, uid, name, counters, qps, qps_truncated: *room == 0 }
    }
}
