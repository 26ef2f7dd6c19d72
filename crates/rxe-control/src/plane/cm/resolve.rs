//! From an application's addresses to a device and a pair of GIDs.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use rxe_core::Gid;
use rxe_core::cm::{Device, Path};
use rxe_core::link::{ROCE_PORT, Route};
use rxe_net::interface;

use crate::DeviceInfo;
use crate::cm::Refusal;

/// How to reach a peer.
pub(super) struct Resolution {
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub path: Path,
}

/// The device that has `address`, and its GID for it. Any device will do for a loopback address.
fn locate<'a>(
    devices: &[&'a DeviceInfo],
    address: SocketAddr,
) -> Result<(&'a DeviceInfo, Gid), Refusal> {
    let ip = address.ip().to_canonical();
    let mut gids: Vec<_> = devices
        .iter()
        .flat_map(|device| device.gids.iter().flatten().map(move |gid| (*device, *gid)))
        .collect();
    if ip.is_loopback() {
        gids.sort_by_key(|(device, gid)| {
            (!device.up, !device.loopback, is_link_local(gid.ip()), gid.is_ipv4() != ip.is_ipv4())
        });
    } else {
        gids.retain(|(device, gid)| {
            gid.ip() == ip && [0, device.ifindex].contains(&scope(address))
        });
    }
    gids.first().copied().ok_or(Refusal::NotOnADevice(ip))
}

/// Finds the path from `local`, whose address may be unspecified, to `peer`.
pub(super) fn resolve(
    devices: &[&DeviceInfo],
    mut local: SocketAddr,
    mut peer: SocketAddr,
) -> Result<Resolution, Refusal> {
    let bound = !local.ip().is_unspecified();
    if peer.ip().is_unspecified() {
        let loopback: IpAddr =
            if peer.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
        peer.set_ip(if bound { local.ip() } else { loopback });
    }
    let target = peer.ip().to_canonical();
    if bound && local.ip().to_canonical().is_ipv4() != target.is_ipv4() {
        return Err(Refusal::MixedFamilies);
    }
    if !bound {
        let port = local.port();
        local = if target.is_loopback() { peer } else { source_for(devices, peer)? };
        local.set_port(port);
    }
    // Several interfaces may have the local address, and then the route decides.
    let mut devices = devices.to_vec();
    if devices.len() > 1 {
        let leading = interface::leading_to(target).ok().flatten();
        devices.sort_by_key(|device| Some(device.ifindex) != leading);
    }
    let (device, source) = locate(&devices, local).map_err(|refusal| match bound {
        false if !target.is_loopback() => Refusal::RouteOffDevices(target, local.ip()),
        _ => refusal,
    })?;
    if !device.up {
        return Err(Refusal::LinkDown(device.netdev.clone()));
    }
    let peer = scoped(peer, device);
    if bound && !target.is_loopback() && !target.is_multicast() {
        route_source(scoped(local, device), peer)?;
    }
    let destination = if target.is_loopback() { source } else { target.into() };
    Ok(Resolution { local: scoped(local, device), peer, path: path(device, source, destination) })
}

/// The path from a local address to itself.
pub(super) fn own_path(devices: &[&DeviceInfo], address: SocketAddr) -> Result<Path, Refusal> {
    locate(devices, address).map(|(device, gid)| path(device, gid, gid))
}

fn path(device: &DeviceInfo, source: Gid, destination: Gid) -> Path {
    Path {
        device: Device { id: device.id.0, guid: device.guid() },
        route: Route { source, destination, traffic_class: 0, hop_limit: Path::HOP_LIMIT },
        mtu: device.mtu(),
        ack_timeout: Path::ACK_TIMEOUT,
    }
}

/// Gives a link-local address the device's interface as its scope.
pub(crate) fn scoped(mut address: SocketAddr, device: &DeviceInfo) -> SocketAddr {
    if is_link_local(address.ip())
        && let SocketAddr::V6(address) = &mut address
    {
        address.set_scope_id(device.ifindex);
    }
    address
}

/// The local address for a peer. A group needs no route, and any device of its family will do.
fn source_for(devices: &[&DeviceInfo], peer: SocketAddr) -> Result<SocketAddr, Refusal> {
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let routed = route_source((any, 0).into(), peer);
    if !peer.ip().is_multicast() || routed.as_ref().is_ok_and(|ip| locate(devices, *ip).is_ok()) {
        return routed;
    }
    let gids = devices.iter().flat_map(|device| device.gids.iter().flatten());
    let fitting = gids.filter(|gid| gid.is_ipv4() == peer.is_ipv4());
    fitting.min_by_key(|gid| gid.ip().is_loopback()).map_or(routed, |gid| Ok((gid.ip(), 0).into()))
}

/// Asks the routing table. Connecting a UDP socket chooses its source address and sends nothing.
fn route_source(mut local: SocketAddr, mut peer: SocketAddr) -> Result<SocketAddr, Refusal> {
    local.set_port(0);
    peer.set_port(ROCE_PORT);
    let source = UdpSocket::bind(local).and_then(|socket| {
        socket.connect(peer)?;
        socket.local_addr()
    });
    source.map_err(|error| Refusal::NoRoute(peer.ip(), error.raw_os_error().unwrap_or(libc::EIO)))
}

fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

fn scope(address: SocketAddr) -> u32 {
    match address {
        SocketAddr::V6(v6) if is_link_local(address.ip()) => v6.scope_id(),
        _ => 0,
    }
}
