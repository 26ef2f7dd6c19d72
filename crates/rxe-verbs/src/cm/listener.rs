//! The side that waits.

use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rxe_core::cm::{PortSpace, RejectReason, Terms, Transport};
use rxe_runtime::cm::{Channel, Event, Id};

use super::handshake::{Handshake, addresses};
use super::{Connection, Options, first_that_works};
use crate::event::{self, Deadline};
use crate::{Device, Error, Qp, QpKind, Result};

/// Listens for connections. Its descriptor is readable while a request waits.
///
/// Up to 1,024 requests wait at a time, and dropping the listener refuses them.
pub struct Listener {
    id: Id,
    channel: Channel,
    local: SocketAddr,
    device: Device,
}

crate::debug_with!(Listener: local_addr);

impl Listener {
    /// Listens on an address of `device`. Port 0 asks for a free one.
    ///
    /// An unspecified address covers every device of the same daemon, and `[::]` covers IPv4 too.
    pub fn bind(device: &Device, address: impl ToSocketAddrs) -> Result<Self> {
        let channel = Channel::new(device.context.engine()).map_err(Error::runtime)?;
        let id = Id::new(&channel).map_err(Error::runtime)?;
        first_that_works(address, |at| id.bind(PortSpace::Tcp, at).map_err(Error::runtime))?;
        id.listen(0).map_err(Error::runtime)?;
        Ok(Self { local: addresses(&id)?.0, id, channel, device: device.clone() })
    }

    /// The address and port that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.local
    }

    /// Waits for a request, and connects `qp` to whoever made it.
    pub fn accept(&self, qp: Qp) -> Result<Connection> {
        self.wait(None)?.accept(qp)
    }

    /// Waits for a request, for at most `timeout` unless that is `None`.
    pub fn wait(&self, timeout: impl Into<Option<Duration>>) -> Result<ConnectRequest> {
        event::wait(self.as_fd(), Deadline::after(timeout.into()), || self.poll())
    }

    /// Takes a request if one waits.
    pub fn poll(&self) -> Result<Option<ConnectRequest>> {
        let Some(delivery) = self.channel.try_take().map_err(Error::runtime)? else {
            return Ok(None);
        };
        let event = self.id.absorb(delivery.event, None).map_err(Error::runtime)?;
        let Event::Requested(id) = event else {
            // The news comes once, and is put back for every other thread and later call.
            self.id.raise(event);
            return Err(Error::runtime(rxe_runtime::Error::DeviceLost));
        };
        let terms = id.terms().map_err(Error::runtime)?.unwrap_or_default();
        let peer = addresses(&id)?.1;
        Ok(Some(ConnectRequest { id: *id, peer, terms, listening_on: self.device.clone() }))
    }

    /// The requests, without end, each waited for in turn.
    pub fn incoming(&self) -> impl Iterator<Item = Result<ConnectRequest>> {
        std::iter::repeat_with(|| self.wait(None))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

/// A peer's request for a connection. Dropping it refuses.
#[must_use = "dropping a request refuses it"]
pub struct ConnectRequest {
    id: Id,
    peer: SocketAddr,
    terms: Terms,
    listening_on: Device,
}

crate::debug_with!(ConnectRequest: peer_addr, kind);

impl ConnectRequest {
    /// Who asks.
    pub fn peer_addr(&self) -> SocketAddr {
        self.peer
    }

    /// What the peer sent along, padded with zeros to 56 bytes.
    pub fn private_data(&self) -> &[u8] {
        &self.terms.peer.private_data
    }

    /// The kind of queue pair that it takes to accept.
    pub fn kind(&self) -> QpKind {
        match self.terms.peer.transport {
            Transport::Rc => QpKind::Rc,
            Transport::Uc => QpKind::Uc,
            Transport::Xrc => QpKind::XrcReceive,
            Transport::Ud => QpKind::Ud,
        }
    }

    /// The device that it came to, which the queue pair must be of.
    pub fn device(&self) -> Result<Device> {
        let (context, id) = (&self.listening_on.context, self.terms.path.device.into());
        if context.info().is_ok_and(|info| info.id == id) {
            return Ok(self.listening_on.clone());
        }
        context.engine().open(id).map(Device::new).map_err(Error::runtime)
    }

    /// Connects `qp`, and waits until the peer is ready too. Post receives on it first.
    pub fn accept(self, qp: Qp) -> Result<Connection> {
        self.accept_with(qp, &Options::default())
    }

    /// As [`accept`](Self::accept), with options.
    pub fn accept_with(self, qp: Qp, options: &Options) -> Result<Connection> {
        self.answer(qp, options)?.wait()
    }

    /// Refuses, with up to 148 bytes for [`Error::refusal`] at the other end.
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        self.id.reject(RejectReason::APPLICATION, private_data).map_err(Error::runtime)
    }

    pub(crate) fn answer(self, qp: Qp, options: &Options) -> Result<Handshake> {
        if qp.kind() != self.kind() {
            return Err(Error::invalid(format!(
                "the peer asks for {} and not {}",
                self.kind(),
                qp.kind()
            )));
        }
        Handshake::accept(self.id, &self.terms, qp, options)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn every_wait_fails_once_the_device_has_been_removed() -> Result<()> {
        let listener = Listener::bind(&Device::options().embedded().open()?, "127.0.0.1:0")?;
        listener.id.raise(Event::Remote(rxe_core::cm::Event::DeviceRemoved));
        for _ in 0..2 {
            assert_eq!(listener.wait(Duration::ZERO).unwrap_err().kind(), ErrorKind::DeviceLost);
        }
        Ok(())
    }
}
