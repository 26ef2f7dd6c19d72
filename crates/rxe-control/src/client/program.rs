//! What a program's environment asks of its connection: to wait for the service, and which devices
//! to list first.

use std::time::{Duration, Instant};
use std::{env, thread};

use super::Client;
use super::channel::PATIENCE;
use super::connect::Admitted;
use crate::{Address, DeviceInfo, Error, Escaped, Notice, Refusal};

const PAUSE: Duration = Duration::from_millis(25);

impl Client {
    /// The environment variable that says for how many seconds to wait for the service.
    pub const WAIT_VARIABLE: &str = "RXE_WAIT";
    /// The environment variable that lists the interfaces whose devices come first.
    pub const NETDEV_VARIABLE: &str = "RXE_NETDEV";

    /// Connects for a program that wants a device: by [`Client::await_service`] if `RXE_WAIT` is
    /// set, and otherwise by [`Client::connect`].
    pub fn attach(on_notice: impl FnMut(Notice) + Send + 'static) -> Result<Self, Error> {
        match Self::patience()? {
            Some(limit) => Self::await_service(limit, &preferred_netdevs(), on_notice),
            None => Self::connect(on_notice),
        }
    }

    /// The time in `RXE_WAIT`, if that is set.
    pub fn patience() -> Result<Option<Duration>, Error> {
        let text = env::var_os(Self::WAIT_VARIABLE).filter(|text| !text.is_empty());
        let parse = |text: &str| {
            let named = |why| format!("bad {} '{}': {why}", Self::WAIT_VARIABLE, Escaped(text));
            parse_wait(text).map_err(|why| Refusal::Environment(named(why)).into())
        };
        text.map(|text| parse(&text.to_string_lossy())).transpose()
    }

    /// Waits until the service, or the daemon that `RXE_SOCKET` names, has a device, and has one on
    /// each of `netdevs`. After `limit` a daemon that lacks them is returned as it is.
    pub fn await_service(
        limit: Duration,
        netdevs: &[String],
        on_notice: impl FnMut(Notice) + Send + 'static,
    ) -> Result<Self, Error> {
        let (address, start) =
            (Address::from_env().unwrap_or_else(Address::service), Instant::now());
        let client = loop {
            match Admitted::at(&address, PATIENCE) {
                Err(Error::NoDaemon(_) | Error::Stopped { .. }) if start.elapsed() < limit => {
                    thread::sleep(PAUSE)
                }
                Err(Error::NoDaemon(address)) => return Err(Error::Late { address, limit }),
                outcome => break outcome?.start(on_notice)?,
            }
        };
        let suffice = |devices: Vec<DeviceInfo>| {
            !devices.is_empty() && netdevs.iter().all(|n| devices.iter().any(|d| d.netdev == *n))
        };
        while !suffice(client.devices()?) && start.elapsed() < limit {
            thread::sleep(PAUSE);
        }
        Ok(client)
    }

    /// The devices as a program lists them: those on the interfaces in `RXE_NETDEV` come first.
    pub fn devices_by_preference(&self) -> Result<Vec<DeviceInfo>, Error> {
        let (mut devices, netdevs) = (self.devices()?, preferred_netdevs());
        devices.sort_by_key(|d| netdevs.iter().position(|n| *n == d.netdev).unwrap_or(usize::MAX));
        Ok(devices)
    }
}

/// Parses a time limit in seconds, such as `30`, `30s` or `0.5`.
pub fn parse_wait(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim();
    let seconds = text.strip_suffix('s').unwrap_or(text).parse().ok();
    seconds.and_then(|s| Duration::try_from_secs_f64(s).ok()).ok_or("expected a number of seconds")
}

fn preferred_netdevs() -> Vec<String> {
    let list = env::var(Client::NETDEV_VARIABLE).unwrap_or_default();
    list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(Into::into).collect()
}
