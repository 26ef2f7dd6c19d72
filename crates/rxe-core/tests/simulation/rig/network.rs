//! The wire: it loses, repeats, delays and damages packets as its seed decides.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use rxe_core::icrc::{Envelope, Icrc};
use rxe_core::link::{Batch, Flow, Link, ROCE_PORT, Route, Run, SendError};
use rxe_core::wire::{Headers, Operation, Packet};
use rxe_core::{Gid, Time};

use super::Bottleneck;
use super::rings::Ring;

const DELAY: Duration = Duration::from_micros(10);
const SOURCE_PORT: u16 = 0xc000;

/// How often each thing happens to a packet, from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    pub loss: f64,
    pub duplication: f64,
    pub reordering: f64,
    /// One bit is flipped.
    pub corruption: f64,
    /// The link has no room, and says so.
    pub busy: f64,
}

/// A UDP datagram with its ICRC.
#[derive(Clone)]
pub struct Datagram {
    pub route: Route,
    pub bytes: Vec<u8>,
}

impl Datagram {
    /// Fills in the ICRC, if there is room for one.
    pub fn seal(route: Route, ipv4_id: u16, bytes: Vec<u8>) -> Self {
        let mut datagram = Self { route, bytes };
        if datagram.bytes.len() >= 16 {
            let envelope = Envelope::from(&datagram.batch());
            Icrc::new(&envelope, datagram.bytes.len()).seal(ipv4_id, &mut datagram.bytes);
        }
        datagram
    }

    pub fn batch(&self) -> Batch<'_> {
        Batch {
            route: self.route,
            source_port: SOURCE_PORT,
            destination_port: ROCE_PORT,
            segment_len: self.bytes.len(),
            bytes: &self.bytes,
        }
    }
}

/// A packet as its sender gave it to the wire.
#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub time: Time,
    pub headers: Headers,
    pub payload: Vec<u8>,
    pub bytes: Vec<u8>,
}

impl Seen {
    pub fn operation(&self) -> Operation {
        self.headers.opcode.operation()
    }
}

type Filter = Box<dyn FnMut(&Headers) -> bool>;

pub struct Network {
    pub now: Time,
    pub random: fastrand::Rng,
    pub faults: Faults,
    /// How long a packet travels.
    pub delay: Duration,
    pub bottleneck: Option<Bottleneck>,
    /// What the link answers every packet with, in place of taking it.
    pub obstacle: Option<SendError>,
    /// Hosts that are cut off, and when.
    pub partitions: Vec<(Gid, Range<Time>)>,
    /// Longer packets are refused.
    pub longest_packet: usize,
    /// Every packet sent, once a test has put a list here.
    pub trace: Option<Vec<Seen>>,
    /// By their writers and readers. Packets that have a ring take it.
    pub rings: BTreeMap<(Gid, Gid), Ring>,
    doomed: Option<Filter>,
    travelling: BTreeMap<(Time, u64), Datagram>,
    launched: u64,
}

impl Network {
    pub fn new(seed: u64) -> Self {
        Self {
            now: Time(1_000_000_000),
            random: fastrand::Rng::with_seed(seed),
            faults: Faults::default(),
            delay: DELAY,
            bottleneck: None,
            obstacle: None,
            partitions: Vec::new(),
            longest_packet: usize::MAX,
            trace: None,
            rings: BTreeMap::new(),
            doomed: None,
            travelling: BTreeMap::new(),
            launched: 0,
        }
    }

    /// Loses the next `times` packets that `which` picks.
    pub fn lose(&mut self, mut times: u32, which: impl Fn(&Headers) -> bool + 'static) {
        self.doomed = Some(Box::new(move |headers| {
            let lost = times > 0 && which(headers);
            times -= u32::from(lost);
            lost
        }));
    }

    /// The packets sent since the last call. The first call starts the recording.
    pub fn take_trace(&mut self) -> Vec<Seen> {
        self.trace.replace(Vec::new()).unwrap_or_default()
    }

