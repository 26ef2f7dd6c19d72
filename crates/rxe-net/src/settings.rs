//! How a data path is set up, and the environment variables that adjust it.

use std::env;
use std::path::Path;

use crate::send_sockets::{SOURCE_PORTS, Sharing};
use crate::{Capture, CaptureError, Faults, FaultsError};

/// How a [`DataPath`](crate::DataPath) sends, and what it does besides.
///
/// Data paths that are made from one value, or from its clones, share their sending sockets.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The index of the interface that packets leave by.
    pub interface: u32,
    /// The UDP port that peers receive on.
    pub peer_port: u16,
    /// The buffer to ask for on each sending socket, in bytes. The system may grant less.
    pub send_buffer: usize,
    /// Whether the kernel or the NIC may cut batches into packets. A NIC that does not number the
    /// pieces 0, 1, 2 and so on breaks their IPv4 ICRCs.
    pub segmentation: bool,
    /// Whether to use what two rxe ends add to RoCEv2.
    pub extensions: bool,
    /// Whether packets for programs on this host may go through shared memory.
    pub shared_memory: bool,
    /// Damage to do to outgoing packets.
    pub faults: Option<Faults>,
    /// Where to record packets.
    pub capture: Option<Capture>,
    pub(crate) source_ports: u16,
    pub(crate) sharing: Sharing,
}

/// An environment variable holds something that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    /// A switch is neither on nor off.
    #[error("{0}: expected `on` or `off`, not {1:?}")]
    Switch(&'static str, String),
    /// The carrier is not one that can be chosen.
    #[error("{name}: expected `auto` or `udp`, not {0:?}", name = Settings::CARRIER_VARIABLE)]
    Carrier(String),
    /// The faults cannot be parsed.
    #[error("{name}: {0}", name = Settings::FAULT_VARIABLE)]
    Faults(FaultsError),
    /// The capture cannot be opened.
    #[error("{name}: {0}", name = Settings::CAPTURE_VARIABLE)]
    Capture(CaptureError),
}

impl Settings {
    /// `off` turns [`Settings::segmentation`] off.
    pub const SEGMENTATION_VARIABLE: &str = "RXE_SEGMENTATION";
    /// `off` turns [`Settings::extensions`] off.
    pub const EXTENSIONS_VARIABLE: &str = "RXE_EXTENSIONS";
    /// `udp` turns [`Settings::shared_memory`] off.
    pub const CARRIER_VARIABLE: &str = "RXE_CARRIER";
    /// Holds [`Faults`] as text.
    pub const FAULT_VARIABLE: &str = "RXE_FAULT";
    /// Names a [`Capture`] to append to.
    pub const CAPTURE_VARIABLE: &str = "RXE_PCAP";

    /// Full speed, with no faults and no capture.
    pub fn new(interface: u32, peer_port: u16) -> Self {
        Self {
            interface,
            peer_port,
            send_buffer: 4 << 20,
            segmentation: true,
            extensions: true,
            shared_memory: true,
            faults: None,
            capture: None,
            source_ports: SOURCE_PORTS,
            sharing: Sharing::default(),
        }
    }

    /// Saves descriptors for a data path that sends only to QP 1, and so to one slot of each peer.
    pub fn for_one_slot(self) -> Self {
        Self { source_ports: 1, ..self }
    }

    /// Whether to use shared memory. Faults and captures are of the wire, and so call for it.
    pub fn shares_memory(&self) -> bool {
        self.shared_memory && self.faults.is_none() && self.capture.is_none()
    }

    /// Applies those of the environment variables that are set and not empty.
    pub fn with_environment(mut self) -> Result<Self, SettingsError> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        for (name, setting) in [
            (Self::SEGMENTATION_VARIABLE, &mut self.segmentation),
            (Self::EXTENSIONS_VARIABLE, &mut self.extensions),
        ] {
            let Some(switch) = variable(name) else { continue };
            *setting = match &*switch.to_string_lossy() {
                "on" | "1" => true,
                "off" | "0" => false,
                other => return Err(SettingsError::Switch(name, other.to_owned())),
            };
        }
        if let Some(carrier) = variable(Self::CARRIER_VARIABLE) {
            self.shared_memory = match &*carrier.to_string_lossy() {
                "auto" => true,
                "udp" => false,
                other => return Err(SettingsError::Carrier(other.to_owned())),
            };
        }
        if let Some(faults) = variable(Self::FAULT_VARIABLE) {
            self.faults = Some(faults.to_string_lossy().parse().map_err(SettingsError::Faults)?);
        }
        if let Some(path) = variable(Self::CAPTURE_VARIABLE) {
            self.capture = Some(Capture::append(Path::new(&path)).map_err(SettingsError::Capture)?);
        }
        Ok(self)
    }
}
