//! Random applications on a random network, checked against a model of memory and completions.

mod buffers;
mod plan;
mod scenario;
mod setup;
mod stream;

use std::time::Duration;

use buffers::Supply;
use fastrand::Rng;
use rxe_core::completion::Status;
use rxe_core::counters::Counter;
use rxe_core::event::Event;
use rxe_core::link::Reach;
use rxe_core::qp::State;
use rxe_core::{Time, cm};
pub use scenario::{Scenario, Shape};
use stream::Stream;

use crate::rig::{Breed, End, Faults, LARGE_BUFFER, Memory, REGION_ACCESS, SMALL_BUFFER, World};

/// Faults stop after this long, which is less than eight timeouts: so however heavy they are, no
/// connection has an excuse to fail.
const STORM: Duration = Duration::from_millis(250);

struct Connection {
    ends: [End; 2],
    /// For each end: where its receives come from, and what it sends.
    supplies: [usize; 2],
    streams: [Stream; 2],
    ids: Option<[cm::Id; 2]>,
    aborts: bool,
}

struct Run {
    world: World,
    random: Rng,
    longest: usize,
    /// A receive is posted at one chance in this many.
    sloth: u8,
    calm: bool,
    severed: bool,
    /// For each host, a word that every connection to it adds to.
    counters: Vec<Memory>,
    /// Each host's shared queue, and then the queue pairs' own.
    supplies: Vec<Supply>,
    connections: Vec<Connection>,
}

/// Plays a scenario, panics if the engine departs from the model, and returns the world after it.
pub fn check(scenario: &Scenario) -> World {
    let mut run = Run::new(scenario);
    // Sixteen tries of a connection message must not all fail.
    let gentle = Faults { loss: scenario.faults.loss.min(0.05), ..scenario.faults };
    run.world.network.faults = gentle;
    scenario.connections.iter().for_each(|shape| run.add(shape));

    run.storm(scenario);
    run.audit();
    run.world.network.faults = gentle;
    run.world.network.partitions.clear();
    run.close();
    run.world
}

impl Run {
    fn new(scenario: &Scenario) -> Self {
        let Scenario { seed, hosts, family, longest, severed, .. } = *scenario;
        let mut random = Rng::with_seed(!seed);
        let believed = if random.bool() { SMALL_BUFFER } else { LARGE_BUFFER };
        let breeds = [Breed::Rxe, Breed::Rxe, Breed::Rxe, Breed::Standard, Breed::GoBackN];
        let breeds: Vec<_> = (0..hosts).map(|_| breeds[usize::from(random.u8(..5))]).collect();
        let mut world = World::of(&breeds, believed, family, seed);
        world.network.delay = scenario.delay;
        world.set_reach(scenario.reach);
        for host in &mut world.hosts {
            (host.lag, host.buffer) = (scenario.lag, scenario.buffer.unwrap_or(usize::MAX));
        }
        let counters = world.hosts.iter_mut().map(|host| host.register(8, REGION_ACCESS)).collect();
        let supplies = (0..hosts)
            .map(|host| setup::shared_supply(&mut world, host, longest, &mut random))
            .collect();
        let (calm, connections) = (scenario.is_calm(), Vec::new());
        let sloth = [1, 2, 12][usize::from(random.u8(..3))];
        Self { world, random, longest, sloth, calm, severed, counters, supplies, connections }
    }

    /// Lets the applications work until every request has completed.
    fn storm(&mut self, scenario: &Scenario) {
        let (start, network) = (self.world.now(), &mut self.world.network);
        network.faults = scenario.faults;
        for _ in 0..scenario.partitions {
            let host = self.world.hosts[self.random.usize(..scenario.hosts)].address;
            let from = start + Duration::from_micros(self.random.u64(..2000));
            let until = from + Duration::from_millis(self.random.u64(1..200));
            network.partitions.push((host, from..if self.severed { Time::NEVER } else { until }));
        }
        let finished = |connection: &Connection| connection.streams.iter().all(Stream::is_finished);
        let mut idle = 0;
        while !self.connections.iter().all(finished) {
            let elapsed = self.world.now() - start;
            assert!(elapsed < 100 * STORM, "requests neither complete nor fail");
            if elapsed > STORM {
                self.world.network.faults = Faults::default();
                self.close_widows();
            }
            if scenario.fickle && elapsed < STORM && self.random.u8(..16) == 0 {
                let has_rings = !self.world.network.rings.is_empty();
                self.world.set_reach(if has_rings { Reach::Wire } else { scenario.reach });
            }
            idle = if self.act() { 0 } else { idle + 1 };
            self.world.step(self.world.now() + Duration::from_micros(2 << (idle / 4).min(11)));
        }
        self.world.settle();
        (0..self.connections.len()).for_each(|index| _ = self.poll(index));
    }

