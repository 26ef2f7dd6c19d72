//! The state of a datagram socket that has a port.

use std::io::{IoSlice, IoSliceMut};
use std::net::SocketAddr;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use rxe_core::Qpn;
use rxe_core::cm::PortSpace;
use rxe_core::link::Route;
use rxe_runtime::cm::Id;

use super::detour::Detour;
use super::port::Port;
use super::wire::{self, Introduction};
use crate::memory::total;
use crate::{Error, Ready, Result, Settings, Signal, Stack};

/// With this many peers, all are forgotten, and introduced afresh.
const MAX_PEERS: usize = 1 << 16;
/// How many datagrams are read from the UDP socket before other sockets have their turn.
const TURN: usize = 64;

pub(super) struct Exchange {
    pub detour: Detour,
    ports: Vec<Port>,
    /// By [`plain`] address.
    peers: FxHashMap<SocketAddr, Peer>,
    /// The only address that it hears, if any.
    pub connected: Option<SocketAddr>,
    settings: Settings,
    signal: Arc<Signal>,
    stack: Arc<Stack>,
}

struct Peer {
    address: SocketAddr,
    port: usize,
    route: Route,
    /// This end's address, as the peer sees it, and the header that says so.
    source: SocketAddr,
    header: Vec<u8>,
    qpn: Option<Qpn>,
    /// Ticks since it was heard. After two it may be another program, with another queue pair.
    silence: u8,
}

impl Exchange {
    pub fn new(detour: Detour, settings: Settings, signal: Arc<Signal>, stack: Arc<Stack>) -> Self {
        let (ports, peers, connected) = Default::default();
        Self { detour, ports, peers, connected, settings, signal, stack }
    }

    /// Takes in what has completed, and drops what is not from the connected peer.
    pub fn update(&mut self) -> Result {
        let is_stranger = |from| self.connected.is_some_and(|peer| plain(peer) != plain(from));
        while self.detour.oldest().is_some_and(|(from, _)| is_stranger(from)) {
            self.detour.release();
        }
        for port in &mut self.ports {
            port.update()?;
            while port.arrived.front().is_some_and(|arrival| is_stranger(arrival.from)) {
                port.release()?;
            }
        }
        Ok(())
    }

    pub fn ready(&self) -> Ready {
        let by_rdma = self.ports.iter().any(|port| !port.arrived.is_empty());
        let mut ready = Ready::empty();
        ready.set(Ready::READ, by_rdma || self.detour.oldest().is_some());
        ready.set(Ready::WRITE, self.ports.iter().all(Port::has_room));
        ready
    }

    /// The address that it sends to `to` from.
    pub fn source_for(&mut self, to: SocketAddr) -> Result<SocketAddr> {
        self.peer(to).map(|(peer, ..)| peer.source)
    }

    pub fn send(&mut self, to: SocketAddr, parts: &[IoSlice<'_>]) -> Result {
        let (peer, port, detour) = self.peer(to)?;
        let fits = total(parts) <= port.mtu as usize - peer.header.len();
        if let Some(qpn) = peer.qpn.filter(|_| fits && peer.silence < 2) {
            return port.send(peer.route, qpn, &peer.header, parts);
        }
        peer.silence = 0;
        let introduction = Introduction { qpn: port.qpn(), is_reply: false };
        detour.send(to, &introduction.to_bytes(peer.source.ip()), parts)
    }

    /// Gives the sender, and the length before it was cut to fit.
    pub fn receive(
        &mut self,
        parts: &mut [IoSliceMut<'_>],
        peek: bool,
    ) -> Result<(SocketAddr, usize)> {
        if let Some(oldest) = self.detour.oldest() {
            self.detour.copy(parts);
            if !peek {
                self.detour.release();
            }
            return Ok(oldest);
        }
        let fullest = self.ports.iter_mut().max_by_key(|port| port.arrived.len());
        let (arrival, port) = fullest
            .and_then(|port| Some((*port.arrived.front()?, port)))
            .ok_or(Error::WOULD_BLOCK)?;
        port.copy(arrival, parts);
        if !peek {
            port.release()?;
        }
        // Only the peer's entry knows the scope of a link-local address.
        let peer = self.peers.get_mut(&arrival.from);
        let from = peer.map_or(arrival.from, |peer| {
            peer.silence = 0;
            peer.address
        });
        Ok((from, arrival.len))
    }

    /// Reads the UDP socket, and answers the introductions.
    pub fn greet(&mut self) {
        let mut packet = vec![0; 1 << 16];
        for _ in 0..TURN {
            let Ok((len, from)) = self.detour.socket.recv_from(&mut packet) else { return };
            let Some((theirs, data)) = Introduction::parse(&packet[..len]) else { continue };
            // Without a device that reaches it, the sender is never answered, and stays on UDP.
            if let Ok((peer, port, detour)) = self.peer(from) {
                (peer.qpn, peer.silence) = (Some(theirs.qpn), 0);
                if !theirs.is_reply {
                    let reply = Introduction { qpn: port.qpn(), is_reply: true };
                    _ = detour.send(from, &reply.to_bytes(peer.source.ip()), &[]);
                }
            }
            if !theirs.is_reply {
                self.detour.keep(from, data);
            }
        }
    }

    pub fn age(&mut self) {
        self.peers.values_mut().for_each(|peer| peer.silence = peer.silence.saturating_add(1));
    }

    fn peer(&mut self, address: SocketAddr) -> Result<(&mut Peer, &mut Port, &Detour)> {
        let key = plain(address);
        if !self.peers.contains_key(&key) {
            let peer = self.resolve(address)?;
            if self.peers.len() >= MAX_PEERS {
                self.peers.clear();
            }
            self.peers.insert(key, peer);
        }
        let peer = self.peers.get_mut(&key).expect("it has just been added");
        let port = &mut self.ports[peer.port];
        Ok((peer, port, &self.detour))
    }

    fn resolve(&mut self, address: SocketAddr) -> Result<Peer> {
        let (id, mut local) = (Id::new(self.stack.channel())?, self.detour.local);
        let udp_port = local.port();
        if !local.ip().is_unspecified() {
            local.set_port(0);
            id.bind(PortSpace::Udp, local)?;
        }
        let path = id.resolve(PortSpace::Udp, address)?;
        let source = plain((id.addresses()?.local.unwrap_or(local).ip(), udp_port).into());
        let known = self.ports.iter().position(|port| port.device == path.device.id);
        if known.is_none() {
            self.ports.push(Port::new(&self.stack, &id, &path, &self.settings, &self.signal)?);
        }
        let port = known.unwrap_or(self.ports.len() - 1);
        let route =
            Route { traffic_class: self.settings.traffic_class, hop_limit: 0, ..path.route };
        let header = wire::header(source);
        Ok(Peer { address, port, route, source, header, qpn: None, silence: 0 })
    }
}

/// An address as a header has it: with no scope, and not mapped into IPv6.
fn plain(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}
