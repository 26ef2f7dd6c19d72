//! The commands, and the answers about devices, their ports and their counters.

use rxe_control::status::{DeviceStatus, Totals};
use rxe_control::sysfs::hardware_counters;
use rxe_control::{DeviceInfo, Escaped, Refusal, Visit};

use super::message::{Attributes, Request};
use super::resources;
use super::sys::*;
use crate::error::{Error, Result};
use crate::sys::IBV_NODE_CA;
use crate::verbs::{PORT, device_attributes, port_attributes};

pub fn answer(request: &Request<'_>) -> Result<Vec<Attributes>> {
    match request.command().ok_or(Error::quiet(libc::EINVAL))? {
        RDMA_NLDEV_CMD_SYS_GET => Ok(vec![system()]),
        RDMA_NLDEV_CMD_NEWLINK => add_link(request).map(|()| Vec::new()),
        command => {
            let visit = match Visit::begin() {
                // As on a machine with no adapter, the list is empty and not an error.
                Err(rxe_control::Error::NoDaemon(_)) if request.is_dump() => return Ok(Vec::new()),
                visit => visit?,
            };
            let mut bodies = Vec::new();
            for device in chosen(request, visit.devices()?)? {
                bodies.extend(about(&device, command, request, &visit)?);
            }
            Ok(bodies)
        }
    }
}

/// The device that a request names, or all of them for a dump that names none.
fn chosen(request: &Request<'_>, mut devices: Vec<DeviceStatus>) -> Result<Vec<DeviceStatus>> {
    if request.number(RDMA_NLDEV_ATTR_PORT_INDEX).is_some_and(|port| port != PORT.into()) {
        return Err(Error::invalid("a device has only port 1"));
    }
    match request.number(RDMA_NLDEV_ATTR_DEV_INDEX) {
        Some(index) => devices.retain(|device| device.info.id.0 == index),
        None if request.is_dump() => return Ok(devices),
        None => return Err(Error::invalid("the request names no device")),
    }
    if devices.is_empty() {
        return Err(rxe_control::Error::from(Refusal::UnknownDevice).into());
    }
    Ok(devices)
}

fn about(
    DeviceStatus { info, counters, .. }: &DeviceStatus,
    command: u16,
    request: &Request<'_>,
    visit: &Visit,
) -> Result<Vec<Attributes>> {
    let head = Attributes::default()
        .u32(RDMA_NLDEV_ATTR_DEV_INDEX, info.id.0)
        .text(RDMA_NLDEV_ATTR_DEV_NAME, &info.name);
    // For a device, this attribute is the number of its ports.
    let with_port = head.clone().u32(RDMA_NLDEV_ATTR_PORT_INDEX, PORT.into());
    let holdings = || {
        let old = "the daemon is too old to list resources: restart it with this release";
        visit.holdings(info.id)?.ok_or(Error::new(libc::EOPNOTSUPP, old))
    };
    let of_objects = request.number(RDMA_NLDEV_ATTR_STAT_RES).is_some();
    Ok(match command {
        RDMA_NLDEV_CMD_GET => vec![device(with_port, info)],
        RDMA_NLDEV_CMD_PORT_GET => vec![port(with_port, info)],
        RDMA_NLDEV_CMD_DELLINK => visit.remove_device(&info.name).map(|()| Vec::new())?,
        // No counter is bound to a queue pair or a region, and none will be.
        RDMA_NLDEV_CMD_STAT_GET if of_objects && request.is_dump() => Vec::new(),
        RDMA_NLDEV_CMD_STAT_GET if of_objects => vec![with_port.u32(RDMA_NLDEV_ATTR_STAT_MODE, 0)],
        RDMA_NLDEV_CMD_STAT_GET | RDMA_NLDEV_CMD_STAT_GET_STATUS => {
            vec![statistics(with_port, counters)]
        }
        RDMA_NLDEV_CMD_RES_GET => vec![resources::summary(head, &holdings()?)],
        _ => match resources::Kind::listed_by(command) {
            Some(kind) if request.is_dump() => kind.list(&head, &holdings()?),
            // `rdma` then asks for the whole list, and picks the one.
            Some(_) => return Err(Error::quiet(libc::EOPNOTSUPP)),
            None => return Err(Error::new(libc::EOPNOTSUPP, "rxe does not offer this command")),
        },
    })
}

fn add_link(request: &Request<'_>) -> Result {
    let name = request.text(RDMA_NLDEV_ATTR_DEV_NAME)?;
    match request.text(RDMA_NLDEV_ATTR_LINK_TYPE)? {
        "rxe" => Ok(Visit::begin()?.add_device(name, request.text(RDMA_NLDEV_ATTR_NDEV_NAME)?)?),
        other => Err(Error::invalid(format!("the only type is rxe, not '{}'", Escaped(other)))),
    }
}

/// Each network namespace has its own devices, and `fork` needs no preparation.
fn system() -> Attributes {
    Attributes::default()
        .u8(RDMA_NLDEV_SYS_ATTR_NETNS_MODE, 0)
        .u8(RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, 1)
}

fn device(head: Attributes, info: &DeviceInfo) -> Attributes {
    head.u64(RDMA_NLDEV_ATTR_CAP_FLAGS, device_attributes(info).device_cap_flags.into())
        .text(RDMA_NLDEV_ATTR_FW_VERSION, env!("CARGO_PKG_VERSION"))
        .u64(RDMA_NLDEV_ATTR_NODE_GUID, info.guid())
        .u64(RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, info.guid())
        .u8(RDMA_NLDEV_ATTR_DEV_NODE_TYPE, IBV_NODE_CA as u8)
        .text(RDMA_NLDEV_ATTR_DEV_PROTOCOL, "roce")
}

fn port(head: Attributes, info: &DeviceInfo) -> Attributes {
    let port = port_attributes(info);
    head.u8(RDMA_NLDEV_ATTR_PORT_STATE, port.state as u8)
        .u8(RDMA_NLDEV_ATTR_PORT_PHYS_STATE, port.phys_state)
        .u32(RDMA_NLDEV_ATTR_NDEV_INDEX, info.ifindex)
        .text(RDMA_NLDEV_ATTR_NDEV_NAME, &info.netdev)
}

fn statistics(head: Attributes, totals: &Totals) -> Attributes {
    let rows = hardware_counters(totals).map(|(name, value)| {
        Attributes::default()
            .text(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME, name)
            .u64(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE, value)
    });
    head.table([RDMA_NLDEV_ATTR_STAT_HWCOUNTERS, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY], rows)
}
