//! A connection for a question or two, from a program that may have no other use for RDMA.

use std::time::Duration;

use super::channel::PATIENCE;
use super::connect::Admitted;
use super::silence::await_word;
use crate::error::when_port_is_free;
use crate::inventory::Holdings;
use crate::protocol::{INVENTORY_REVISION, Message, REVISION_TAG, Reply, Request};
use crate::status::DeviceStatus;
use crate::{Address, DeviceId, Error};

/// How long to wait to be admitted. Somebody is likely to be waiting at a terminal.
const DOORSTEP: Duration = Duration::from_secs(5);

/// Unlike a [`Client`](super::Client) it starts no thread, and ignores notices.
pub struct Visit {
    admitted: Admitted,
    revision: u32,
}

impl Visit {
    /// Connects to the daemon that a client would find.
    pub fn begin() -> Result<Self, Error> {
        Self::at(None).1
    }

    /// Also says where the daemon listens, or would.
    pub(crate) fn at(address: Option<&Address>) -> (Address, Result<Self, Error>) {
        let (address, admitted) = match address {
            Some(address) => (address.clone(), Admitted::at(address, DOORSTEP)),
            None => Admitted::find(DOORSTEP),
        };
        (address, admitted.and_then(Self::new))
    }

    fn new(admitted: Admitted) -> Result<Self, Error> {
        let mut visit = Self { admitted, revision: 0 };
        if let Reply::Revision(revision) = visit.call_as(REVISION_TAG, Request::Devices)? {
            visit.revision = revision;
        }
        Ok(visit)
    }

    /// The devices with their counters, oldest first.
    pub fn devices(&self) -> Result<Vec<DeviceStatus>, Error> {
        let brief = self.revision >= INVENTORY_REVISION;
        match self.call_as(0, if brief { Request::DeviceStatus } else { Request::Status })? {
            Reply::Status(status) => Ok(status.devices),
            _ => Err(Error::Protocol),
        }
    }

    /// What each process has on a device, unless the daemon is too old to know.
    pub fn holdings(&self, device: DeviceId) -> Result<Option<Vec<Holdings>>, Error> {
        if self.revision < INVENTORY_REVISION {
            return Ok(None);
        }
        match self.call_as(0, Request::Holdings { device })? {
            Reply::Holdings(holdings) => Ok(Some(holdings)),
            _ => Err(Error::Protocol),
        }
    }

    /// Adds a device on an interface.
    pub fn add_device(&self, name: &str, netdev: &str) -> Result<(), Error> {
        let request = Request::AddDevice { name: Some(name.into()), netdev: netdev.into() };
        when_port_is_free(|| self.call_as(0, request.clone())).map(drop)
    }

    /// Removes a device.
    pub fn remove_device(&self, name: &str) -> Result<(), Error> {
        self.call_as(0, Request::RemoveDevice { name: name.into() }).map(drop)
    }

    fn call_as(&self, tag: u64, request: Request) -> Result<Reply, Error> {
        self.admitted.channel.send(Some(tag), request)?;
        loop {
            await_word(&self.admitted.channel.socket, PATIENCE)?;
            if let (Message::Reply(_, reply), _) = self.admitted.channel.read_frame()? {
                return Ok(reply?);
            }
        }
    }
}
