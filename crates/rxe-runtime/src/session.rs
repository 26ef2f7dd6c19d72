//! A connection to a control plane, as the devices that were opened through it see it.

use std::sync::{Arc, OnceLock};

use rxe_control::Client;
use rxe_control::inventory::InventoryWriter;

use crate::birth::Birth;

pub(crate) struct Session {
    pub(crate) client: Client,
    pub(crate) birth: Birth,
    inventory: OnceLock<Option<Arc<InventoryWriter>>>,
}

impl Session {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, birth: Birth::now(), inventory: OnceLock::new() }
    }

    /// Where the process lists its objects. The first call asks the daemon.
    pub(crate) fn inventory(&self) -> Option<Arc<InventoryWriter>> {
        self.inventory.get_or_init(|| self.client.open_inventory().map(Arc::new)).clone()
    }
}
