//! Open devices.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rxe_runtime::Context;

use crate::event::{self, Deadline};
use crate::{Error, Event, Gid, Mtu, Result};

/// An open RDMA device, with one port.
///
/// Clones share one queue of [`Event`]s, and the device's descriptor is readable while one waits.
#[derive(Clone)]
pub struct Device {
    pub(crate) context: Context,
    /// What the streams of a device and its clones share, while there are any.
    pub(crate) sockets: Arc<Mutex<Weak<rxe_sockets::Stack>>>,
}

crate::debug_with!(Device: info);

impl Device {
    pub(crate) fn new(context: Context) -> Self {
        Self { context, sockets: Default::default() }
    }

    /// The device as it is now.
    pub fn info(&self) -> Result<DeviceInfo> {
        self.context.info().map(DeviceInfo::new).map_err(Error::runtime)
    }

    /// The time on the clock of [`Completion::timestamp`](crate::Completion::timestamp), which is
    /// `CLOCK_MONOTONIC`.
    pub fn clock(&self) -> Duration {
        Duration::from_nanos(rxe_runtime::now().0)
    }

    /// Takes an event if one waits.
    pub fn poll_event(&self) -> Result<Option<Event>> {
        self.context.check_process().map_err(Error::runtime)?;
        Ok(self.context.events().try_take().map_err(Error::runtime)?.and_then(Event::new))
    }

    /// Waits for an event, for at most `timeout` unless that is `None`.
    pub fn wait_event(&self, timeout: impl Into<Option<Duration>>) -> Result<Event> {
        event::wait(self.as_fd(), Deadline::after(timeout.into()), || self.poll_event())
    }

    /// Makes a thread domain.
    pub fn create_thread_domain(&self) -> ThreadDomain {
        ThreadDomain { shard: rxe_runtime::next_thread_shard() }
    }
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.context.events().as_fd()
    }
}

/// A device and its port, at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its name, such as `rxe0`.
    pub name: String,
    /// The name of its network interface.
    pub netdev: String,
    /// Its node GUID.
    pub guid: u64,
    /// Whether the link is up.
    pub up: bool,
    /// The largest path MTU that the interface carries.
    pub mtu: Mtu,
    /// The interface's addresses, with holes where some were removed. Index 1 is the first IPv4
    /// address, if there is one.
    pub gids: Vec<Option<Gid>>,
}

impl DeviceInfo {
    pub(crate) fn new(info: rxe_control::DeviceInfo) -> Self {
        let (guid, mtu) = (info.guid(), info.mtu());
        Self { name: info.name, netdev: info.netdev, guid, up: info.up, mtu, gids: info.gids }
    }
}

/// Groups the queue pairs that one thread uses, so that they run in parallel with other groups.
///
/// Each domain has a socket and a share of the engine to itself, up to 15 domains. It is a matter
/// of speed alone: any thread may still use any object.
#[derive(Clone, Debug)]
pub struct ThreadDomain {
    pub(crate) shard: usize,
}
