//! Unreliable datagrams.
//!
//! The socket's port is a UDP port. The first datagrams to a peer go there, behind a header that
//! names this end's queue pair, and the peer answers with its own. The later ones go between the
//! two queue pairs, if they fit one packet.

mod detour;
mod exchange;
mod port;
mod wire;

use std::io::{IoSlice, IoSliceMut};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use nix::errno::Errno;

use self::detour::Detour;
use self::exchange::Exchange;
use crate::stack::{Attended, Ticket};
use crate::{Error, Ready, Result, Settings, Signal, Stack, lock};

/// A datagram socket that has a port.
pub struct Datagram {
    exchange: Mutex<Result<Exchange>>,
    signal: Arc<Signal>,
    ticket: Ticket,
}

impl Datagram {
    /// Claims a UDP port.
    pub fn bind(
        stack: &Arc<Stack>,
        address: SocketAddr,
        settings: Settings,
        signal: Arc<Signal>,
    ) -> Result<Arc<Self>> {
        let settings = settings.fitted();
        let detour = Detour::bind(address, &settings)?;
        let exchange = Exchange::new(detour, settings, Arc::clone(&signal), Arc::clone(stack));
        let (exchange, ticket) = (Mutex::new(Ok(exchange)), Ticket::new(stack));
        let datagram = Arc::new(Self { exchange, signal, ticket });
        datagram.ticket.present(Arc::downgrade(&datagram) as _);
        datagram.with(|exchange| datagram.ticket.listen_to(exchange.detour.socket.as_fd()))?;
        Ok(datagram)
    }

    /// This end's address.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        self.with(|exchange| match exchange.connected {
            Some(peer) => exchange.source_for(peer),
            None => Ok(exchange.detour.local),
        })
    }

    /// The address that it is connected to.
    pub fn peer_addr(&self) -> Result<SocketAddr> {
        self.with(|exchange| Ok(exchange.connected.ok_or(Errno::ENOTCONN)?))
    }

    /// Has it hear only `peer`, and send there by default. `None` undoes that.
    pub fn connect(&self, peer: Option<SocketAddr>) -> Result {
        self.with(|exchange| {
            peer.map(|peer| exchange.source_for(peer)).transpose()?;
            exchange.connected = peer;
            Ok(())
        })
    }

    /// What would not block.
    pub fn ready(&self) -> Ready {
        self.with(|exchange| Ok(exchange.ready())).unwrap_or(Ready::all())
    }

    /// Sends one datagram.
    pub fn send(&self, parts: &[IoSlice<'_>], to: Option<SocketAddr>) -> Result {
        self.with(|exchange| {
            exchange.send(to.or(exchange.connected).ok_or(Errno::EDESTADDRREQ)?, parts)
        })
    }

    /// Takes one datagram, and gives its sender and its length before it was cut to fit.
    pub fn receive(&self, parts: &mut [IoSliceMut<'_>], peek: bool) -> Result<(SocketAddr, usize)> {
        self.with(|exchange| exchange.receive(parts, peek))
    }

    /// Gives the port up.
    pub fn close(&self) {
        if self.ticket.stack.check_process().is_ok() {
            self.end(&mut lock(&self.exchange), Error::CLOSED);
        }
    }

    fn with<T>(&self, act: impl FnOnce(&mut Exchange) -> Result<T>) -> Result<T> {
        self.ticket.stack.check_process()?;
        let mut state = lock(&self.exchange);
        if let Ok(Err(error)) = state.as_mut().map(Exchange::update) {
            self.end(&mut state, error);
        }
        act(state.as_mut().map_err(|error| error.clone())?)
    }

    fn end(&self, state: &mut Result<Exchange>, why: Error) {
        if let Ok(exchange) = std::mem::replace(state, Err(why)) {
            self.ticket.ignore(exchange.detour.socket.as_fd());
        }
        self.signal.raise();
    }
}

impl Attended for Datagram {
    fn readable(&self) {
        lock(&self.exchange).iter_mut().for_each(Exchange::greet);
        self.signal.raise();
    }

    fn tick(&self) {
        lock(&self.exchange).iter_mut().for_each(Exchange::age);
    }
}
