//! The report for people.

use std::cmp::Reverse;
use std::net::SocketAddr;

use rxe_control::{Escaped, Mode};
use rxe_core::Qpn;
use rxe_core::counters::Counter;

use super::report::{Client, Report};
use crate::operate::table::table;

/// How many of a process's queue pairs are shown. `--json` has the rest.
const QPS_SHOWN: usize = 64;
/// How many of all processes' paths are, the busiest first.
const PATHS_SHOWN: usize = 64;

pub fn render(report: &Report) -> String {
    let daemon = &report.daemon;
    let kind = if daemon.mode == Mode::Private { "private daemon" } else { "rxe-daemon" };
    let (version, socket) = (Escaped(&daemon.version), Escaped(&daemon.socket));
    let mut text = format!("{kind} {version}, pid {}, on {socket}\n", daemon.pid);
    if report.devices.is_empty() {
        text += "\nNo devices: add one with `rxe link add rxe0 --netdev IF`.\n";
    }
    text.extend(
        [devices, gids, clients, qps, paths, listeners, counters].map(|section| section(report)),
    );
    text
}

fn devices(report: &Report) -> String {
    let rows = report.devices.iter().map(|counted| {
        let device = &counted.device;
        [
            device.name.clone(),
            Escaped(&device.netdev).to_string(),
            device.state.into(),
            device.mtu.to_string(),
            device.udp_port.to_string(),
            device.guid.clone(),
        ]
    });
    table(["DEVICE", "INTERFACE", "STATE", "MTU", "UDP PORT", "GUID"], rows)
}

fn gids(report: &Report) -> String {
    let rows = report.devices.iter().map(|counted| &counted.device).flat_map(|device| {
        device
            .gids
            .iter()
            .map(|g| [device.name.clone(), g.index.to_string(), g.address.to_string()])
    });
    table(["DEVICE", "GID INDEX", "ADDRESS"], rows)
}

fn clients(report: &Report) -> String {
    let rows = report.clients.iter().map(|client| {
        let count = |counter: Counter| client.counters[counter.name()].to_string();
        [
            client.pid.to_string(),
            client.uid.to_string(),
            Escaped(&client.name).to_string(),
            format!("{}{}", client.qps.len(), if client.qps_truncated { "+" } else { "" }),
            count(Counter::BytesSent),
            count(Counter::BytesReceived),
            count(Counter::Resends),
        ]
    });
    table(["PID", "UID", "PROGRAM", "QPS", "BYTES SENT", "BYTES RECEIVED", "RESENDS"], rows)
}

fn qps(report: &Report) -> String {
    let rows = report.clients.iter().flat_map(|client| {
        client.qps.iter().take(QPS_SHOWN).map(|qp| {
            let peer = qp.peer.as_ref().map(|p| format!("{} QP {}", p.address, Qpn::new(p.qpn)));
            [
                Qpn::new(qp.qpn).to_string(),
                client.pid.to_string(),
                qp.device.clone(),
                qp.kind.into(),
                qp.state.into(),
                peer.unwrap_or("-".into()),
            ]
        })
    });
    let text = table(["QP", "PID", "DEVICE", "TYPE", "STATE", "PEER"], rows);
    let hidden = |client: &Client| client.qps.len().saturating_sub(QPS_SHOWN);
    text + &mention(report.clients.iter().map(hidden).sum())
}

fn paths(report: &Report) -> String {
    let mut paths = Vec::from_iter(&report.paths);
    paths.sort_by_key(|path| Reverse(path.bytes_per_second));
    let rows = paths.iter().take(PATHS_SHOWN).map(|path| {
        [
            format!("{} socket {}", path.peer, path.peer_socket),
            path.pid.to_string(),
            path.device.clone(),
            path.carrier.to_string(),
            path.qps.to_string(),
            path.round_trip_us.map_or("-".into(), |us| format!("{us:.1} us")),
            format!("{} KiB", path.window_bytes >> 10),
            format!("{:.1} Mb/s", path.bytes_per_second as f64 * 8e-6),
            path.losses.to_string(),
        ]
    });
    table(
        ["PATH TO", "PID", "DEVICE", "CARRIER", "QPS", "ROUND TRIP", "WINDOW", "RATE", "LOSSES"],
        rows,
    ) + &mention(paths.len().saturating_sub(PATHS_SHOWN))
}

fn mention(hidden: usize) -> String {
    match hidden {
        0 => String::new(),
        more => format!("and {more} more, which --json lists\n"),
    }
}

fn listeners(report: &Report) -> String {
    let rows = report.listeners.iter().map(|listener| {
        let address = SocketAddr::new(listener.address, listener.port);
        [address.to_string(), listener.port_space.clone(), listener.pid.to_string()]
    });
    table(["LISTENING ON", "PORT SPACE", "PID"], rows)
}

/// Counters that are still zero are left out.
fn counters(report: &Report) -> String {
    let used = Counter::ALL.iter().filter(|counter| report.counters[counter.name()] > 0);
    let rows =
        used.map(|c| [c.name().into(), report.counters[c.name()].to_string(), c.help().into()]);
    let Some(rates) = &report.rates else { return table(["COUNTER", "TOTAL", "MEANING"], rows) };
    let rows = rows.map(|[name, total, _]| {
        let rate = rates[name.as_str()];
        let bits = name.starts_with("bytes_").then(|| format!(" ({:.2} Gb/s)", rate * 8e-9));
        [name, total, format!("{rate:.0}{}", bits.unwrap_or_default())]
    });
    table(["COUNTER", "TOTAL", "PER SECOND"], rows)
}
