//! The report as `--json` prints it. Fields may be added, but never changed or removed.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use rxe_control::status::{ClientStatus, PathStatus, QpStatus, Status, Totals};
use rxe_control::{DeviceId, DeviceInfo, Mode};
use rxe_core::counters::Counter;
use serde::Serialize;

use crate::carrier::Carrier;
pub type ByCounter<T> = BTreeMap<&'static str, T>;

#[derive(Serialize)]
pub struct Report {
    pub daemon: Daemon,
    pub devices: Vec<CountedDevice>,
    pub clients: Vec<Client>,
    pub paths: Vec<Path>,
    pub listeners: Vec<Listener>,
    /// The sum over all devices.
    pub counters: ByCounter<u64>,
    /// Each counter's rise per second since the previous report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rates: Option<ByCounter<f64>>,
}

#[derive(Serialize)]
pub struct Daemon {
    pub mode: Mode,
    pub pid: u32,
    pub version: String,
    pub socket: String,
}

#[derive(Serialize)]
pub struct Device {
    pub name: String,
    pub netdev: String,
    pub state: &'static str,
    pub mtu: u32,
    pub link_mtu: u32,
    pub guid: String,
    pub udp_port: u16,
    pub socket_buffer: u32,
    pub gids: Vec<GidEntry>,
}

#[derive(Serialize)]
pub struct GidEntry {
    pub index: usize,
    pub address: IpAddr,
}

#[derive(Serialize)]
pub struct CountedDevice {
    #[serde(flatten)]
    pub device: Device,
    pub receive_sockets: u32,
    pub counters: ByCounter<u64>,
}

#[derive(Serialize)]
pub struct Client {
    pub pid: u32,
    pub uid: u32,
    pub name: String,
    pub qps: Vec<Qp>,
    pub qps_truncated: bool,
    pub counters: ByCounter<u64>,
}

#[derive(Serialize)]
pub struct Qp {
    pub device: String,
    pub qpn: u32,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub state: &'static str,
    pub peer: Option<Peer>,
}

#[derive(Serialize)]
pub struct Peer {
    pub address: IpAddr,
    pub qpn: u32,
}

#[derive(Serialize)]
pub struct Path {
    pub pid: u32,
    pub device: String,
    pub peer: IpAddr,
    /// Which of the peer's receive sockets.
    pub peer_socket: u16,
    pub carrier: Carrier,
    pub qps: u32,
    pub round_trip_us: Option<f64>,
    pub window_bytes: u32,
    pub bytes_per_second: u64,
    pub losses: u64,
}

#[derive(Serialize)]
pub struct Listener {
    pub pid: u32,
    pub port_space: String,
    pub address: IpAddr,
    pub port: u16,
}

impl Report {
    pub fn new(connection: &rxe_control::Client, status: &Status, paths: &[PathStatus]) -> Self {
        let daemon = connection.daemon().clone();
        let socket = connection.address().map(ToString::to_string).unwrap_or_default();
        let devices = status.devices.iter().map(|device| CountedDevice {
            device: Device::from(&device.info),
            receive_sockets: device.shards,
            counters: named(&device.counters),
        });
        let listeners = status.listeners.iter().map(|listener| Listener {
            pid: listener.pid,
            port_space: listener.port_space.clone(),
            address: listener.address.ip(),
            port: listener.address.port(),
        });
        Self {
            daemon: Daemon { mode: daemon.mode, pid: daemon.pid, version: daemon.version, socket },
            devices: devices.collect(),
            clients: status.clients.iter().map(|client| Client::new(client, status)).collect(),
            paths: paths.iter().filter_map(|path| Path::new(path, status)).collect(),
            listeners: listeners.collect(),
            counters: named(&status.counters()),
            rates: None,
        }
    }

    pub fn rates_since(&self, earlier: &Self, span: Duration) -> ByCounter<f64> {
        let rise = |name, now: u64| now.saturating_sub(earlier.counters[name]) as f64;
        self.counters.iter().map(|(&name, &n)| (name, rise(name, n) / span.as_secs_f64())).collect()
    }
}

impl From<&DeviceInfo> for Device {
    fn from(info: &DeviceInfo) -> Self {
        let entries = info.gids.iter().enumerate();
        let gids =
            entries.filter_map(|(index, gid)| Some(GidEntry { index, address: (*gid)?.ip() }));
        Self {
            name: info.name.clone(),
            netdev: info.netdev.clone(),
            state: if info.up { "ACTIVE" } else { "DOWN" },
            mtu: info.mtu().bytes(),
            link_mtu: info.link_mtu,
            guid: info.guid_text(),
            udp_port: info.udp_port,
            socket_buffer: info.socket_buffer,
            gids: gids.collect(),
        }
    }
}

impl Client {
    fn new(client: &ClientStatus, status: &Status) -> Self {
        let qp = |QpStatus { device, qpn, record }: &QpStatus| {
            Some(Qp {
                device: device_name(status, *device)?,
                qpn: qpn.get(),
                kind: record.kind_name()?,
                state: record.state_name()?,
                peer: record.peer.map(|(gid, qpn)| Peer { address: gid.ip(), qpn: qpn.get() }),
            })
        };
        Self {
            pid: client.pid,
            uid: client.uid,
            name: client.name.clone(),
            qps: client.qps.iter().filter_map(qp).collect(),
            qps_truncated: client.qps_truncated,
            counters: named(&client.counters),
        }
    }
}

impl Path {
    fn new(&PathStatus { pid, device, record }: &PathStatus, status: &Status) -> Option<Self> {
        Some(Self {
            pid,
            device: device_name(status, device)?,
            peer: record.peer.ip(),
            peer_socket: record.slot.0,
            carrier: Carrier::new(record.shared_memory),
            qps: record.queue_pairs,
            round_trip_us: (record.round_trip > 0).then_some(record.round_trip as f64 / 1e3),
            window_bytes: record.window,
            bytes_per_second: record.rate,
            losses: record.losses,
        })
    }
}

fn device_name(status: &Status, id: DeviceId) -> Option<String> {
    status.devices.iter().find(|device| device.info.id == id).map(|device| device.info.name.clone())
}

fn named(totals: &Totals) -> ByCounter<u64> {
    Counter::ALL.iter().map(|&counter| (counter.name(), totals.get(counter))).collect()
}
