//! A shard: the queue pairs behind one receive socket, with their timers and their turns.
//!
//! Its owner feeds it packets with [`Shard::receive`], lets time pass with [`Shard::expire`], and
//! collects its packets with [`Shard::transmit`]. None of them looks at an idle queue pair.

mod receiving;
mod sending;

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::counters::Counters;
use crate::echoes::Echoes;
use crate::link::{Ends, Link, Reach};
use crate::memory::KeyTable;
use crate::numbers::Numbers;
use crate::path::{PathReport, Paths};
use crate::qp::{
    Attributes, Changes, Env, ModifyError, Qp, QpConfig, QpHandle, QpKind, State, XrcQueue,
};
use crate::queue::{Doorbell, SizeError};
use crate::timer::Timers;
use crate::{Gid, Mtu, Qpn, Slot, Srqn, Time, limits};

/// What a shard is made of.
#[derive(Clone, Copy, Debug)]
pub struct ShardConfig {
    /// The slot of its socket.
    pub slot: Slot,
    /// The largest datagram that the port can send.
    pub port_mtu: Mtu,
    /// The size of its socket's receive buffer, as the kernel reports it.
    pub receive_buffer: usize,
    /// Whether its queue pairs use [the extension](crate::wire::Marks) with peers that know it.
    pub extensions: bool,
    /// Where its random queue pair numbers start from.
    pub seed: u64,
}

/// Why a queue pair was not created.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CreateError {
    /// Its send queue cannot be made.
    #[error(transparent)]
    Size(#[from] SizeError),
    /// The shard has as many as it can hold.
    #[error("a shard holds at most {} queue pairs", limits::QPS_PER_SHARD)]
    Full,
    /// The table of queue pairs cannot grow.
    #[error("there is no memory for a queue pair")]
    OutOfMemory,
}

/// The protocol engine for one receive socket.
pub struct Shard {
    slot: Slot,
    qps: FxHashMap<u16, Box<Qp>>,
    env: Env,
    doorbell: Arc<Doorbell>,
    /// The queue pairs that want a turn. One that has been destroyed since is passed over.
    ready: VecDeque<u16>,
    /// The queue pairs, all of one path, whose ACKs follow the data of this call of `transmit`.
    acknowledging: Vec<u16>,
    /// The queue pairs that have found a ring full.
    parked: Vec<u16>,
    timers: Timers,
    groups: FxHashMap<Gid, Vec<u16>>,
    echoes: Echoes,
    numbers: Numbers,
    /// The bytes of requests that have come since one asked for an ACK, and when those were last many.
    unasked: usize,
    unhurried_at: Time,
}

impl Shard {
    /// A shard with no queue pairs and no keys.
    pub fn new(config: ShardConfig) -> Self {
        let env = Env {
            now: Time::default(),
            port_mtu: config.port_mtu,
            keys: KeyTable::default(),
            xrc_queues: FxHashMap::default(),
            extensions: config.extensions,
            paths: Paths::new(config.receive_buffer),
            pool: Default::default(),
            report: Vec::new(),
            found_ring_full: false,
            counters: Counters::default(),
        };
        Self {
            slot: config.slot,
            qps: FxHashMap::default(),
            env,
            doorbell: Arc::default(),
            ready: VecDeque::new(),
            acknowledging: Vec::with_capacity(sending::TRANSMIT_TURNS),
            parked: Vec::new(),
            timers: Timers::default(),
            groups: FxHashMap::default(),
            echoes: Echoes::default(),
            numbers: Numbers::new(config.seed),
            unasked: 0,
            unhurried_at: Time::default(),
        }
    }

    /// Acts on the timers that have run out. Packets that are waiting should be received first, so
    /// that a pause on this side is not taken for silence on the other.
    #[inline]
    pub fn expire(&mut self, link: &mut impl Link, now: Time) {
        self.env.advance(now);
        self.env.pool.expire(now);
        while let Some(index) = self.timers.pop_due(now) {
            if let Some(qp) = self.qps.get_mut(&index) {
                qp.expire(&mut self.env, link);
                schedule(qp, index, &mut self.ready);
            }
        }
    }

    /// Says how another shard is reached from now on.
    pub fn set_reach(&mut self, ends: Ends, reach: Reach, now: Time) {
        self.env.advance(now);
        self.resume();
        let Some(path) = self.env.paths.set_reach(ends, reach) else { return };
        for (&index, qp) in self.qps.iter_mut().filter(|(_, qp)| qp.path() == Some(path)) {
            qp.restart_timers(&self.env);
            schedule(qp, index, &mut self.ready);
        }
    }

    /// Whether [`transmit`](Self::transmit) has anything to look at.
    #[inline]
    pub fn is_ready(&self) -> bool {
        !self.ready.is_empty() || self.doorbell.is_rung()
    }

    /// When [`expire`](Self::expire) should next be called.
    #[inline]
    pub fn deadline(&self) -> Time {
        self.timers.earliest().min(self.env.pool.deadline())
    }

    /// The paths that its reliable queue pairs send on.
    pub fn paths(&self) -> impl Iterator<Item = PathReport> {
        self.env.paths.reports()
    }

