//! Making a stream's connection, and hearing of its end.

use std::net::SocketAddr;
use std::sync::Arc;

use nix::errno::Errno;
use rxe_core::cm::{self, Offer, PortSpace, Transport};
use rxe_core::wire::RnrTimer;
use rxe_runtime::cm::{Addresses, Event};

use super::connection::Connection;
use super::wire::Hello;
use super::{Endpoint, OnSettled, Stream};
use crate::stack::{Attended, TICK, Ticket};
use crate::{Error, Result, Settings, Signal, lock};

/// 640 µs. A peer finds no receive only when it has sent many messages that need no credit.
const RNR_TIMER: RnrTimer = RnrTimer::new(12);

impl Endpoint {
    /// Begins to connect. [`Stream::connected`] says how that has gone.
    pub fn connect(
        self,
        peer: SocketAddr,
        settings: Settings,
        signal: Arc<Signal>,
    ) -> Result<Arc<Stream>> {
        self.id.resolve(PortSpace::Tcp, peer)?;
        Stream::connect(self, &settings.fitted(), signal)
    }
}

impl Stream {
    pub(crate) fn connect(
        endpoint: Endpoint,
        settings: &Settings,
        signal: Arc<Signal>,
    ) -> Result<Arc<Self>> {
        let stream = Self::new(endpoint, settings, signal, None)?;
        let connection = lock(&stream.connection);
        connection.id.connect(connection.offer())?;
        drop(connection);
        Ok(stream)
    }

    pub(super) fn accept(
        endpoint: Endpoint,
        settings: &Settings,
        on_settled: OnSettled,
    ) -> Result<Arc<Self>> {
        let request = endpoint.id.terms()?.unwrap_or_default().peer;
        let peer = Hello::parse(&request.private_data)?;
        if request.transport != Transport::Rc {
            return Err(Error::protocol("asks for an unreliable connection"));
        }
        let stream = Self::new(endpoint, settings, Arc::default(), Some(on_settled))?;
        let mut connection = lock(&stream.connection);
        connection.meet(peer);
        connection.id.accept(connection.offer(), Some(&connection.outbox.qp))?;
        drop(connection);
        Ok(stream)
    }

    fn new(
        Endpoint { id, stack }: Endpoint,
        settings: &Settings,
        signal: Arc<Signal>,
        on_settled: Option<OnSettled>,
    ) -> Result<Arc<Self>> {
        let Addresses { local: Some(local), peer: Some(peer), path: Some(path) } =
            id.addresses()?
        else {
            return Err(Errno::EDESTADDRREQ.into());
        };
        id.configure(|options| {
            (options.traffic_class, options.rnr_timer) = (settings.traffic_class, RNR_TIMER);
        })?;
        let connection = Connection::new(id, stack.domain(&path)?, settings, &signal)?.into();
        let (ticket, mtu) = (Ticket::new(&stack), path.mtu.bytes());
        let stream = Arc::new(Self { connection, signal, local, peer, mtu, on_settled, ticket });
        stream.ticket.present(Arc::downgrade(&stream) as _);
        stream.ticket.follow(&lock(&stream.connection).id)?;
        Ok(stream)
    }
}

impl Connection {
    fn offer(&self) -> Offer {
        Offer {
            transport: Transport::Rc,
            qpn: self.outbox.qp.qpn(),
            flow_control: true,
            retry_count: 7,
            rnr_retry_count: 7,
            private_data: self.inflow.hello().to_bytes(),
            ..Offer::default()
        }
    }

    fn hear(&mut self, event: Event, stream: &Stream) -> Result {
        let peer = stream.peer;
        // A message that has arrived counts, though the news of the end has overtaken it.
        let qp = matches!(event, Event::Remote(cm::Event::Accepted(_))).then_some(&self.outbox.qp);
        match self.id.absorb(event, qp)? {
            Event::Connected(terms) => self.meet(Hello::parse(&terms.peer.private_data)?),
            Event::Remote(cm::Event::Established) => {}
            Event::Remote(cm::Event::Rejected { reason, .. }) if !self.established => {
                let reason = format!("no connection with {peer}: {}", self.id.explain(reason));
                return Err(Error::new(Errno::ECONNREFUSED, reason));
            }
            Event::Remote(cm::Event::Disconnected { .. } | cm::Event::Rejected { .. }) => {
                // The peer's word that it was ready may have been lost.
                self.established |= self.peer != Hello::default();
                self.update();
                return Err(Errno::ECONNRESET.into());
            }
            Event::Remote(cm::Event::Unreachable) => {
                return Err(Error::new(Errno::ETIMEDOUT, format_args!("no reply from {peer}")));
            }
            Event::Remote(cm::Event::DeviceRemoved) => {
                self.update();
                return Err(rxe_runtime::Error::DeviceLost.into());
            }
            Event::ConnectError(error) => return Err(error.into()),
            _ => return Ok(()),
        }
        self.established = true;
        self.catch_up();
        Ok(())
    }
}

impl Attended for Stream {
    fn event(self: Arc<Self>, event: Event) {
        let mut connection = lock(&self.connection);
        let was_established = connection.established;
        if let Err(error) = connection.hear(event, &self) {
            connection.fail(error);
        }
        let (established, failed) = (connection.established, connection.failure.is_some());
        drop(connection);
        self.signal.raise();
        if let Some(on_settled) = &self.on_settled
            && !was_established
            && (established || failed)
        {
            on_settled(&self, established);
        }
    }

    fn tick(&self) {
        // One that is in a call now is looked at again soon enough.
        if let Ok(mut connection) = self.connection.try_lock() {
            connection.update();
            connection.age(TICK);
        }
    }
}
