//! The control plane as a service.

use std::fs;
use std::rc::Rc;

use rxe_net::steering::DEFAULT_SOCKET_BUFFER;
use tokio::net::UnixListener;

use super::run::{self, Shared};
use super::{Plane, listener};
use crate::error::when_port_is_free;
use crate::status::Status;
use crate::{Address, Error, Mode};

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
}

/// A device that a service starts with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceSettings {
    /// Its name, or `None` for the first free one of `rxe0`, `rxe1` and so on.
    pub name: Option<String>,
    /// Its interface.
    pub netdev: String,
}

impl Default for Settings {
    fn default() -> Self {
        let (address, socket_buffer) = (Address::service(), DEFAULT_SOCKET_BUFFER);
        Self { address, devices: Vec::new(), group: None, socket_buffer }
    }
}

/// A control plane that has its address and its ports, and is ready to serve.
pub struct Service {
    shared: Rc<Shared>,
    listener: UnixListener,
    address: Address,
}

/// Looks into a running [`Service`] from its own thread.
#[derive(Clone)]
pub struct Handle(Rc<Shared>);

impl Service {
    /// Claims the address and opens the devices. It must be called within a tokio runtime.
    pub fn start(settings: &Settings) -> Result<Self, Error> {
        listener::raise_descriptor_limit();
        let shared = Shared::new(Plane::new(Mode::Service, settings))?;
        let listener = run::register(listener::listen(&settings.address)?)?;
        let service = Self { shared, listener, address: settings.address.clone() };
        for DeviceSettings { name, netdev } in &settings.devices {
            when_port_is_free(|| {
                Ok(service.shared.plane().add_device(name.as_deref(), netdev)?)
            })?;
        }
        Ok(service)
    }

    /// A way to look into the service while it runs.
    pub fn handle(&self) -> Handle {
        Handle(self.shared.clone())
    }

    /// Serves clients until `stop` is ready, and then disconnects them and their peers.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let serve = async {
            tokio::select! {
                () = stop => {}
                () = self.shared.accept(&self.listener) => {}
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
}