    /// Sends every ACK that is being held, as a process must before it exits.
    pub fn release_acks(&mut self, link: &mut impl Link) {
        self.qps.values_mut().for_each(|qp| qp.release_ack(&mut self.env, link));
    }

    /// Creates a queue pair, with a random number.
    pub fn create_qp(&mut self, config: QpConfig) -> Result<QpHandle, CreateError> {
        if self.qps.len() >= limits::QPS_PER_SHARD {
            return Err(CreateError::Full);
        }
        self.qps.try_reserve(1).map_err(|_| CreateError::OutOfMemory)?;
        let (index, serial) = self.numbers.draw(|index| self.qps.contains_key(&index));
        let qpn = Qpn::from_parts(self.slot, index);
        let (qp, handle) = Qp::new(qpn, serial, config, Arc::clone(&self.doorbell))?;
        self.qps.insert(index, Box::new(qp));
        Ok(handle)
    }

    /// Changes a queue pair. A held ACK is sent first.
    pub fn modify_qp(
        &mut self,
        qpn: Qpn,
        changes: &Changes,
        link: &mut impl Link,
        now: Time,
    ) -> Result<(), ModifyError> {
        self.env.advance(now);
        let qp = self.qps.get_mut(&qpn.index()).ok_or(ModifyError::UnknownQp(qpn))?;
        let path = qp.path();
        qp.modify(changes, &mut self.env, link)?;
        schedule(qp, qpn.index(), &mut self.ready);
        self.pass_turn(path);
        Ok(())
    }

    /// Fails a queue pair for a test, and says whether there is such a one.
    pub fn fail_qp(&mut self, qpn: Qpn, now: Time) -> bool {
        self.env.advance(now);
        let Some(qp) = self.qps.get_mut(&qpn.index()) else { return false };
        let path = qp.path();
        qp.fail_on_order(&mut self.env);
        self.pass_turn(path);
        true
    }

    /// A queue pair's kind and attributes.
    pub fn query_qp(&self, qpn: Qpn) -> Option<(QpKind, Attributes)> {
        self.qps.get(&qpn.index()).map(|qp| (qp.kind(), qp.attributes()))
    }

    /// Destroys a queue pair, with no completions. A held ACK is sent first.
    pub fn destroy_qp(&mut self, qpn: Qpn, link: &mut impl Link) {
        let index = qpn.index();
        let Some(mut qp) = self.qps.remove(&index) else { return };
        let path = qp.path();
        qp.release_ack(&mut self.env, link);
        qp.reset(&mut self.env);
        self.pass_turn(path);
        self.timers.cancel(index);
        self.ready.retain(|&ready| ready != index);
        self.groups.retain(|_, members| {
            members.retain(|&member| member != index);
            !members.is_empty()
        });
        self.echoes.forget(qpn);
        self.numbers.rest(index);
    }

    /// Moves every queue pair that is in use to the error state, as when the device is gone.
    pub fn abort_all(&mut self, now: Time) {
        self.env.advance(now);
        let in_use = self.qps.values_mut().filter(|qp| qp.state() != State::Reset);
        in_use.for_each(|qp| qp.abort(&mut self.env));
    }

    /// Gives a datagram queue pair one copy of everything sent to `group`, however often it asks.
    pub fn attach(&mut self, qpn: Qpn, group: Gid) {
        let members = self.groups.entry(group).or_default();
        if !members.contains(&qpn.index()) {
            members.push(qpn.index());
        }
    }

    /// Undoes [`attach`](Self::attach).
    pub fn detach(&mut self, qpn: Qpn, group: Gid) {
        if let Some(members) = self.groups.get_mut(&group) {
            members.retain(|&member| member != qpn.index());
            if members.is_empty() {
                self.groups.remove(&group);
            }
        }
    }

    /// Which queue pairs do not get their own multicast.
    pub fn echoes_mut(&mut self) -> &mut Echoes {
        &mut self.echoes
    }

    /// Whether any queue pair is attached to `group`.
    pub fn has_members(&self, group: Gid) -> bool {
        self.groups.contains_key(&group)
    }

    /// Makes a shared receive queue known to XRC senders, or with `None` withdraws it.
    pub fn set_xrc_queue(&mut self, number: Srqn, queue: Option<XrcQueue>) {
        let old = match queue {
            Some(queue) => self.env.xrc_queues.insert(number, queue),
            None => self.env.xrc_queues.remove(&number),
        };
        old.inspect(|old| self.qps.values_mut().for_each(|qp| qp.leave(old)));
    }

    /// Changes the largest datagram that the port can send.
    pub fn set_port_mtu(&mut self, mtu: Mtu) {
        self.env.port_mtu = mtu;
    }

    /// The shard's copy of the keys.
    pub fn keys_mut(&mut self) -> &mut KeyTable {
        &mut self.env.keys
    }

    /// What the shard has counted.
    pub fn counters(&self) -> &Counters {
        &self.env.counters
    }

    /// What posting threads ring.
    pub fn doorbell(&self) -> &Arc<Doorbell> {
        &self.doorbell
    }
}

#[inline]
fn schedule(qp: &mut Qp, index: u16, ready: &mut VecDeque<u16>) {
    if !std::mem::replace(&mut qp.scheduled, true) {
        ready.push_back(index);
    }
}
