//! Who answers for a shard's work when the thread that caused it walks away.
//!
//! Application threads drive a shard while they post and poll, but promise nothing. Its background
//! thread makes the promise: as long as it is not [`Watch::Asleep`] it looks in at every tick, and
//! whoever leaves work behind while it is asleep must wake it.

use crate::queue::Doorbell;
use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicU8, fence};

/// What a shard's background thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    /// A packet or a timer.
    Asleep,
    /// A packet, a timer or the next tick.
    Attentive,
    /// Only the next tick: the application sees to the packets, which would wake it for nothing.
    Standby,
}

/// A shard's [`Watch`], shared between its background thread and the application's threads.
pub struct Handover(AtomicU8);

impl Default for Handover {
    fn default() -> Self {
        Self(AtomicU8::new(Watch::Attentive as u8))
    }
}

impl Handover {
    /// What the background thread waits for, or is about to.
    #[inline]
    pub fn watch(&self) -> Watch {
        match self.0.load(SeqCst) {
            0 => Watch::Asleep,
            1 => Watch::Attentive,
            _ => Watch::Standby,
        }
    }

    /// For the background thread: announces what it would like to wait for, and returns what it
    /// may. To sleep it must own the shard, so that no timer is set behind its back.
    pub fn rest(&self, wanted: Watch, doorbell: &Doorbell) -> Watch {
        self.0.store(wanted as u8, SeqCst);
        fence(SeqCst);
        if wanted == Watch::Asleep && doorbell.is_rung() {
            self.0.store(Watch::Attentive as u8, SeqCst);
            return Watch::Attentive;
        }
        wanted
    }

    /// For an application thread that has rung the doorbell or driven the shard: says whether it
    /// must wake the background thread. Of several that ask, one is told to.
    #[inline]
    pub fn rouse(&self) -> bool {
        fence(SeqCst);
        self.leave(Watch::Asleep)
    }

    /// For an application thread that is about to block: says whether it must wake the background
    /// thread, so that it watches the socket again.
    #[inline]
    pub fn recall(&self) -> bool {
        self.leave(Watch::Standby)
    }

    #[inline]
    fn leave(&self, watch: Watch) -> bool {
        self.watch() == watch
            && self.0.compare_exchange(watch as u8, Watch::Attentive as u8, SeqCst, SeqCst).is_ok()
    }
}
