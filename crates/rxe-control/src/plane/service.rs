//! The control plane as a service.

use std::fs;
use std::path::PathBuf;
use std::rc::Rc;

use rxe_net::steering::DEFAULT_SOCKET_BUFFER;
use tokio::net::UnixListener;

use super::door::Door;
use super::run::{self, Shared};
use super::views::Views;
use super::{DeviceSettings, Plane, limits, listener};
use crate::error::when_port_is_free;
use crate::status::Status;
use crate::{Address, Error, Escaped, Mode};

/// What a service offers, and to whom.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Where it listens.
    pub address: Address,
    /// The devices that it starts with.
    pub devices: Vec<DeviceSettings>,
    /// The group whose members are admitted, besides root and its own user.
    pub group: Option<u32>,
    /// The receive buffer that each UDP socket asks for, in bytes.
    pub socket_buffer: usize,
    /// Where to keep a sysfs view that every user may read.
    pub sysfs: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        let (address, socket_buffer) = (Address::service(), DEFAULT_SOCKET_BUFFER);
        Self { address, devices: Vec::new(), group: None, socket_buffer, sysfs: None }
    }
}

/// A control plane that has its address and its ports, and is ready to serve.
pub struct Service {
    shared: Rc<Shared>,
    /// Dropped before the address is free, so that it removes no successor's view.
    views: Views,
    listener: UnixListener,
    door: Door,
    address: Address,
}

/// Reaches into a running [`Service`] from its own thread.
#[derive(Clone)]
pub struct Handle(Rc<Shared>);

impl Service {
    /// Claims the address and opens the devices. It must be called within a tokio runtime.
    pub fn start(settings: &Settings) -> Result<Self, Error> {
        limits::prepare();
        let shared = Shared::new(Plane::new(Mode::Service, settings))?;
        let listener = run::register(listener::listen(&settings.address)?)?;
        let door = Door::open(shared.plane().ticket)?;
        let views = Views::new(&listener, settings.sysfs.as_deref())?;
        let service = Self { shared, views, listener, door, address: settings.address.clone() };
        for device in &settings.devices {
            when_port_is_free(|| Ok(service.shared.plane().configure(device)?))?;
        }
        Ok(service)
    }

    /// A way to reach into the service while it runs.
    pub fn handle(&self) -> Handle {
        Handle(self.shared.clone())
    }

    /// Serves clients until `stop` is ready, and then disconnects them and their peers.
    pub async fn run(mut self, stop: impl Future<Output = ()>) {
        let serve = async {
            tokio::select! {
                () = stop => {}
                () = self.views.keep(&self.shared) => {}
                () = self.shared.accept(&self.listener) => {}
                () = self.door.accept(&self.shared) => {}
            }
        };
        self.shared.run(serve).await;
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if let Address::Path(path) = &self.address {
            // A file that stays is recognised as stale at the next start.
            let _ = fs::remove_file(path);
        }
    }
}

impl Handle {
    /// The devices and clients, without their queue pairs.
    pub fn summary(&self) -> Status {
        self.0.plane().report(None)
    }

    /// Moves from the `old` settings to the `new`, but for the address. Devices that both ask for
    /// are left alone, and so are the clients that have been admitted.
    pub fn reconfigure(&self, old: &Settings, new: &Settings) {
        let mut plane = self.0.plane();
        (plane.group, plane.socket_buffer) = (new.group, new.socket_buffer);
        plane.withdraw(&old.devices, &new.devices);
        for device in &new.devices {
            if let Err(refusal) = plane.configure(device) {
                tracing::error!("cannot offer {}: {refusal}", Escaped(&device.to_string()));
            }
        }
        self.0.changed();
    }
}
