//! The loopback device that a private daemon offers unasked gives way to one that is asked for.
//!
//! Otherwise `rxe run -- rdma link add rxe0 ...` would always find its name taken.

use super::Plane;
use super::names::numbered_names;
use crate::{DeviceInfo, Refusal};

impl Plane {
    /// Adds a device, in place of the stand-in if that is in the way and nobody has it open. A
    /// `%d` in the name stands for the lowest number that is free.
    pub(super) fn add_or_replace(
        &mut self,
        name: Option<&str>,
        netdev: &str,
    ) -> Result<DeviceInfo, Refusal> {
        let idle = self.idle_stand_in();
        let numbered = name.filter(|name| name.contains("%d")).and_then(|pattern| {
            numbered_names(pattern).find(|name| idle.as_ref() == Some(name) || !self.knows(name))
        });
        let name = numbered.as_deref().or(name);
        let outcome = self.add_device(name, netdev);
        let (Err(Refusal::NameTaken(rival)) | Err(Refusal::InterfaceTaken { device: rival, .. })) =
            &outcome
        else {
            return outcome;
        };
        if idle.as_ref() != Some(rival) {
            return outcome;
        }
        self.remove_named(rival)?;
        self.add_device(name, netdev).inspect_err(|_| _ = self.ensure_device(None))
    }

    fn idle_stand_in(&self) -> Option<String> {
        let device = self.devices.get(&self.stand_in?)?;
        let is_idle = device.shards.lent.is_empty() && !self.is_open_anywhere(device.info.id);
        is_idle.then(|| device.info.name.clone())
    }
}
