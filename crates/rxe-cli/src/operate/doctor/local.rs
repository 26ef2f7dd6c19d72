//! The checks that need no peer.

use rxe_control::status::{DeviceStatus, Status};
use rxe_control::{Client, DeviceInfo, Error, Escaped, describe_port_holders};
use rxe_core::counters::Counter;
use rxe_core::link::ROCE_PORT;
use rxe_net::steering::{DEFAULT_SOCKET_BUFFER, Group, port_holders};

use super::{Finding, interface};

/// Below this a receiver overflows often enough to cost bandwidth.
const SMALL_BUFFER: usize = 1 << 20;

pub fn examine(daemon: &Result<Client, Error>) -> Vec<Finding> {
    let (client, status) = match daemon.as_ref().map(|client| (client, client.status())) {
        Ok((client, Ok(status))) => (client, status),
        Ok((_, Err(error))) => return vec![Finding::error("daemon", &error)],
        Err(error @ Error::NoDaemon(_)) => {
            return vec![Finding::error("daemon", error), port(), buffers(allowed_buffer())];
        }
        // A daemon that we cannot use has every right to the port.
        Err(error) => return vec![Finding::error("daemon", error)],
    };
    let pid = client.daemon().pid;
    let mut findings = vec![Finding::ok("daemon", format!("the daemon answers (pid {pid})"))];
    let infos = || status.devices.iter().map(|device| &device.info);
    if infos().all(|info| info.udp_port != ROCE_PORT) {
        findings.push(port());
    }
    let awaited = client.awaited().unwrap_or_default();
    findings.extend(awaited.iter().map(|netdev| {
        let message = format!("the daemon is waiting for an interface '{}'", Escaped(netdev));
        Finding::problem("device", message, "create it, or correct the daemon's `netdev` setting")
    }));
    if status.devices.is_empty() && awaited.is_empty() {
        let fix = "rxe link add rxe0 --netdev IF";
        findings.push(Finding::problem("device", "the daemon has no devices", fix));
    }
    findings.extend(infos().map(device));
    findings.extend(infos().flat_map(|info| interface::examine(&info.netdev)));
    let smallest = infos().map(|info| info.socket_buffer as usize).min();
    findings.push(buffers(smallest.unwrap_or_else(allowed_buffer)));
    findings.extend(history(&status));
    findings
}

fn port() -> Finding {
    let holders = port_holders(ROCE_PORT);
    if holders.is_empty() {
        return Finding::ok("port", format!("UDP port {ROCE_PORT} is free"));
    }
    let described = describe_port_holders(&holders);
    let (holders, fix) = described.rsplit_once(": ").unwrap_or_default();
    Finding::problem("port", format!("UDP port {ROCE_PORT} is held by {holders}"), fix)
}

fn device(info: &DeviceInfo) -> Finding {
    let (netdev, mtu) = (Escaped(&info.netdev), info.mtu());
    let device = format!("{} on {netdev}", info.name);
    if !info.up {
        let fix = format!("`sudo ip link set {netdev} up`, and check the cable");
        Finding::problem("device", format!("{device} is down"), fix)
    } else if info.gids.is_empty() {
        let fix = format!("sudo ip address add ADDRESS/PREFIX dev {netdev}");
        Finding::problem("device", format!("{device} has no address, so no GID"), fix)
    } else {
        let index = info.usual_gid_index();
        let gid = info.gids[index].unwrap_or_default();
        Finding::ok("device", format!("{device} is active, with MTU {mtu}; GID {index} is {gid}"))
    }
}

/// What the system grants a socket of this user's that asks for the default.
fn allowed_buffer() -> usize {
    const LOOPBACK: u32 = 1;
    Group::bind(LOOPBACK, 0, DEFAULT_SOCKET_BUFFER).map_or(0, |group| group.granted_buffer())
}

fn buffers(granted: usize) -> Finding {
    let message = format!("socket buffers are {} KiB", granted >> 10);
    if granted >= SMALL_BUFFER {
        return Finding::ok("buffers", message);
    }
    let size = DEFAULT_SOCKET_BUFFER;
    let fix = format!(
        "`sudo sysctl -w net.core.rmem_max={size} net.core.wmem_max={size}`, \
         and restart the daemon with no smaller --socket-buffer"
    );
    Finding::warning("buffers", message + ", which works but costs bandwidth", fix)
}

/// What the counters say has gone wrong so far.
fn history(status: &Status) -> impl Iterator<Item = Finding> {
    let symptoms = [
        (
            Counter::BadIcrc,
            "packets with a wrong ICRC",
            "run `rxe doctor` on the sender with this host's address, to look for NAT",
        ),
        (
            Counter::WrongPeer,
            "packets that came from another address than their queue pair's peer",
            "see that both ends use the GID index of the address that they exchanged",
        ),
    ];
    status.devices.iter().flat_map(move |DeviceStatus { info, counters, .. }| {
        let seen = symptoms.into_iter().filter(|&(counter, ..)| counters.get(counter) > 0);
        seen.map(|(counter, what, fix)| {
            let message = format!("{} has dropped {} {what}", info.name, counters.get(counter));
            Finding::warning("counters", message, fix)
        })
    })
}
