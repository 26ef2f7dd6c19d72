//! An object's line in the process's inventory, which `rdma resource` shows.

use std::sync::Arc;

use rxe_control::DeviceId;
use rxe_control::inventory::{InventoryWriter, Number, Object};

use crate::birth::Birth;
use crate::device::Device;

/// Lists an object until it is dropped, if the daemon keeps an inventory and that has room.
pub(super) struct Listing {
    pub(super) number: Number,
    inventory: Option<Arc<InventoryWriter>>,
    device: DeviceId,
    birth: Birth,
}

impl Listing {
    pub(super) fn new(device: &Device, object: Object) -> Self {
        let listing = Self::blank(device);
        listing.show(object);
        listing
    }

    /// A line that shows nothing yet.
    pub(super) fn blank(device: &Device) -> Self {
        let birth = device.session.birth;
        let inventory = birth.check().ok().and_then(|()| device.session.inventory());
        let number = inventory.as_ref().map(|inventory| inventory.claim()).unwrap_or_default();
        Self { number, inventory, device: device.id, birth }
    }

    pub(super) fn show(&self, object: Object) {
        self.own().inspect(|inventory| inventory.show(self.number, self.device, object));
    }

    /// A forked child shares the memory, and must leave it to its parent.
    fn own(&self) -> Option<&InventoryWriter> {
        self.inventory.as_deref().filter(|_| self.birth.check().is_ok())
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.own().inspect(|inventory| inventory.release(self.number));
    }
}
