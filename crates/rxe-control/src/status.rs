//! A daemon's report on itself.

use std::net::SocketAddr;

use rxe_core::Qpn;
use rxe_core::counters::Counter;
use serde::{Deserialize, Serialize};

use crate::stats::{PathRecord, QpRecord};
use crate::{DeviceId, DeviceInfo};

/// The most queue pairs that one report lists.
pub const MAX_LISTED_QPS: usize = 1 << 16;
/// The most paths that one report lists.
pub const MAX_LISTED_PATHS: usize = 1 << 16;

/// Devices and clients at one moment. Root and the daemon's user see every client, and other
/// users their own. The client that asked is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// Every device.
    pub devices: Vec<DeviceStatus>,
    /// The connected processes.
    pub clients: Vec<ClientStatus>,
    /// The addresses on which the connection manager accepts requests.
    pub listeners: Vec<Listener>,
}

impl Status {
    /// The sum over all devices.
    pub fn counters(&self) -> Totals {
        let mut totals = Totals::default();
        self.devices.iter().for_each(|device| totals.add(&device.counters.0));
        totals
    }
}

/// A device and what has happened on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceStatus {
    /// The device.
    pub info: DeviceInfo,
    /// How many receive sockets clients have now.
    pub shards: u32,
    /// The sum over the control plane's own socket and all clients, past and present.
    pub counters: Totals,
}

/// A connected process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClientStatus {
    /// Its ID as the daemon sees it, or 0 if it is in a namespace that the daemon cannot see.
    pub pid: u32,
    /// Its user.
    pub uid: u32,
    /// Its name, which it chose itself: show it [`Escaped`](crate::Escaped).
    pub name: String,
    /// The sum over its open shards.
    pub counters: Totals,
    /// Its queue pairs, as far as [`MAX_LISTED_QPS`] allows.
    pub qps: Vec<QpStatus>,
    /// Whether that limit may have left some out.
    pub qps_truncated: bool,
}

/// A queue pair, as its owner describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QpStatus {
    /// Its device.
    pub device: DeviceId,
    /// Its number.
    pub qpn: Qpn,
    /// Its type, state and peer.
    pub record: QpRecord,
}

/// A path, as the process that sends on it describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PathStatus {
    /// That process.
    pub pid: u32,
    /// Its device.
    pub device: DeviceId,
    /// Its peer and its state.
    pub record: PathRecord,
}

/// A listening connection manager ID.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listener {
    /// The process that listens.
    pub pid: u32,
    /// The port space, such as `tcp` or `udp`.
    pub port_space: String,
    /// The address and port.
    pub address: SocketAddr,
}

/// A value for every [`Counter`], in a form that can be sent and summed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals(Vec<u64>);

impl Totals {
    /// The value of one counter.
    pub fn get(&self, counter: Counter) -> u64 {
        self.0.get(counter as usize).copied().unwrap_or(0)
    }

    /// Adds `values`, which are in the order of [`Counter::ALL`].
    pub fn add(&mut self, values: &[u64]) {
        self.0.resize(Counter::ALL.len(), 0);
        for (total, value) in self.0.iter_mut().zip(values) {
            *total = total.saturating_add(*value);
        }
    }
}
