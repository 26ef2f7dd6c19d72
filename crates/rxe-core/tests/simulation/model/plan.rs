//! Random work for one direction of a connection, with what each request must do if all of them
//! are carried out one after another.

use std::ops::Range;

use fastrand::Rng;
use rxe_core::Rkey;
use rxe_core::completion::{Notice, Status};
use rxe_core::memory::{Access, Bind, WindowKind};
use rxe_core::qp::QpKind;
use rxe_core::work::{Remote, SendFlags, Work};

use crate::rig::Memory;

/// What a request's buffers hold before it, or must hold after it.
pub enum Data {
    None,
    Out(Vec<u8>),
    In(Vec<u8>),
    /// A value of the host's counter, which every connection adds to.
    Ticket,
}

pub struct Step {
    pub work: Work,
    pub flags: SendFlags,
    pub data: Data,
    /// The bytes that it leaves in the target, and where.
    pub effect: Option<(usize, Vec<u8>)>,
    pub status: Status,
    /// Whether the peer must have bound its window first.
    pub needs_window: bool,
}

impl Step {
    pub fn new(work: Work, data: Data) -> Self {
        let flags = SendFlags::empty();
        Self { work, flags, data, effect: None, status: Status::Success, needs_window: false }
    }

    pub fn len(&self) -> usize {
        match &self.data {
            Data::None => 0,
            Data::Out(bytes) | Data::In(bytes) => bytes.len(),
            Data::Ticket => 8,
        }
    }

    /// What the peer's completion says, if the request uses up a receive.
    pub fn notice(&self) -> Option<Notice> {
        match self.work {
            Work::Send(notice) => Some(notice),
            Work::Write { immediate, .. } => immediate.map(Notice::Immediate),
            _ => None,
        }
    }
}

/// A binding of the whole of `memory`, with the next key after `rkey`.
pub fn binding(rkey: Rkey, kind: WindowKind, memory: &Memory, zero_based: bool) -> Bind {
    let mut access = Access::REMOTE_WRITE | Access::REMOTE_READ | Access::REMOTE_ATOMIC;
    access.set(Access::ZERO_BASED, zero_based);
    let (address, length) = (memory.address(0), memory.len() as u64);
    Bind { rkey: Rkey(rkey.0 + 1), kind, region: memory.lkey(), address, length, access }
}

pub struct Planner<'a> {
    pub random: &'a mut Rng,
    pub kind: QpKind,
    pub mtu: usize,
    pub longest: usize,
    pub target: &'a Memory,
    pub counter: Remote,
    /// The peer's window on the target, for as long as it is bound.
    pub window: Option<Bind>,
    /// A window of this end's that nobody uses, and whether it is bound.
    pub spare: (Bind, bool),
    /// What the target holds after the steps so far.
    pub shadow: Vec<u8>,
    /// What READs since the last fence cover, or on UC what has been written.
    pub claimed: Vec<Range<usize>>,
}

