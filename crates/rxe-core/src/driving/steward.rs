//! What a shard's background thread does, and what it then waits for.
//!
//! While the application drives, a steward that also watched the socket would be woken by every
//! packet, for nothing and at a cost of microseconds. But a thread may stop at any moment, to spin
//! on memory for instance, and then a packet waits for the next tick. So the steward stands by only
//! after several wake-ups in a row were needless, and asks for more of them each time that standing
//! by has let work wait.
//!
//! While the application is absent, a tick only saves setting a timer for each wait. That pays if
//! packets come more often than ticks. Otherwise the steward sleeps between them: the ticks of a
//! hundred slow senders would take the CPUs from their receiver.

use std::time::Duration;

use super::{SPIN, Stance, TICK, Watch};
use crate::Time;

const MIN_PROOF: u32 = 4;
const MAX_PROOF: u32 = 256;
/// Standing by for this many ticks was worth it, however it ended.
const WORTHWHILE: u32 = 3;

/// What one pass over a shard did.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pass {
    /// It received packets.
    pub received: bool,
    /// Among them was a request that the application is not told of.
    pub served: bool,
    /// It received or sent anything.
    pub worked: bool,
    /// There is more to send at once.
    pub more: bool,
}

/// What the steward waits for until its next look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rest {
    /// The kind of wait.
    pub watch: Watch,
    /// When it ends, if before the next tick.
    pub timeout: Option<Duration>,
}

/// The passes of one wake-up.
#[derive(Clone, Copy, Debug)]
pub struct Shift {
    /// What the application was doing when it began.
    stance: Stance,
    /// All its passes in one, with the last one's `more`.
    found: Pass,
    /// Whether requests have followed each other so closely that the next is worth spinning for.
    brisk: bool,
    /// Whether the shard had been without work for more than a tick.
    sparse: bool,
    /// Whether the last pass left nothing for another to do.
    settled: bool,
}

impl Shift {
    /// Takes in a pass that began `quiet` after the shard's last work, and says whether another
    /// should follow at once.
    pub fn goes_on(&mut self, pass: Pass, quiet: Duration, stance: Stance) -> bool {
        self.found = Pass {
            received: self.found.received || pass.received,
            served: self.found.served || pass.served,
            worked: self.found.worked || pass.worked,
            more: pass.more,
        };
        self.brisk |= pass.received && quiet < 2 * SPIN;
        self.sparse |= quiet > TICK;
        self.settled = !(pass.more || pass.received);
        match stance {
            Stance::Polling => false,
            Stance::Absent => !self.settled || self.brisk && quiet < SPIN,
            // The application may be waiting for this CPU to see the result.
            Stance::Waiting | Stance::Busy | Stance::Away => pass.more,
        }
    }

    /// Notes that another thread has worked since the last pass, and may have left something.
    pub fn disturbed(&mut self) {
        self.settled = false;
    }
}

/// The background thread's running judgement of the application.
#[derive(Debug)]
pub struct Steward {
    /// Needless wake-ups in a row, and how many it takes to stand by.
    needless: u32,
    proof: u32,
}

impl Default for Steward {
    fn default() -> Self {
        Self { needless: 0, proof: MIN_PROOF }
    }
}

impl Steward {
    /// Begins a shift, or with `None` stands by until the next tick. A thread that `owns` the shard
    /// is at work, however long ago it came in.
    pub fn wake(&mut self, stance: Stance, owns: impl FnOnce() -> bool) -> Option<Shift> {
        if self.stands_by() && (stance == Stance::Polling || owns()) {
            self.needless = self.needless.saturating_add(1);
            return None;
        }
        Some(Shift { stance, found: Pass::default(), brisk: false, sparse: false, settled: false })
    }

    /// Ends a shift. The shard's next timer is due at `deadline`.
    pub fn rest(&mut self, shift: Shift, stance: Stance, deadline: Time, now: Time) -> Rest {
        let drives = match shift.stance {
            Stance::Polling | Stance::Waiting => true,
            // Only a one-sided request can be of use to an application without its asking.
            Stance::Busy => !shift.found.served,
            Stance::Away | Stance::Absent => false,
        };
        if drives {
            self.needless = self.needless.saturating_add(1);
        } else {
            self.was_needed(shift.found.worked);
        }

        let wait = (deadline != Time::NEVER).then(|| deadline - now);
        // An application that drives sees to the timers too.
        let near = wait.filter(|&wait| wait < TICK && !drives);
        let (watch, timeout) = match stance {
            Stance::Absent if shift.sparse && shift.settled => (Watch::Asleep, wait),
            Stance::Polling | Stance::Waiting | Stance::Busy if self.stands_by() => {
                (Watch::Standby, near)
            }
            _ if shift.found.more => (Watch::Attentive, Some(Duration::ZERO)),
            _ => (Watch::Attentive, near),
        };
        Rest { watch, timeout }
    }

    /// The application was not driving. `stranded` says that work was found waiting for it.
    fn was_needed(&mut self, stranded: bool) {
        if self.needless >= self.proof + WORTHWHILE {
            self.proof = MIN_PROOF;
        } else if stranded && self.stands_by() {
            self.proof = MAX_PROOF.min(self.proof * 2);
        }
        self.needless = 0;
    }

    fn stands_by(&self) -> bool {
        self.needless >= self.proof
    }
}
