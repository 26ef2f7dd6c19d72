//! The loopback device that a private daemon offers unasked gives way to one that is asked for.
//!
//! Otherwise `rxe run -- rdma link add rxe0 ...` would always find its name taken.

use super::Plane;
use crate::{DeviceInfo, Refusal};

impl Plane {
    /// Adds a device, in place of the stand-in if that is in the way and nobody has it open.
    pub(super) fn add_or_replace(
        &mut self,
        name: Option<&str>,
        netdev: &str,
    ) -> Result<DeviceInfo, Refusal> {
        let outcome = self.add_device(name, netdev);
        let (Err(Refusal::NameTaken(rival)) | Err(Refusal::InterfaceTaken { device: rival, .. })) =
            &outcome
        else {
            return outcome;
        };
        let stand_in = self.stand_in.and_then(|id| self.devices.get(&id));
        let is_idle = stand_in.is_some_and(|device| {
            device.info.name == *rival
                && device.shards.lent.is_empty()
                && !self.is_open_anywhere(device.info.id)
        });
        if !is_idle {
            return outcome;
        }
        self.remove_named(rival)?;
        self.add_device(name, netdev).inspect_err(|_| _ = self.ensure_device(None))
    }
}