impl Planner<'_> {
    pub fn step(&mut self) -> Step {
        let choices = match self.kind {
            QpKind::Ud => 3,
            QpKind::Uc => 7,
            _ => 16,
        };
        let mut step = match self.random.u8(..choices) {
            0..3 => self.send(),
            3..6 => self.write(),
            6 => self.rebind(),
            7..10 => self.read(),
            10..14 => self.atomic(),
            14 => Step::new(Work::FetchAdd { remote: self.counter, add: 1 }, Data::Ticket),
            _ => self.flush(),
        };
        let reliable = choices == 16;
        step.flags.set(SendFlags::SIGNALED, self.random.u8(..3) != 0);
        step.flags.set(SendFlags::SOLICITED, self.random.bool());
        if let Some((at, bytes)) = &step.effect {
            self.shadow[*at..][..bytes.len()].copy_from_slice(bytes);
        }
        if reliable && (self.disturbs_reads(&step) || self.random.u8(..16) == 0) {
            step.flags |= SendFlags::FENCE;
            self.claimed.retain(|_| matches!(step.work, Work::Read { .. }));
        }
        step
    }

    /// A request that must be refused, and leave the target as it was.
    pub fn bad_step(&mut self) -> Step {
        let (len, size) = (self.length().max(1), self.shadow.len());
        let remote = match self.random.u8(..3) {
            0 => self.target.remote(size - len + 1),
            1 => Remote { address: self.target.address(0) - 1, ..self.target.remote(0) },
            _ => Remote { rkey: Rkey(self.target.lkey().0 ^ 1), ..self.target.remote(0) },
        };
        let step = match self.random.bool() {
            true => Step::new(Work::Write { remote, immediate: None }, Data::Out(self.bytes(len))),
            false => Step::new(Work::Read { remote }, Data::In(vec![0; len])),
        };
        Step { status: Status::RemoteAccess, ..step }
    }

    /// Without a fence, a READ may see what comes after it.
    fn disturbs_reads(&self, step: &Step) -> bool {
        matches!(step.work, Work::Send(Notice::Invalidate(_)))
            || step.effect.as_ref().is_some_and(|(at, bytes)| self.is_claimed(*at, bytes.len()))
    }

    fn is_claimed(&self, at: usize, len: usize) -> bool {
        self.claimed.iter().any(|claim| claim.start < at + len && at < claim.end)
    }

    fn send(&mut self) -> Step {
        let len = self.length();
        let closes = self.kind == QpKind::Rc && self.random.u8(..6) == 0;
        let closed = self.window.take_if(|window| closes && window.kind == WindowKind::Type2);
        let notice = match closed {
            Some(window) => Notice::Invalidate(window.rkey),
            None => self.immediate().map_or(Notice::None, Notice::Immediate),
        };
        let step = Step::new(Work::Send(notice), Data::Out(self.bytes(len)));
        Step { needs_window: closed.is_some(), ..step }
    }

    fn write(&mut self) -> Step {
        let (at, mut len) = self.range();
        // Unreliable WRITEs may land in any order, so they are kept apart.
        if self.kind == QpKind::Uc {
            len = if self.is_claimed(at, len) { 0 } else { len };
            self.claimed.push(at..at + len);
        }
        let ((remote, needs_window), bytes) = (self.remote(at), self.bytes(len));
        let work = Work::Write { remote, immediate: self.immediate() };
        Step {
            effect: Some((at, bytes.clone())),
            needs_window,
            ..Step::new(work, Data::Out(bytes))
        }
    }

    fn read(&mut self) -> Step {
        let (at, len) = self.range();
        let (remote, needs_window) = self.remote(at);
        self.claimed.push(at..at + len);
        let found = Data::In(self.shadow[at..][..len].to_vec());
        Step { needs_window, ..Step::new(Work::Read { remote }, found) }
    }

    fn atomic(&mut self) -> Step {
        let (at, operand) = (8 * self.random.usize(..4), self.random.u64(..));
        let (remote, needs_window) = self.remote(at);
        let old = u64::from_ne_bytes(self.shadow[at..][..8].try_into().unwrap());
        let (work, new) = match self.random.u8(..4) {
            0 => (Work::CompareSwap { remote, compare: old, swap: operand }, operand),
            1 => (Work::CompareSwap { remote, compare: !old, swap: operand }, old),
            2 => (Work::FetchAdd { remote, add: operand }, old.wrapping_add(operand)),
            _ => (Work::AtomicWrite { remote, value: operand.to_ne_bytes() }, operand),
        };
        let data = match work {
            Work::AtomicWrite { .. } => Data::None,
            _ => Data::In(old.to_ne_bytes().to_vec()),
        };
        Step {
            effect: Some((at, new.to_ne_bytes().to_vec())),
            needs_window,
            ..Step::new(work, data)
        }
    }

    fn flush(&mut self) -> Step {
        let ((at, len), whole_region) = (self.range(), self.random.bool());
        let remote = self.target.remote(at);
        Step::new(
            Work::Flush { remote, length: len as u32, whole_region, placement: 1 },
            Data::None,
        )
    }

    fn rebind(&mut self) -> Step {
        let (bind, bound) = &mut self.spare;
        *bound = !*bound;
        Step::new(if *bound { Work::Bind(*bind) } else { Work::Invalidate(bind.rkey) }, Data::None)
    }

    /// A name for a place in the target, and whether it is the window's.
    fn remote(&mut self, at: usize) -> (Remote, bool) {
        let Some(window) = self.window.filter(|_| self.random.bool()) else {
            return (self.target.remote(at), false);
        };
        let start = if window.access.contains(Access::ZERO_BASED) { 0 } else { window.address };
        (Remote { address: start + at as u64, rkey: window.rkey }, true)
    }

    fn range(&mut self) -> (usize, usize) {
        let len = self.length();
        let last = self.shadow.len() - len;
        let at = [0, last, self.random.usize(..=last)][self.random.usize(..5).min(2)];
        (at, len)
    }

    /// Mostly tiny, or within a few bytes of a whole number of packets.
    fn length(&mut self) -> usize {
        let len = match self.random.u8(..4) {
            0 => self.random.usize(..9),
            1 => self.random.usize(..300),
            2 => self.mtu * self.random.usize(1..4) + self.random.usize(..5) - 2,
            _ => self.random.usize(..=self.longest),
        };
        len.min(self.longest)
    }

    fn immediate(&mut self) -> Option<u32> {
        self.random.bool().then(|| self.random.u32(..))
    }

    fn bytes(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.random.fill(&mut bytes);
        bytes
    }
}
