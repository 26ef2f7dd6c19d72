//! Finding a device, or starting one inside the process.

use std::path::PathBuf;
use std::sync::Arc;

use rxe_control::{Address, Client, Escaped, Mode};
use rxe_net::{Capture, Faults};
use rxe_runtime::{Engine, Overrides};

use crate::{Device, DeviceInfo, Error, ErrorKind, Result};

/// Which device to open, and how.
///
/// The devices are a daemon's if one is running. If none is, the process starts a control plane of
/// its own, on loopback and a UDP port that no other process knows.
///
/// ```
/// # fn main() -> rxe_verbs::Result<()> {
/// let lossy = rxe_verbs::Device::options().embedded().faults("loss=1%,seed=7").open()?;
/// assert_eq!(lossy.info()?.netdev, "lo");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DeviceOptions {
    name: Option<String>,
    netdev: Option<String>,
    embedded: bool,
    udp_only: bool,
    faults: Option<String>,
    capture: Option<PathBuf>,
}

impl Device {
    /// Opens the daemon's first device, or with no daemon a private one on loopback.
    pub fn open() -> Result<Self> {
        Self::options().open()
    }

    /// Chooses a device, or asks for injected faults or a capture.
    pub fn options() -> DeviceOptions {
        DeviceOptions::default()
    }

    /// The devices that can be opened.
    pub fn list() -> Result<Vec<DeviceInfo>> {
        Self::options().list()
    }
}

impl DeviceOptions {
    /// Opens the device with this name, such as `rxe0`, and not the first.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Opens the device on this network interface. With no daemon running, the process itself
    /// takes UDP port 4791 there, and so can reach other hosts.
    pub fn netdev(self, netdev: impl Into<String>) -> Self {
        Self { netdev: Some(netdev.into()), ..self }
    }

    /// Starts a new control plane even if a daemon is running. On loopback the device then reaches
    /// only its own queue pairs, which suits tests that run in parallel.
    pub fn embedded(self) -> Self {
        Self { embedded: true, ..self }
    }

    /// Sends UDP even to queue pairs on this host, which shared memory would reach sooner.
    ///
    /// With no daemon running this implies [`embedded`](Self::embedded).
    pub fn udp_only(self) -> Self {
        Self { udp_only: true, ..self }
    }

    /// Damages the packets that the device sends, as in
    /// `loss=1%,reorder=0.5%,duplicate=0.1%,delay=2ms,seed=7`. Every part is optional.
    ///
    /// With no daemon running this implies [`embedded`](Self::embedded).
    pub fn faults(self, faults: impl Into<String>) -> Self {
        Self { faults: Some(faults.into()), ..self }
    }

    /// Records the device's packets in a pcap file, which is replaced.
    ///
    /// With no daemon running this implies [`embedded`](Self::embedded).
    pub fn capture(self, path: impl Into<PathBuf>) -> Self {
        Self { capture: Some(path.into()), ..self }
    }

    /// Opens the device.
    pub fn open(&self) -> Result<Device> {
        let engine = self.engine()?;
        let (client, netdev) = (engine.client(), self.netdev.as_deref());
        // Another part of the program may have given an embedded control plane a real interface.
        let wants_loopback = self.name.is_none() && client.daemon().mode == Mode::Embedded;
        let mut found = if netdev.is_some() || wants_loopback {
            vec![client.ensure_device(netdev).map_err(Error::runtime)?]
        } else {
            engine.devices().map_err(Error::runtime)?
        };
        found.retain(|device| self.name.as_ref().is_none_or(|name| *name == device.name));
        let Some(device) = found.first() else {
            let text = match &self.name {
                Some(name) => {
                    format!("there is no device '{}': `rxe link show` lists them", Escaped(name))
                }
                None => "the daemon has no device: add one with `rxe link add`".into(),
            };
            return Err(Error::new(ErrorKind::NotFound, text));
        };
        engine.open(device.id).map(Device::new).map_err(Error::runtime)
    }

    fn list(&self) -> Result<Vec<DeviceInfo>> {
        let devices = self.engine()?.devices().map_err(Error::runtime)?;
        Ok(devices.into_iter().map(DeviceInfo::new).collect())
    }

    fn engine(&self) -> Result<Arc<Engine>> {
        let faults = self.faults.as_deref().map(str::parse::<Faults>).transpose();
        let faults = faults.map_err(|error| Error::invalid(error.to_string()))?;
        let capture = self.capture.as_deref().map(Capture::create).transpose();
        let capture = capture.map_err(|error| Error::new(ErrorKind::Other, error.to_string()))?;

        let start = |embedded: bool| {
            let connect = |on_notice| match embedded {
                true => Client::embedded(self.netdev.as_deref(), on_notice),
                false => Client::attach(on_notice),
            };
            if self.embedded || self.udp_only || faults.is_some() || capture.is_some() {
                let (capture, udp_only) = (capture.clone(), self.udp_only);
                Engine::new(connect, Overrides { faults, capture, udp_only })
            } else {
                Engine::shared(connect)
            }
        };
        match start(self.embedded) {
            // Someone who names a daemon's socket does not want another in its place.
            Err(rxe_runtime::Error::Control(rxe_control::Error::NoDaemon(_)))
                if Address::from_env().is_none() =>
            {
                start(true)
            }
            outcome => outcome,
        }
        .map_err(Error::runtime)
    }
}