    pub fn launch(&mut self, route: Route, bytes: Vec<u8>) {
        // A UDP socket hides this field, so the receiver must cope with any.
        let ipv4_id = if self.chance(0.25) { self.random.u16(..) } else { 0 };
        let mut datagram = Datagram::seal(route, ipv4_id, bytes);
        let Packet { headers, payload } =
            Packet::parse(&datagram.bytes).expect("the engine sends only valid packets");
        if let Some(trace) = &mut self.trace {
            let (payload, bytes) = (payload.to_vec(), datagram.bytes.clone());
            trace.push(Seen { time: self.now, headers, payload, bytes });
        }
        let cut = |(host, when): &(Gid, Range<Time>)| {
            [route.source, route.destination].contains(host) && when.contains(&self.now)
        };
        if self.partitions.iter().any(cut)
            || self.doomed.as_mut().is_some_and(|doomed| doomed(&headers))
            || self.chance(self.faults.loss)
        {
            return;
        }
        let mut wait = Duration::ZERO;
        if let Some(bottleneck) = self.bottleneck.as_mut().filter(|at| at.to == route.destination) {
            let Some((takes, marked)) = bottleneck.admit(datagram.bytes.len(), self.now) else {
                return;
            };
            datagram.route.traffic_class |= 0b11 * u8::from(marked);
            wait = takes;
        }
        if self.chance(self.faults.duplication) {
            let lateness = wait + self.lateness();
            self.carry(datagram.clone(), lateness);
        }
        let late = self.chance(self.faults.reordering).then(|| self.lateness());
        self.carry(datagram, wait + late.unwrap_or_default());
    }

    fn carry(&mut self, mut datagram: Datagram, lateness: Duration) {
        if self.chance(self.faults.corruption) {
            let bit = self.random.usize(..datagram.bytes.len() * 8);
            datagram.bytes[bit / 8] ^= 1 << (bit % 8);
        }
        self.launched += 1;
        self.travelling.insert((self.now + self.delay + lateness, self.launched), datagram);
    }

    /// From a microsecond to longer than a timeout, with each order of magnitude as likely.
    fn lateness(&mut self) -> Duration {
        let most = 1 << self.random.u8(1..16);
        Duration::from_micros(self.random.u64(1..=most))
    }

    fn ring(&mut self, flow: &Flow) -> Option<&mut Ring> {
        let ring = self.rings.get_mut(&(flow.route.source, flow.route.destination))?;
        ring.now = self.now;
        Some(ring)
    }

    fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.random.f64() < probability
    }

    pub(super) fn next_arrival(&self) -> Time {
        let rival = self.bottleneck.as_ref().map_or(Time::NEVER, Bottleneck::next_event);
        self.travelling.first_key_value().map_or(rival, |(&(time, _), _)| time.min(rival))
    }

    pub(super) fn arrival(&mut self) -> Option<Datagram> {
        Some(self.travelling.first_entry().filter(|next| next.key().0 <= self.now)?.remove())
    }
}

impl Link for Network {
    fn send(
        &mut self,
        flow: &Flow,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> bool,
    ) -> Result<(), SendError> {
        if let Some(ring) = self.ring(flow) {
            return ring.send(flow, len, write);
        }
        self.obstacle.map_or(Ok(()), Err)?;
        if len > self.longest_packet {
            return Err(SendError::TooLong { path_mtu: None });
        }
        if self.chance(self.faults.busy) {
            return Err(SendError::Busy);
        }
        // A real link's buffer holds earlier packets, so a byte left unwritten must show.
        let mut bytes = vec![0xee; len];
        if write(&mut bytes) {
            self.launch(flow.route, bytes);
        }
        Ok(())
    }

    /// Has each packet sealed as it is written, as a socket's link does.
    fn send_run(&mut self, flow: &Flow, run: &mut impl Run) {
        if let Some(ring) = self.ring(flow) {
            return ring.send_run(flow, run);
        }
        let empty = Datagram { route: flow.route, bytes: Vec::new() };
        let icrc = Icrc::new(&Envelope::from(&empty.batch()), run.packet_len());
        for id in 0..run.packets() as u16 {
            let mut whole = false;
            _ = self.send(flow, run.packet_len(), |packet| {
                whole = run.seal_next(packet, &icrc, id);
                assert!(!whole || icrc.verify(id, packet) == Ok(id));
                whole
            });
            if !whole {
                return;
            }
        }
    }

    fn is_stopped(&mut self, flow: &Flow, now: Time) -> bool {
        self.ring(flow).is_some_and(|ring| ring.is_stopped(flow, now))
    }
}
