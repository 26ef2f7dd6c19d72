//! A connection for a question or two, from a program that may have no other use for RDMA.

use super::channel::PATIENCE;
use super::connect::Admitted;
use crate::error::when_port_is_free;
use crate::inventory::Holdings;
use crate::protocol::{INVENTORY_REVISION, Message, REVISION_TAG, Reply, Request};
use crate::status::DeviceStatus;
use crate::{Address, DeviceId, Error};

/// Unlike a [`Client`](super::Client) it starts no thread, and ignores notices.
pub struct Visit {
    admitted: Admitted,
    revision: u32,
}

impl Visit {
    /// Connects to the daemon that a client would find.
    pub fn begin() -> Result<Self, Error> {
        Self::at(None)
    }

    pub(crate) fn at(address: Option<&Address>) -> Result<Self, Error> {
        let admitted = address.map_or_else(Admitted::find, Admitted::at)?;
        let mut visit = Self { admitted, revision: 0 };
        let patient = visit.admitted.channel.socket.set_read_timeout(Some(PATIENCE));
        patient.map_err(Error::io("set up the control socket"))?;
        if let Reply::Revision(revision) = visit.call_as(REVISION_TAG, Request::Devices)? {
            visit.revision = revision;
        }
        Ok(visit)
    }

    /// Where the daemon listens.
    pub fn address(&self) -> Option<&Address> {
        self.admitted.address.as_ref()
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
            if let (Message::Reply(_, reply), _) = self.admitted.channel.read_frame()? {
                return Ok(reply?);
            }
        }
    }
}
