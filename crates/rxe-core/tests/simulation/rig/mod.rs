//! Hosts that run the real engine, joined by a seeded network, in virtual time.

mod bottleneck;
pub mod codes;
mod end;
mod host;
mod memory;
mod network;
mod rings;
mod rival;
mod script;
mod stream;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

pub use bottleneck::Bottleneck;
pub use end::{End, Log, PD, QKEY, Spec, attributes, request};
pub use host::{Breed, Host, LARGE_BUFFER, SMALL_BUFFER};
pub use memory::{Memory, REGION_ACCESS};
pub use network::{Datagram, Faults, Network, Seen};
pub use rings::{STALL, deliver_frame};
pub use rival::Rival;
use rxe_core::counters::Counter;
use rxe_core::link::Route;
use rxe_core::{Gid, Time};
pub use script::{Script, psn};
pub use stream::{Stream, Verb};

/// What a host takes for one turn of its engine.
const TURN: Duration = Duration::from_micros(1);
/// No test needs this long, so whatever is still awaited then will never come.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn address(self, host: usize) -> Gid {
        let last = host as u8 + 1;
        match self {
            Self::V4 => IpAddr::V4(Ipv4Addr::new(192, 0, 2, last)),
            Self::V6 => IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, last.into())),
        }
        .into()
    }

    pub fn route(self, from: usize, to: usize) -> Route {
        let (source, destination) = (self.address(from), self.address(to));
        Route { source, destination, traffic_class: 0, hop_limit: 64 }
    }
}

pub struct World {
    pub family: Family,
    pub hosts: Vec<Host>,
    pub network: Network,
}

impl World {
    pub fn new(hosts: usize, family: Family, seed: u64) -> Self {
        Self::with_buffers(SMALL_BUFFER, hosts, family, seed)
    }

    /// The size of the sockets' buffers also bounds the congestion windows of near paths.
    pub fn with_buffers(buffer: usize, hosts: usize, family: Family, seed: u64) -> Self {
        Self::of(&vec![Breed::Rxe; hosts], buffer, family, seed)
    }

    pub fn of(breeds: &[Breed], buffer: usize, family: Family, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let host = |(host, &breed)| Host::new(family.address(host), breed, buffer, random.u64(..));
        let hosts = breeds.iter().enumerate().map(host);
        Self { family, hosts: hosts.collect(), network: Network::new(random.u64(..)) }
    }

    pub fn now(&self) -> Time {
        self.network.now
    }

    pub fn count(&self, host: usize, counter: Counter) -> u64 {
        self.hosts[host].shard.counters().get(counter)
    }

    /// Moves on to the next thing that happens, but not past `limit`, and gives every host a turn.
    /// Returns whether anything was left to happen.
    pub fn step(&mut self, limit: Time) -> bool {
        let turns = self.hosts.iter().map(|host| host.next_turn(&self.network));
        let next = turns.fold(self.network.next_arrival(), Time::min);
        if next.min(limit) == Time::NEVER {
            return false;
        }
        self.network.now = next.min(limit).max(self.now() + TURN);
        if let Some(bottleneck) = &mut self.network.bottleneck {
            bottleneck.turn(2 * self.network.delay, self.network.now);
        }
        while let Some(datagram) = self.network.arrival() {
            let to = datagram.route.destination;
            for host in self.hosts.iter_mut().filter(|host| host.address == to || to.is_multicast())
            {
                host.enqueue(datagram.clone(), &mut self.network);
            }
        }
        self.hosts.iter_mut().for_each(|host| host.turn(&mut self.network));
        next != Time::NEVER
    }

    pub fn run_for(&mut self, span: Duration) {
        let end = self.now() + span;
        while self.now() < end {
            self.step(end);
        }
    }

    #[track_caller]
    pub fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let end = self.now() + PATIENCE;
        while !done(self) {
            assert!(self.now() < end, "the engine keeps busy, but gets nowhere");
            assert!(self.step(Time::NEVER), "the engine is idle, but has not finished");
        }
    }

    /// Runs until no packet travels and no timer is set.
    #[track_caller]
    pub fn settle(&mut self) {
        let end = self.now() + PATIENCE;
        while self.step(Time::NEVER) {
            assert!(self.now() < end, "the engine never comes to rest");
        }
    }
}
