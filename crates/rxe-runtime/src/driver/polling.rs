//! Drives shards from a thread that has found its completion queue empty.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rxe_core::Time;
use rxe_core::driving::{Courtesy, Look, NAP, Way};
use rxe_core::queue::CompletionQueue;

use super::Driver;
use crate::Uncancellable;
use crate::clock::now;
use crate::sys::scheduling::{self, Alarm};

/// One for all queues, since a thread that naps on one queue may be polling others too.
static COMPLETED: Alarm = Alarm::new();

thread_local! {
    static COURTESY: Cell<Courtesy> = const { Cell::new(Courtesy::new()) };
}

/// Runs the protocol on each of `drivers`. If `queue` is still empty, others may get the CPU.
#[inline]
pub(crate) fn poll_in_vain<'a>(drivers: impl Iterator<Item = &'a Driver>, queue: &CompletionQueue) {
    let mut courtesy = COURTESY.get();
    for driver in drivers {
        let began = now();
        let naps = courtesy.naps(began);
        if naps {
            queue.watch();
        }
        let look = driver.look(began, naps);
        if !queue.is_empty() {
            courtesy.reaped(began);
            continue;
        }
        match courtesy.polled(began, look, now) {
            Way::Keep => {}
            Way::Yield => {
                let switched = scheduling::yield_to_another();
                courtesy.yielded(now(), switched);
            }
            Way::Nap => {
                COMPLETED.sleep(NAP, || queue.is_empty());
                courtesy.resumed(now());
            }
        }
    }
    COURTESY.set(courtesy);
}

/// Notes a poll that was fruitful, so that its thread may now go and do something else.
#[inline]
pub(crate) fn polled_with_success<'a>(drivers: impl Iterator<Item = &'a Driver>) {
    let mut courtesy = COURTESY.get();
    match courtesy.harvested(now) {
        Some(now) => drivers.for_each(|driver| driver.presence.polled(now, false)),
        None => drivers.for_each(|driver| driver.presence.rewarded()),
    }
    COURTESY.set(courtesy);
}

/// Wakes the threads that nap, because there may be something for them.
#[inline]
pub(crate) fn end_naps() {
    COMPLETED.ring();
}

/// One bit that stands for this thread, and for few others.
#[inline]
pub(crate) fn thread_bit() -> u16 {
    static THREADS: AtomicU32 = AtomicU32::new(0);
    thread_local! {
        static BIT: u16 = 1 << (THREADS.fetch_add(1, Relaxed) % u16::BITS);
    }
    BIT.with(|&bit| bit)
}

impl Driver {
    #[inline]
    fn look(&self, now: Time, naps: bool) -> Look {
        self.presence.polled(now, true);
        if naps {
            self.presence.rely_on_steward(now);
            self.recall();
        }
        let Some(mut owned) = self.try_lock(now) else {
            return Look::Taken(self.presence.held_for(now));
        };
        let _guard = Uncancellable::begin();
        let (pass, worked_at) = (owned.run(now), owned.last_work);
        self.leave(owned, pass, now);
        Look::Ran(worked_at)
    }
}
