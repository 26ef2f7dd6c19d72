//! One real queue pair, whose peer the test plays packet by packet.

use std::time::Duration;

use rxe_core::counters::Counter;
use rxe_core::link::{Batch, Route};
use rxe_core::qp::Attributes;
use rxe_core::wire::{Aeth, AtomicEth, Deth, Headers, Opcode, Reth, Syndrome};
use rxe_core::{Psn, Qpn};

use super::host::encode;
use super::network::Datagram;
use super::{End, Family, QKEY, Seen, Spec, World, attributes};

const PEER_QPN: Qpn = Qpn::new(0x11);

/// The PSN of a connection's packet number `n`, in either direction.
pub fn psn(n: u32) -> Psn {
    attributes().send_psn + n
}

pub struct Script {
    pub world: World,
    pub end: End,
    /// The way that the peer's packets come.
    pub route: Route,
}

impl Script {
    pub fn rc() -> Self {
        Self::new(Spec::RC, attributes())
    }

    pub fn new(spec: Spec, with: Attributes) -> Self {
        Self::over(Family::V4, spec, with)
    }

    pub fn over(family: Family, spec: Spec, with: Attributes) -> Self {
        let mut world = World::new(1, family, 0);
        let end = world.end(0, spec);
        world.bring_up(&end, Attributes { route: family.route(0, 1), peer_qpn: PEER_QPN, ..with });
        world.network.take_trace();
        Self { world, end, route: family.route(1, 0) }
    }

    /// Headers for packet number `n`. Those that name memory name its first `length` bytes.
    pub fn headers(&self, opcode: u8, n: u32, length: u32) -> Headers {
        let (address, rkey) = (self.end.memory.address(0), self.end.memory.region.rkey());
        Headers {
            ack_request: Opcode(opcode).position().ends(),
            deth: Deth { qkey: QKEY, source: PEER_QPN },
            reth: Reth { address, rkey, length },
            atomic: AtomicEth { address, rkey, operand: 1, compare: 0 },
            flush: 1,
            ..Headers::new(Opcode(opcode), self.end.qp.qpn(), psn(n))
        }
    }

    /// A packet's bytes, with room for the ICRC.
    pub fn encode(headers: Headers, payload: &[u8]) -> Vec<u8> {
        encode(headers, payload)
    }

    /// Gives `bytes` a good ICRC, damages them, and hands them to the engine.
    pub fn inject_damaged(&mut self, bytes: Vec<u8>, damage: impl FnOnce(&mut [u8])) {
        let mut datagram = Datagram::seal(self.route, self.world.network.random.u16(..), bytes);
        damage(&mut datagram.bytes);
        let now = self.world.now();
        self.world.hosts[0].shard.receive(datagram.batch(), now);
    }

    /// Hands the engine packets of one length in one batch, with a bit of the `damaged` one flipped.
    pub fn inject_batch(&mut self, packets: &[Vec<u8>], damaged: Option<usize>) {
        let seal =
            |(id, bytes): (u16, &Vec<u8>)| Datagram::seal(self.route, id, bytes.clone()).bytes;
        let segment_len = packets[0].len();
        let mut all =
            Datagram { route: self.route, bytes: (0..).zip(packets).flat_map(seal).collect() };
        if let Some(damaged) = damaged {
            all.bytes[damaged * segment_len + segment_len / 2] ^= 1;
        }
        let now = self.world.now();
        self.world.hosts[0].shard.receive(Batch { segment_len, ..all.batch() }, now);
    }

    pub fn inject_bytes(&mut self, bytes: Vec<u8>) {
        self.inject_damaged(bytes, |_| ());
    }

    /// Hands the engine a packet. It sends nothing until it is given time.
    pub fn inject(&mut self, headers: Headers, payload: &[u8]) {
        self.inject_bytes(encode(headers, payload));
    }

    /// Injects a packet whose RETH, if it has one, covers just its payload.
    pub fn packet(&mut self, opcode: u8, n: u32, payload: &[u8]) {
        self.inject(self.headers(opcode, n, payload.len() as u32), payload);
    }

    pub fn acknowledge(&mut self, n: u32, syndrome: u8) {
        let aeth = Aeth { syndrome: Syndrome::from(syndrome), msn: 0 };
        self.inject(Headers { aeth, ..self.headers(0x11, n, 0) }, &[]);
    }

    /// What the engine sends within `span`.
    pub fn output_for(&mut self, span: Duration) -> Vec<Seen> {
        self.world.run_for(span);
        self.world.network.take_trace()
    }

    /// What the engine sends before any timer but a held ACK's runs out.
    pub fn output(&mut self) -> Vec<Seen> {
        self.output_for(Duration::from_micros(60))
    }

    /// The opcode and the number of each packet of the [output](Self::output).
    pub fn packets(&mut self) -> Vec<(u8, u32)> {
        let brief = |seen: Seen| (seen.headers.opcode.0, seen.headers.psn.since(psn(0)));
        self.output().into_iter().map(brief).collect()
    }

    /// The syndrome and the number of each packet of the [output](Self::output).
    pub fn syndromes(&mut self) -> Vec<(u8, u32)> {
        let brief =
            |seen: Seen| (seen.headers.aeth.syndrome.into(), seen.headers.psn.since(psn(0)));
        self.output().into_iter().map(brief).collect()
    }

    pub fn count(&self, counter: Counter) -> u64 {
        self.world.count(0, counter)
    }
}
