//! An application's connection to the control plane.

mod audience;
pub(crate) mod channel;
pub(crate) mod connect;
mod program;
mod sharing;
mod silence;
mod visit;

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{mem, process};

use rxe_core::{Gid, Slot};
use rxe_guest::Thread;

use self::channel::Channel;
pub use self::program::parse_wait;
pub use self::sharing::Introductions;
pub use self::visit::Visit;
use crate::error::when_port_is_free;
use crate::inventory::InventoryWriter;
use crate::protocol::{INVENTORY_REVISION, Reply, Request, Standing};
use crate::stats::StatsWriter;
use crate::status::{PathStatus, Status};
use crate::{Address, DaemonInfo, DeviceId, DeviceInfo, Error, sys};

/// A connection to the control plane. Calls block, and any thread may make them.
///
/// Notices go to the callback that the client was made with, in order, on a thread of the client's
/// own. That thread also delivers replies, so the callback may [`tell`](Self::tell) but must not
/// wait for a call. Dropping the client gives back everything that it holds.
#[derive(Debug)]
pub struct Client {
    channel: Arc<Channel>,
    daemon: DaemonInfo,
    pub(crate) address: Option<Address>,
    /// The reader, then the control plane if it is embedded.
    pub(crate) threads: Vec<Thread>,
    pid: u32,
    abandoned: AtomicBool,
}

/// What a process needs to receive for one slot of a device.
#[derive(Debug)]
pub struct ShardLease {
    /// The high bits of every QPN on this shard.
    pub slot: Slot,
    /// A non-blocking UDP socket, dual-stack if the system has IPv6. The daemon has it open too,
    /// so closing it does not take it out of an epoll set, and it must never be shut down.
    pub socket: OwnedFd,
    /// Where to show the shard's counters and queue pairs.
    pub stats: StatsWriter,
}

impl Client {
    /// What the daemon said of itself.
    pub fn daemon(&self) -> &DaemonInfo {
        &self.daemon
    }

    /// Where the daemon listens, unless it is embedded.
    pub fn address(&self) -> Option<&Address> {
        self.address.as_ref()
    }

    /// The devices, oldest first.
    pub fn devices(&self) -> Result<Vec<DeviceInfo>, Error> {
        match self.call(Request::Devices)? {
            Reply::Devices(devices) => Ok(devices),
            _ => Err(Error::Protocol),
        }
    }

    /// Adds a device on an interface, with the first free name if none is given.
    pub fn add_device(&self, name: Option<&str>, netdev: &str) -> Result<DeviceInfo, Error> {
        self.device(&Request::AddDevice { name: name.map(Into::into), netdev: netdev.into() })
    }

    /// The device on `netdev`, which is added if need be unless the daemon is a service.
    ///
    /// `None` asks for loopback, on a port of its own if the plane is embedded or 4791 is taken.
    pub fn ensure_device(&self, netdev: Option<&str>) -> Result<DeviceInfo, Error> {
        self.device(&Request::EnsureDevice { netdev: netdev.map(Into::into) })
    }

    /// Removes a device. Its clients get a notice.
    pub fn remove_device(&self, name: &str) -> Result<(), Error> {
        self.call(Request::RemoveDevice { name: name.into() }).map(drop)
    }

    /// Borrows one of a device's receive sockets.
    pub fn open_shard(&self, device: DeviceId) -> Result<ShardLease, Error> {
        let request = match self.channel()?.revision()? {
            0 => Request::OpenShard { device },
            _ => Request::OpenShardWithAnnex { device },
        };
        let (reply, descriptors) = self.channel()?.call(request)?;
        let Reply::Shard(slot) = reply else { return Err(Error::Protocol) };
        <[OwnedFd; 2]>::try_from(descriptors)
            .map_err(|_| Error::io("take a receive socket")(nix::Error::EMFILE))
            .and_then(|[socket, page]| {
                let stats = StatsWriter::map(page.as_fd()).map_err(Error::io("map statistics"))?;
                Ok(ShardLease { slot, socket, stats })
            })
            .inspect_err(|_| self.close_shard(device, slot))
    }

    /// Gives a socket back, without waiting. Stop reading it and publish the last counters first.
    pub fn close_shard(&self, device: DeviceId, slot: Slot) {
        _ = self.channel().map(|channel| channel.audience.remove((device, slot)));
        // If the daemon cannot be told, it has no use for the socket either.
        let _ = self.tell(Request::CloseShard { device, slot });
    }

