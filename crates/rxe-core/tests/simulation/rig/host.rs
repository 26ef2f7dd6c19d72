//! One machine: a socket with a bounded buffer, a shard and a connection manager.

use std::collections::VecDeque;
use std::time::Duration;

use rxe_core::cm::{self, Device, Manager};
use rxe_core::link::Batch;
use rxe_core::qp::QpKind;
use rxe_core::shard::{Shard, ShardConfig};
use rxe_core::wire::{Deth, Headers, Opcode, Operation, Packet, Service};
use rxe_core::{Gid, Mtu, Order, Psn, Qpn, Slot, Time, icrc};

use super::memory::Memory;
use super::network::{Datagram, Network};

/// What many systems allow an unprivileged socket.
pub const SMALL_BUFFER: usize = 208 << 10;
/// What a daemon asks for.
pub const LARGE_BUFFER: usize = 4 << 20;

/// What kind of RoCE a host speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breed {
    Rxe,
    /// With the extension turned off.
    Standard,
    /// As that, but it keeps no request that comes after a gap, like kernel rxe and most adapters.
    GoBackN,
}

pub struct Host {
    pub address: Gid,
    breed: Breed,
    pub shard: Shard,
    pub manager: Manager,
    /// The most that passes between a packet's arrival and the host's noticing it.
    pub lag: Duration,
    /// It does nothing before this, as if stopped.
    pub asleep_until: Time,
    pub buffer: usize,
    /// What a packet of some length takes of the buffer.
    pub footprint: fn(usize) -> usize,
    pub overflows: u64,
    socket: VecDeque<Datagram>,
    buffered: usize,
    pub(super) keys_drawn: u32,
    /// Declared after the shard, so that it is freed after it.
    pub(super) registered: Vec<Memory>,
}

impl Host {
    pub(super) fn new(address: Gid, breed: Breed, buffer: usize, seed: u64) -> Self {
        let (port_mtu, extensions) = (Mtu::B4096, breed == Breed::Rxe);
        let config =
            ShardConfig { slot: Slot(1), port_mtu, receive_buffer: buffer, extensions, seed };
        Self {
            address,
            breed,
            shard: Shard::new(config),
            manager: Manager::new(seed),
            lag: Duration::ZERO,
            asleep_until: Time::default(),
            buffer,
            footprint: |len| len + 64,
            overflows: 0,
            socket: VecDeque::new(),
            buffered: 0,
            keys_drawn: 0,
            registered: Vec::new(),
        }
    }

    pub fn device(&self) -> Device {
        Device { id: 0, guid: self.address.0[15].into() }
    }

    pub(super) fn enqueue(&mut self, datagram: Datagram, network: &mut Network) {
        let footprint = (self.footprint)(datagram.bytes.len());
        if self.buffered + footprint > self.buffer {
            self.overflows += 1;
            return;
        }
        if self.socket.is_empty() {
            let lag = Duration::from_micros(network.random.u64(..=self.lag.as_micros() as u64));
            self.asleep_until = self.asleep_until.max(network.now + lag);
        }
        self.buffered += footprint;
        self.socket.push_back(datagram);
    }

    pub(super) fn turn(&mut self, network: &mut Network) {
        let now = network.now;
        if now < self.asleep_until {
            return;
        }
        self.buffered = 0;
        while let Some(datagram) = self.socket.pop_front() {
            self.receive(datagram, now);
        }
        for (&(writer, reader), ring) in &mut network.rings {
            if reader == self.address {
                ring.read(&mut self.shard, now);
            }
            if writer == self.address {
                ring.resume(&mut self.shard, now);
            }
        }
        self.shard.expire(network, now);
        self.shard.transmit(network, now);

        self.manager.handle_timeout(now);
        while let Some(transmit) = self.manager.poll_transmit() {
            let opcode = Opcode::only(Service::Ud, Operation::Send);
            let deth = Deth { qkey: cm::QKEY, source: Qpn::CM };
            let headers = Headers { deth, ..Headers::new(opcode, Qpn::CM, Psn::default()) };
            network.launch(transmit.route, encode(headers, &transmit.mad));
        }
    }

    /// Steers a packet by its queue pair number, as the kernel does.
    fn receive(&mut self, datagram: Datagram, now: Time) {
        if self.breed == Breed::GoBackN && !is_for_manager(&datagram) {
            let datagram = self.out_of_reach(&datagram).unwrap_or(datagram);
            self.shard.receive(datagram.batch(), now);
            return;
        }
        if !is_for_manager(&datagram) {
            let segment_len = datagram.bytes.len();
            let batch = self.coalesce(datagram);
            self.shard.receive(Batch { segment_len, ..batch.batch() }, now);
            return;
        }
        let (route, device) = (datagram.route, self.device());
        for (bytes, _) in icrc::verify_batch(datagram.batch()).flatten() {
            if let Ok(packet) = Packet::parse(bytes) {
                self.manager.receive(now, device, route, packet.payload);
            }
        }
    }

    /// Renumbers a request that comes after a gap, so that it earns its NAK but is too far ahead to keep.
    fn out_of_reach(&self, datagram: &Datagram) -> Option<Datagram> {
        let (bytes, _) = icrc::verify_batch(datagram.batch()).next()?.ok()?;
        let Packet { headers, payload } = Packet::parse(bytes).ok()?;
        let (kind, attributes) = self.shard.query_qp(headers.destination)?;
        let early = !matches!(kind, QpKind::Uc | QpKind::Ud)
            && !headers.opcode.operation().is_response()
            && headers.psn.relative_to(attributes.receive_psn) == Order::Ahead;
        let headers = Headers { psn: headers.psn + (1 << 22), ..headers };
        early.then(|| Datagram::seal(datagram.route, 0, encode(headers, payload)))
    }

    /// Appends the packets behind `first` that the kernel could deliver in one batch with it.
    fn coalesce(&mut self, mut first: Datagram) -> Datagram {
        let len = first.bytes.len();
        while let Some(next) = self.socket.front()
            && next.route == first.route
            && !is_for_manager(next)
            && (1..=len).contains(&next.bytes.len())
            && first.bytes.len().is_multiple_of(len)
        {
            first.bytes.extend(&next.bytes);
            self.socket.pop_front();
        }
        first
    }

    pub(super) fn next_turn(&self, network: &Network) -> Time {
        let mut incoming = network.rings.iter().filter(|((_, reader), _)| *reader == self.address);
        if self.shard.is_ready()
            || !self.socket.is_empty()
            || incoming.any(|(_, ring)| !ring.is_empty())
        {
            return self.asleep_until;
        }
        let manager = self.manager.poll_timeout().unwrap_or(Time::NEVER);
        let outgoing = network.rings.iter().filter(|((writer, _), _)| *writer == self.address);
        let resumes = outgoing.map(|(_, ring)| ring.resume_at());
        resumes.fold(self.shard.deadline().min(manager), Time::min).max(self.asleep_until)
    }
}

fn is_for_manager(datagram: &Datagram) -> bool {
    datagram.bytes.get(5..8) == Some(&[0, 0, 1])
}

/// A packet's bytes, with room for the ICRC.
pub(super) fn encode(headers: Headers, payload: &[u8]) -> Vec<u8> {
    let packet = Packet { headers, payload };
    let mut bytes = vec![0; packet.wire_len()];
    packet.encode(&mut bytes);
    bytes
}
