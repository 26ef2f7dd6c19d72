//! Opening a device, from an engine to a context.

use std::sync::Arc;

use rxe_control::DeviceId;
use rxe_net::Settings;

use crate::device::Device;
use crate::{Context, Engine, Error, Overrides, lock, orders};

impl Engine {
    /// Opens a device. All the contexts on it share its shards and keys.
    pub fn open(self: &Arc<Self>, id: DeviceId) -> Result<Context, Error> {
        self.check_process()?;
        if let Some(device) = self.device(id) {
            return Context::new(self, device);
        }
        orders::listen()?;
        let describe =
            || self.devices()?.into_iter().find(|info| info.id == id).ok_or(Error::DeviceLost);
        let info = describe()?;
        let mut settings = Settings::new(info.ifindex, info.udp_port).with_environment()?;
        let Overrides { faults, capture, udp_only } = self.overrides.clone();
        (settings.faults, settings.capture) =
            (faults.or(settings.faults), capture.or(settings.capture));
        settings.shared_memory &= !udp_only;
        let device = Arc::new(Device::new(Arc::clone(&self.session), info.clone(), settings));
        {
            let mut devices = lock(&self.devices);
            devices.retain(|device| device.strong_count() > 0);
            devices.push(Arc::downgrade(&device));
        }
        // Of two threads that got here, both use the first one's device.
        let device = self.device(id).unwrap_or(device);
        // A notice from just before the device was listed has been missed.
        device.catch_up(&info, describe()?);
        Context::new(self, device)
    }
}