    /// Makes a shard receive a multicast group, until it has left as often as it has joined.
    pub fn join(&self, device: DeviceId, slot: Slot, group: Gid) -> Result<(), Error> {
        self.call(Request::Join { device, slot, group }).map(drop)
    }

    /// Undoes one [`join`](Self::join).
    pub fn leave(&self, device: DeviceId, slot: Slot, group: Gid) -> Result<(), Error> {
        self.call(Request::Leave { device, slot, group }).map(drop)
    }

    /// The daemon's report on its devices and clients.
    pub fn status(&self) -> Result<Status, Error> {
        match self.call(Request::Status)? {
            Reply::Status(status) => Ok(status),
            _ => Err(Error::Protocol),
        }
    }

    /// The paths of the clients in that report, or none if the daemon is too old to know them.
    pub fn paths(&self) -> Result<Vec<PathStatus>, Error> {
        match self.call_since(1, Request::Paths)? {
            None => Ok(Vec::new()),
            Some(Reply::Paths(paths)) => Ok(paths),
            Some(_) => Err(Error::Protocol),
        }
    }

    /// What the daemon has to say to one who starts programs, unless it is too old for that.
    pub fn standing(&self) -> Result<Option<Standing>, Error> {
        match self.call_since(2, Request::Standing)? {
            None => Ok(None),
            Some(Reply::Standing(standing)) => Ok(Some(standing)),
            Some(_) => Err(Error::Protocol),
        }
    }

    /// The missing interfaces that the daemon will offer devices on, once they appear.
    pub fn awaited(&self) -> Result<Vec<String>, Error> {
        match self.call_since(2, Request::Awaited)? {
            None => Ok(Vec::new()),
            Some(Reply::Awaited(netdevs)) => Ok(netdevs),
            Some(_) => Err(Error::Protocol),
        }
    }

    /// Where to list the process's objects, unless the daemon is too old or has no room for that.
    pub fn open_inventory(&self) -> Option<InventoryWriter> {
        let channel = self.channel().ok()?;
        channel.revision().ok().filter(|&revision| revision >= INVENTORY_REVISION)?;
        InventoryWriter::map(channel.call(Request::OpenInventory).ok()?.1.first()?.as_fd()).ok()
    }

    /// Keeps a private daemon from exiting while this process lives, even across `exec`.
    pub fn keep_daemon_alive(&self) -> Result<(), Error> {
        self.call(Request::KeepAlive).map(drop)
    }

    /// Makes a request and waits for its reply.
    pub fn call(&self, request: Request) -> Result<Reply, Error> {
        Ok(self.channel()?.call(request)?.0)
    }

    /// Makes a request whose outcome does not matter. Requests are served in the order sent.
    pub fn tell(&self, request: Request) -> Result<(), Error> {
        self.channel()?.send(None, request)
    }

    /// In a forked child, closes the inherited connection without disturbing the parent's.
    ///
    /// It takes no lock and allocates nothing, so a `pthread_atfork` handler may call it. In the
    /// process that connected it does nothing.
    pub fn abandon_after_fork(&self) {
        if self.is_inherited() && !self.abandoned.swap(true, Ordering::Relaxed) {
            mem::forget(Arc::clone(&self.channel));
            sys::close_abandoned(self.channel.socket.as_raw_fd());
        }
    }

    /// Whether the daemon has at least this [revision](crate::protocol::REVISION).
    pub fn knows(&self, revision: u32) -> Result<bool, Error> {
        Ok(self.channel()?.revision()? >= revision)
    }

    /// Makes a request, unless the daemon is older than the `revision` that brought it.
    fn call_since(&self, revision: u32, request: Request) -> Result<Option<Reply>, Error> {
        self.knows(revision)?.then(|| self.call(request)).transpose()
    }

    fn device(&self, request: &Request) -> Result<DeviceInfo, Error> {
        match when_port_is_free(|| self.call(request.clone()))? {
            Reply::Device(device) => Ok(device),
            _ => Err(Error::Protocol),
        }
    }

    fn channel(&self) -> Result<&Channel, Error> {
        if self.is_inherited() { Err(Error::Forked) } else { Ok(&self.channel) }
    }

    fn is_inherited(&self) -> bool {
        self.pid != process::id()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let threads = mem::take(&mut self.threads);
        if self.is_inherited() {
            self.abandon_after_fork();
            // The threads exist only in the parent.
            return mem::forget(threads);
        }
        self.channel.close();
        // The callback may have held the last reference to the client.
        threads.into_iter().for_each(Thread::join);
    }
}
