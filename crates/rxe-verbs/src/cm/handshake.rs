//! From a request or a reply to a connection.

use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rxe_core::cm::{self, Offer, Path, PortSpace, Terms, Transport};
use rxe_core::limits::READ_DEPTH;
use rxe_runtime::cm::{Addresses, Channel, Event, Id};

use super::{Connection, first_that_works};
use crate::event::{self, Deadline};
use crate::{ConnectOptions, Error, ErrorKind, Qp, QpKind, Result, State};

/// What one end brings to a connection, besides its queue pair.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    private_data: Vec<u8>,
    timeout: Option<Duration>,
    qp: ConnectOptions,
}

impl Options {
    /// Sends bytes to the other application: at most 56 with a request, and 196 with a reply.
    pub fn private_data(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { private_data: bytes.into(), ..self }
    }

    /// Gives up on a silent peer after this long, and not after the protocol's 65 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Sets up the queue pair. The protocol has the connecting end choose the retries and traffic
    /// class for both, and each end choose the RNR retries of the other.
    pub fn queue_pair(self, qp: ConnectOptions) -> Self {
        Self { qp, ..self }
    }

    /// Applies them to `id`, and describes `qp` to the peer.
    fn offer(&self, id: &Id, qp: &Qp) -> Result<Offer> {
        self.qp.check()?;
        let transport = match qp.kind() {
            QpKind::Rc => Transport::Rc,
            QpKind::Uc => Transport::Uc,
            QpKind::XrcSend | QpKind::XrcReceive => Transport::Xrc,
            _ => return Err(Error::invalid("datagram queue pairs do not connect")),
        };
        if qp.state() != State::Init {
            return Err(Error::invalid("the queue pair has been used: reset it first"));
        }
        let configured = id.configure(|options| {
            options.traffic_class = self.qp.traffic_class;
            options.ack_timeout = Some(self.qp.timeout_code());
            options.rnr_timer = self.qp.rnr_timer();
        });
        configured.map_err(Error::runtime)?;
        Ok(Offer {
            transport,
            qpn: qp.qpn(),
            responder_resources: READ_DEPTH.max as u8,
            initiator_depth: self.qp.read_depth,
            retry_count: self.qp.retries,
            rnr_retry_count: self.qp.rnr_retries.unwrap_or(7),
            srq: qp.inner.has_srq(),
            private_data: self.private_data.clone(),
            ..Offer::default()
        })
    }
}

impl Connection {
    /// Connects `qp` to a [`Listener`](super::Listener). Post receives on it first.
    ///
    /// Of a name's addresses, the first that the queue pair's device can reach is used.
    pub fn connect(qp: Qp, address: impl ToSocketAddrs) -> Result<Self> {
        Self::connect_with(qp, address, &Options::default())
    }

    /// As [`connect`](Self::connect), with options.
    pub fn connect_with(qp: Qp, address: impl ToSocketAddrs, options: &Options) -> Result<Self> {
        Handshake::connect(qp, address, options)?.wait()
    }
}

/// A connection whose peer has yet to answer. Dropping it gives up.
pub(crate) struct Handshake {
    connection: Connection,
    pub timeout: Option<Duration>,
}

impl Handshake {
    pub fn connect(qp: Qp, address: impl ToSocketAddrs, options: &Options) -> Result<Self> {
        let channel = Channel::new(qp.inner.context().engine()).map_err(Error::runtime)?;
        let id = first_that_works(address, |peer| {
            let id = Id::new(&channel).map_err(Error::runtime)?;
            let path = id.resolve(PortSpace::Tcp, peer);
            check_device(&qp, &id, path.map_err(Error::runtime)?).map(|()| id)
        })?;
        let offer = options.offer(&id, &qp)?;
        let handshake = Self::new(id, channel, qp, Vec::new(), options)?;
        handshake.connection.id.connect(offer).map_err(Error::runtime)?;
        Ok(handshake)
    }

    pub fn accept(id: Id, terms: &Terms, qp: Qp, options: &Options) -> Result<Self> {
        check_device(&qp, &id, terms.path)?;
        let mut offer = options.offer(&id, &qp)?;
        offer.initiator_depth = offer.initiator_depth.min(terms.peer.responder_resources);
        offer.responder_resources = offer.responder_resources.min(terms.peer.initiator_depth);
        let channel = Channel::new(id.engine()).map_err(Error::runtime)?;
        id.migrate(&channel).map_err(Error::runtime)?;
        let handshake = Self::new(id, channel, qp, terms.peer.private_data.clone(), options)?;
        let Connection { id, qp, .. } = &handshake.connection;
        id.accept(offer, Some(&qp.inner)).map_err(Error::runtime)?;
        Ok(handshake)
    }

