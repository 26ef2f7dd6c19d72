//! Loses, repeats, reorders and delays single packets on request.
//!
//! It works before packets are batched and sealed, so those that remain still fill their batches.

mod spec;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use rxe_core::Time;
use rxe_core::link::{Flow, Link, SendError};

pub use self::spec::{Faults, FaultsError, parse_chance, parse_delay};

/// Bounds the memory of delayed packets to some 64 MiB.
const MAX_WAITING: usize = 16_384;
/// How long a packet waits for another to overtake it.
const REORDER_WAIT: Duration = Duration::from_millis(1);

/// Whether a packet is lost, repeated and reordered.
type Fate = [bool; 3];
const SPARED: Fate = [false; 3];

#[inline]
fn draw(faults: &Faults, random: &mut fastrand::Rng) -> Fate {
    let mut hit = |chance| chance > 0.0 && random.f64() < chance;
    [hit(faults.loss), hit(faults.duplicate), hit(faults.reorder)]
}

/// A packet that was written but has not reached the link.
struct Held {
    flow: Flow,
    bytes: Vec<u8>,
    /// `None` until the next release tells the time.
    due: Option<Time>,
}

pub(crate) struct Injector {
    faults: Faults,
    random: fastrand::Rng,
    /// In the order in which they will leave.
    waiting: VecDeque<Held>,
    /// How many of the first of those are due, but found their flow busy.
    blocked: usize,
    /// Goes behind the next packet.
    stepped_aside: Option<Held>,
    spare_buffers: Vec<Vec<u8>>,
    injected: u64,
    is_down: bool,
}

impl Injector {
    pub fn new(faults: Faults) -> Self {
        Self {
            faults,
            random: faults.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
            waiting: VecDeque::new(),
            blocked: 0,
            stepped_aside: None,
            spare_buffers: Vec::new(),
            injected: 0,
            is_down: false,
        }
    }

    /// Does other damage from now on, and loses everything if the port `is_down`.
    pub fn change(&mut self, faults: Option<Faults>, is_down: bool) {
        if let Some(faults) = faults.filter(|faults| *faults != self.faults) {
            self.faults = faults;
            faults.seed.inspect(|&seed| self.random.seed(seed));
        }
        self.is_down = is_down;
    }

    /// Whether the port is down.
    pub fn is_down(&self) -> bool {
        self.is_down
    }

    /// Like [`Link::send`] on `link`, unless chance has it otherwise.
    #[inline(never)]
    pub fn send(
        &mut self,
        link: &mut impl Link,
        flow: &Flow,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> bool,
    ) -> Result<(), SendError> {
        if self.is_full() {
            return Err(SendError::Busy);
        }
        let fate @ [lose, repeat, reorder] = draw(&self.faults, &mut self.random);
        if fate == SPARED && self.is_clear() {
            return link.send(flow, len, write);
        }
        let (lose, delayed) = (lose || self.is_down, !self.faults.delay.is_zero());

        let mut packet = self.blank(flow, len);
        let written = write(&mut packet.bytes);
        if !written || lose {
            self.injected += u64::from(written);
            self.spare_buffers.push(packet.bytes);
            return Ok(());
        }
        if repeat {
            let mut copy = self.blank(flow, len);
            copy.bytes.copy_from_slice(&packet.bytes);
            self.waiting.push_back(copy);
        }
        let reorder = reorder && self.stepped_aside.is_none();
        self.injected += u64::from(repeat || reorder || delayed);
        if reorder {
            self.stepped_aside = Some(packet);
        } else {
            self.waiting.push_back(packet);
            self.step_back_in();
        }
        if !delayed {
            self.forward(link, |_| true);
        }
        Ok(())
    }

    /// How many of the next `packets` come before the first that meets a fault. They may go to the
    /// link directly, and so stay a run.
    #[inline(never)]
    pub fn spares(&self, packets: usize) -> usize {
        let mut ahead = self.random.clone();
        let is_spared = |_: &usize| draw(&self.faults, &mut ahead) == SPARED;
        if self.is_clear() { (0..packets).take_while(is_spared).count() } else { 0 }
    }

    /// Notes that `packets` did, so that a seed hits the same ones however they are sent.
    #[inline(never)]
    pub fn passed(&mut self, packets: usize) {
        (0..packets).for_each(|_| _ = draw(&self.faults, &mut self.random));
    }

    /// Whether a packet that chance spares can go straight to the link.
    fn is_clear(&self) -> bool {
        let holds = !self.waiting.is_empty() || self.stepped_aside.is_some();
        !(holds || self.is_down) && self.faults.delay.is_zero()
    }

    /// Starts the clock for new packets, and passes those that are due to `link`.
    pub fn release(&mut self, link: &mut impl Link, now: Time) {
        if let Some(packet) = &mut self.stepped_aside
            && *packet.due.get_or_insert(now + REORDER_WAIT) <= now
        {
            self.step_back_in();
        }
        for packet in self.waiting.iter_mut().rev().take_while(|packet| packet.due.is_none()) {
            packet.due = Some(now + self.faults.delay);
        }
        self.forward(link, |packet| packet.due <= Some(now));
    }

    /// When [`Injector::release`] next has work, as of the last call to it. Packets that only
    /// wait for a busy link do not count.
    pub fn next_deadline(&self) -> Option<Time> {
        let next = self.waiting.get(self.blocked).into_iter().chain(&self.stepped_aside);
        next.filter_map(|packet| packet.due).min()
    }

    /// Whether packets wait for a busy link, or all flows are refused until some have left.
    pub fn has_backlog(&self) -> bool {
        self.blocked > 0 || self.is_full()
    }

    fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_WAITING
    }

    /// How many packets have met a fault.
    pub fn injected(&self) -> u64 {
        self.injected
    }

    fn blank(&mut self, flow: &Flow, len: usize) -> Held {
        let mut bytes = self.spare_buffers.pop().unwrap_or_default();
        bytes.resize(len, 0);
        Held { flow: *flow, bytes, due: None }
    }

    fn step_back_in(&mut self) {
        self.waiting.extend(self.stepped_aside.take().map(|packet| Held { due: None, ..packet }));
    }

    fn forward(&mut self, link: &mut impl Link, is_due: impl Fn(&Held) -> bool) {
        self.blocked = 0;
        while let Some(packet) = self.waiting.get(self.blocked).filter(|packet| is_due(packet)) {
            let copy = |bytes: &mut [u8]| {
                bytes.copy_from_slice(&packet.bytes);
                true
            };
            // A flow stays busy until the link is flushed, so passing over it keeps its order.
            if link.send(&packet.flow, packet.bytes.len(), copy) == Err(SendError::Busy) {
                self.blocked += 1;
            } else {
                self.spare_buffers
                    .extend(self.waiting.remove(self.blocked).map(|packet| packet.bytes));
            }
        }
    }
}
