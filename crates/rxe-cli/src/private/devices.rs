//! Makes sure that a daemon has the devices that a run asks for.

use rxe_control::plane::DeviceSettings;
use rxe_control::{DeviceInfo, Error, Mode, Refusal};

use super::Daemon;

/// If none is `wanted`, a private daemon gets one on loopback.
pub fn ensure(daemon: &Daemon, wanted: &[DeviceSettings]) -> Result<(), Error> {
    let client = &daemon.client;
    if wanted.is_empty() && client.daemon().mode == Mode::Private {
        client.ensure_device(None)?;
    }
    // Those with names go first, or one of the others might be given such a name.
    for device in wanted {
        device.name.iter().try_for_each(|name| ensure_named(daemon, name, &device.netdev))?;
    }
    wanted.iter().try_for_each(|device| client.ensure_device(Some(&device.netdev)).map(drop))
}

fn ensure_named(daemon: &Daemon, name: &str, netdev: &str) -> Result<(), Error> {
    let client = &daemon.client;
    let is_it = |device: &DeviceInfo| device.name == name && device.netdev == netdev;
    let mut rivals = client.devices()?;
    if rivals.iter().any(is_it) {
        return Ok(());
    }
    if client.daemon().mode == Mode::Service {
        let DeviceInfo { name: device, netdev, .. } = client.ensure_device(Some(netdev))?;
        return Err(Refusal::InterfaceTaken { netdev, device }.into());
    }
    rivals.retain(|device| device.name == name || device.netdev == netdev);
    if !rivals.is_empty() && is_deserted(daemon)? {
        rivals.iter().try_for_each(|device| client.remove_device(&device.name))?;
    }
    match client.add_device(Some(name), netdev) {
        // Another run may have asked for the same at the same time.
        Err(error) if !client.devices()?.iter().any(is_it) => Err(error),
        _ => Ok(()),
    }
}

/// Whether the daemon's devices are only left over from runs that have ended.
fn is_deserted(daemon: &Daemon) -> Result<bool, Error> {
    let unmarked = daemon.standing.is_some_and(|standing| !standing.mark.is_borne());
    Ok(unmarked && daemon.client.status()?.clients.is_empty())
}
