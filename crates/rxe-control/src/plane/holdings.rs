//! What each process has on a device.

use std::os::fd::{AsFd, OwnedFd};

use rxe_core::Qpn;

use super::Plane;
use super::clients::ClientId;
use crate::inventory::{Holdings, InventoryReader, MAX_REPORTED_OBJECTS};
use crate::{DeviceId, Refusal};

impl Plane {
    /// Gives a client an empty inventory, in place of any that it had.
    pub(super) fn open_inventory(&mut self, client: ClientId) -> Result<OwnedFd, Refusal> {
        let failed = Refusal::system("make an inventory");
        let inventory = InventoryReader::create().map_err(&failed)?;
        let copy = inventory.as_fd().try_clone_to_owned().map_err(&failed)?;
        self.clients[client].inventory = Some(inventory);
        Ok(copy)
    }

    /// The holdings that `asker` may see.
    pub(super) fn report_holdings(&self, asker: ClientId, device: DeviceId) -> Vec<Holdings> {
        let mut room = MAX_REPORTED_OBJECTS;
        let clients = self.clients.ids().into_iter().filter(|&id| self.may_see(asker, id));
        clients.map_while(|id| (room > 0).then(|| self.holdings(id, device, &mut room))).collect()
    }

    pub(super) fn is_open_anywhere(&self, device: DeviceId) -> bool {
        self.clients.ids().into_iter().any(|id| {
            let inventory = self.clients[id].inventory.as_ref();
            inventory.is_some_and(|inventory| !inventory.objects(device).is_empty())
        })
    }

    fn holdings(&self, id: ClientId, device: DeviceId, room: &mut usize) -> Holdings {
        let client = &self.clients[id];
        let loans = self.devices.get(&device).into_iter().flat_map(|d| d.shards.loans_to(id));
        let qps = loans.flat_map(|(slot, loan)| {
            let records = loan.page.qps().into_iter();
            records.map(move |(index, record)| (Qpn::from_parts(slot, index), record))
        });
        Holdings {
            pid: client.peer.pid,
            serial: id.0 as u16,
            objects: fit(client.inventory.iter().flat_map(|all| all.objects(device)), room),
            qps: fit(qps, room),
            ids: fit(self.cm.ids_on(id, device), room),
        }
    }
}

fn fit<T>(items: impl Iterator<Item = T>, room: &mut usize) -> Vec<T> {
    let items: Vec<_> = items.take(*room).collect();
    *room -= items.len();
    items
}
