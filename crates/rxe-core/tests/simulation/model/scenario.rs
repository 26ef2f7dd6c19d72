//! What a seed stands for.

use std::time::Duration;

use fastrand::Rng;
use rxe_core::Mtu;
use rxe_core::link::Reach;
use rxe_core::qp::QpKind;

use crate::rig::{Family, Faults};

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub family: Family,
    pub hosts: usize,
    pub connections: Vec<Shape>,
    /// The longest message.
    pub longest: usize,
    pub faults: Faults,
    /// How many times a host is cut off, and whether that is for good.
    pub partitions: u8,
    pub severed: bool,
    pub buffer: Option<usize>,
    pub lag: Duration,
    /// How long a packet travels.
    pub delay: Duration,
    /// What carries the packets at first, and whether rings come and go.
    pub reach: Reach,
    pub fickle: bool,
}

/// One connection.
#[derive(Clone, Debug)]
pub struct Shape {
    pub kind: QpKind,
    pub hosts: [usize; 2],
    pub mtu: Mtu,
    /// The most requests in each direction.
    pub steps: usize,
    pub shares_receives: bool,
    /// Whether the connection manager sets it up.
    pub managed: bool,
    /// Whether its last request is one that must be refused.
    pub ends_badly: bool,
    /// Whether an application may move it to the error state at any time.
    pub aborted: bool,
}

impl Scenario {
    /// One connection between two hosts, which only `faults` disturb.
    pub fn transfer(seed: u64, kind: QpKind, mtu: Mtu, family: Family, faults: Faults) -> Self {
        let shape = Shape {
            kind,
            hosts: [0, 1],
            mtu,
            steps: 40,
            shares_receives: false,
            managed: false,
            ends_badly: false,
            aborted: false,
        };
        let (connections, longest) = (vec![shape], 5 * mtu.bytes() as usize);
        let (partitions, severed, buffer, lag) = (0, false, None, Duration::ZERO);
        Self {
            seed,
            family,
            hosts: 2,
            connections,
            longest,
            faults,
            partitions,
            severed,
            buffer,
            lag,
            delay: Duration::from_micros(10),
            reach: Reach::Wire,
            fickle: false,
        }
    }

    pub fn from_seed(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let (hosts, stormy, bulky) = (random.usize(1..=3), !one_in(8, random), one_in(32, random));
        let count = if bulky { random.usize(1..=2) } else { pick([1, 2, 3, 4, 12], random) };
        let shape = |_| Shape {
            kind: pick(
                [QpKind::Rc, QpKind::Rc, QpKind::Rc, QpKind::XrcSend, QpKind::Uc, QpKind::Ud],
                random,
            ),
            hosts: [random.usize(..hosts), random.usize(..hosts)],
            mtu: pick(Mtu::ALL, random),
            steps: if bulky || count > 4 { 8 } else { 24 },
            shares_receives: one_in(3, random),
            managed: one_in(4, random),
            ends_badly: one_in(6, random),
            aborted: one_in(10, random),
        };
        let connections = (0..count).map(shape).collect();
        let mut rate = |most: f64| if stormy && random.bool() { most * random.f64() } else { 0.0 };
        let faults = Faults {
            loss: rate(0.3),
            duplication: rate(0.3),
            reordering: rate(0.3),
            corruption: rate(0.05),
            busy: if one_in(3, random) { 0.2 * random.f64() } else { 0.0 },
        };
        let partitions = if stormy { pick([0, 0, 1, 2], random) } else { 0 };
        Self {
            seed,
            family: pick(Family::BOTH, random),
            hosts,
            connections,
            longest: if bulky {
                pick([200_000, 600_000], random)
            } else {
                pick([600, 3000, 9000], random)
            },
            faults,
            partitions,
            severed: partitions > 0 && one_in(6, random),
            buffer: (stormy && one_in(3, random)).then(|| pick([16 << 10, 208 << 10], random)),
            lag: Duration::from_micros(pick([0, 0, 20, 500], random)),
            delay: Duration::from_micros(pick([10, 10, 300, 2000], random)),
            reach: Reach::Wire,
            fickle: false,
        }
    }

    /// The same work through shared memory: all of it, or by turns with a wire that has its faults.
    pub fn with_rings(self) -> Self {
        let random = &mut Rng::with_seed(self.seed ^ 1 << 63);
        let reach = Reach::Ring { capacity: pick([20 << 10, 128 << 10, 1 << 20], random) };
        let faults = Faults::default();
        match one_in(3, random) {
            true => Self { reach, fickle: true, severed: false, ..self },
            false => Self { reach, faults, partitions: 0, severed: false, buffer: None, ..self },
        }
    }

    /// Whether every packet arrives, once and in order.
    pub fn is_calm(&self) -> bool {
        Faults { busy: 0.0, ..self.faults } == Faults::default()
            && self.partitions == 0
            && self.buffer.is_none()
            && !self.fickle
    }
}

fn one_in(n: u8, random: &mut Rng) -> bool {
    random.u8(..n) == 0
}

fn pick<T: Copy, const N: usize>(choices: [T; N], random: &mut Rng) -> T {
    choices[usize::from(random.u8(..N as u8))]
}