    fn new(
        id: Id,
        channel: Channel,
        qp: Qp,
        private_data: Vec<u8>,
        options: &Options,
    ) -> Result<Self> {
        let (local, peer) = addresses(&id)?;
        let connection = Connection { id, qp, channel, local, peer, private_data };
        Ok(Self { connection, timeout: options.timeout })
    }

    pub fn wait(mut self) -> Result<Connection> {
        let channel = self.connection.channel.clone();
        let outcome = event::wait(channel.as_fd(), Deadline::after(self.timeout), || self.poll());
        self.finish(outcome)
    }

    /// Gives `Some` once the connection is established.
    pub fn poll(&mut self) -> Result<Option<()>> {
        let Connection { id, qp, channel, peer, private_data, .. } = &mut self.connection;
        let Some(delivery) = channel.try_take().map_err(Error::runtime)? else { return Ok(None) };
        match id.absorb(delivery.event, Some(&qp.inner)).map_err(Error::runtime)? {
            Event::Connected(terms) => *private_data = terms.peer.private_data,
            Event::Remote(cm::Event::Established) => {}
            Event::Remote(cm::Event::Rejected { reason, private_data }) => {
                return Err(Error::refused(
                    format!("no connection with {peer}: {}", id.explain(reason)),
                    private_data,
                ));
            }
            Event::Remote(cm::Event::Unreachable) => return Err(silence(*peer)),
            Event::ConnectError(error) => return Err(Error::runtime(error)),
            _ => return Err(Error::runtime(rxe_runtime::Error::DeviceLost)),
        }
        Ok(Some(()))
    }

    pub fn finish(self, outcome: Result<()>) -> Result<Connection> {
        let connection = self.connection;
        outcome.map_err(|error| match error.kind() {
            ErrorKind::TimedOut => silence(connection.peer),
            _ => error,
        })?;
        // Any sooner, and a flush would fail the handshake with no word of the peer's reason.
        connection.id.flush_at_end(Arc::clone(&connection.qp.inner));
        if connection.is_closed() {
            _ = connection.disconnect();
        }
        Ok(connection)
    }
}

impl AsFd for Handshake {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.connection.as_fd()
    }
}

fn silence(peer: SocketAddr) -> Error {
    Error::new(ErrorKind::TimedOut, format!("no reply from {peer}"))
}

fn check_device(qp: &Qp, id: &Id, path: Path) -> Result<()> {
    let context = qp.inner.context();
    let info = context.info().map_err(Error::runtime)?;
    if Arc::ptr_eq(context.engine(), id.engine()) && info.id == path.device.into() {
        return Ok(());
    }
    let (peer, name) = (path.route.destination, info.name);
    Err(Error::invalid(format!("{peer} is not reached through the queue pair's device, {name}")))
}

/// A bound ID's own address, and its peer's or else its own again.
pub(super) fn addresses(id: &Id) -> Result<(SocketAddr, SocketAddr)> {
    let Addresses { local, peer, .. } = id.addresses().map_err(Error::runtime)?;
    let local = local.ok_or_else(|| Error::invalid("the identifier has no address"))?;
    Ok((local, peer.unwrap_or(local)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cm::Listener;
    use crate::{Device, Status};

    /// This is what a peer sends if it is killed just after it has accepted.
    #[test]
    fn a_rejection_on_the_heels_of_the_reply_flushes_the_connection() -> Result<()> {
        let (device, options) = (Device::options().embedded().open()?, Options::default());
        let (pd, cq) = (device.create_pd()?, device.create_cq(1)?);
        let (active, passive) = (pd.create_qp(QpKind::Rc, &cq)?, pd.create_qp(QpKind::Rc, &cq)?);
        active.post_receive(0, ())?;
        let listener = Listener::bind(&device, "127.0.0.1:0")?;
        let client = Handshake::connect(active, listener.local_addr(), &options)?;
        let server = listener.wait(None)?.answer(passive, &options)?;
        server.connection.id.reject(cm::RejectReason::APPLICATION, &[]).map_err(Error::runtime)?;
        // Lets both messages arrive first. The outcome must be the same if they do not.
        std::thread::sleep(Duration::from_millis(50));
        let _connection = client.wait()?;
        assert_eq!(cq.wait(Duration::from_secs(20))?.status, Status::Flushed);
        Ok(())
    }
}