    /// Closes each end that has finished and whose peer has failed. Half of a message would else
    /// keep a shared receive, which may be the only one, from the other connections for ever.
    fn close_widows(&mut self) {
        for Connection { ends, streams, .. } in &self.connections {
            for side in [0, 1] {
                let failed = [side, 1 - side].map(|side| ends[side].qp.state() == State::Error);
                if failed == [false, true] && streams[side].is_finished() {
                    self.world.move_to(&ends[side], State::Error);
                }
            }
        }
    }

    /// Lets each application do some of what it can, and says whether anything came of it.
    fn act(&mut self) -> bool {
        let mut acted = false;
        for index in 0..self.connections.len() {
            acted |= self.poll(index);
            let (connection, side) = (&mut self.connections[index], self.random.usize(..2));
            let (end, peer) = (&connection.ends[side], &connection.streams[1 - side].progress);
            // If the peer's bind has failed then so has its queue pair, and the key is never used.
            let window_bound = peer.succeeded > 0 || peer.failed;
            for _ in 0..[0, 1, 4, 40][self.random.usize(..4)] {
                if !connection.streams[side].post(end, window_bound, &mut self.random) {
                    break;
                }
                acted = true;
            }
            if end.qp.state() != State::Error && self.random.u8(..self.sloth) == 0 {
                acted |= self.supplies[connection.supplies[side]].post(&mut self.random);
            }
            match (end.qp.state(), self.random.u8(..64)) {
                (State::ReadyToSend, 0) => self.world.drain(end, true).unwrap(),
                (State::ReadyToSend, 1) if connection.aborts => {
                    self.world.move_to(end, State::Error)
                }
                (State::Drain, _) if end.log.events() == [Event::Drained] => {
                    self.world.move_to(end, State::ReadyToSend);
                }
                _ => {}
            }
        }
        acted
    }

    fn poll(&mut self, index: usize) -> bool {
        let (connection, mut any) = (&mut self.connections[index], false);
        for (side, end) in connection.ends.iter().enumerate() {
            while let Some(done) = end.send_cq.poll().unwrap() {
                assert_eq!(done.qpn, end.qp.qpn());
                connection.streams[side].completed(done);
                any = true;
            }
            while let Some(done) = end.receive_cq.poll().unwrap() {
                let buffer = self.supplies[connection.supplies[side]].reclaim(done.id);
                match done.status {
                    Status::Success => connection.streams[1 - side].arrived(done, &buffer),
                    status => assert_eq!((status, end.qp.state()), (Status::Flushed, State::Error)),
                }
                any = true;
            }
        }
        any
    }

    fn audit(&self) {
        let mut tickets = vec![Vec::new(); self.counters.len()];
        let mut certain = true;
        for Connection { ends, streams, .. } in &self.connections {
            for (side, stream) in streams.iter().enumerate() {
                stream.audit();
                assert!(stream.fragile || ends[side].log.failures().is_empty());
                tickets[ends[1 - side].host].extend(&stream.progress.tickets);
                certain &= !stream.progress.failed;
            }
        }
        for (mut tickets, counter) in tickets.into_iter().zip(&self.counters) {
            tickets.sort_unstable();
            assert!(tickets.is_sorted_by(|a: &u64, b| a < b), "two additions found the same value");
            assert!(!certain || counter.word(0) == tickets.len() as u64, "an addition ran twice");
        }
        if self.calm && certain {
            let timeouts = |host| self.world.count(host, Counter::Timeouts);
            assert_eq!((0..self.counters.len()).map(timeouts).sum::<u64>(), 0, "nothing was lost");
        }
    }

    /// Ends every connection, and checks that nothing is left over.
    fn close(&mut self) {
        for index in 0..self.connections.len() {
            let Connection { ends, ids, .. } = &self.connections[index];
            ends.iter().for_each(|end| self.world.move_to(end, State::Error));
            if let Some(ids) = ids {
                disconnect(&mut self.world, ends, *ids);
            }
            self.poll(index);
            self.connections[index].ends.iter().for_each(|end| self.world.destroy(end));
        }
        self.world.settle();
        let flushed = |supply: &Supply| supply.shared || supply.posted.is_empty();
        assert!(self.supplies.iter().all(flushed), "a receive was never completed");
        for host in &mut self.world.hosts {
            assert!(host.manager.poll_event().is_none() && host.manager.is_idle());
        }
    }
}

fn disconnect(world: &mut World, ends: &[End; 2], ids: [cm::Id; 2]) {
    let disconnected = cm::Event::Disconnected { timed_out: false };
    for side in [0, 1] {
        let now = world.now();
        world.hosts[ends[side].host].manager.disconnect(now, ids[side]).unwrap();
        let (other, id) = (&ends[1 - side], ids[1 - side]);
        let heard =
            std::iter::repeat_with(|| setup::next_event(world, other)).find(|(of, _)| *of == id);
        assert_eq!(heard, Some((id, disconnected.clone())));
    }
    for (end, id) in ends.iter().zip(ids) {
        let now = world.now();
        world.hosts[end.host].manager.destroy(now, id);
    }
}
