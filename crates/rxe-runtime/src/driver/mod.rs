//! Drives one shard: from the application's threads while they post and poll, and from a
//! background thread while they do not.
//!
//! Whoever holds the lock owns the shard. Posting and polling only ever try for it: if someone else
//! has it, the work is being done.

mod background;
mod owned;
mod presence;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::eventfd::EventFd;
use nix::time::ClockId;
use rxe_control::stats::StatsWriter;
use rxe_core::handover::{Handover, Watch};
use rxe_core::queue::Doorbell;
use rxe_core::shard::Shard;
use rxe_core::{Slot, Time};

pub(crate) use self::background::Background;
use self::owned::{Owned, Pass, Wire};
use self::presence::Presence;
use crate::process::Birth;
use crate::{Error, lock};

/// How many posts in a row may wait to share a system call.
const BURST: u32 = 128;
/// A request behind this many others is not one whose latency anyone is counting.
const LONG_QUEUE: u32 = 16;
/// A poller that has found nothing for this long lets other threads run: its peer may be one.
const PATIENCE: Duration = Duration::from_micros(200);

/// The time on `CLOCK_MONOTONIC`, which is the clock of completion timestamps.
#[inline]
pub fn now() -> Time {
    let time = ClockId::CLOCK_MONOTONIC.now().map(Duration::from).unwrap_or_default();
    Time::default() + time
}

pub(crate) struct Driver {
    pub(crate) slot: Slot,
    pub(crate) stats: Arc<StatsWriter>,
    owned: Mutex<Owned>,
    /// Threads that are blocked on `owned`. Those that only try for it let them go first.
    waiters: AtomicU32,
    doorbell: Arc<Doorbell>,
    handover: Handover,
    presence: Presence,
    /// Wakes the background thread.
    kick: EventFd,
    lost: AtomicBool,
    stopping: AtomicBool,
    birth: Birth,
}

impl Driver {
    /// Waits for the batch in hand, and lends the shard out for a change.
    pub(crate) fn with<R>(
        &self,
        change: impl FnOnce(&mut Shard, &mut Wire) -> R,
    ) -> Result<R, Error> {
        self.birth.check()?;
        let mut owned = self.lock();
        let Owned { shard, wire, .. } = &mut *owned;
        let result = change(shard, wire);
        let pass = owned.send(now());
        self.leave(owned, pass);
        Ok(result)
    }

    /// Sees to it that posted work is sent. Its queue pair has `earlier` requests under way.
    ///
    /// The posts of a burst wait, so that they leave together: for the next poll while a thread is
    /// polling, and behind a long queue for its next ACK. Should neither come, the next tick sends
    /// them. An application that signals one request in many waits for that one, so it ends a burst.
    #[inline]
    pub(crate) fn posted(&self, earlier: u32, signaled: bool) {
        let in_burst = self.presence.posted();
        let ends_burst = self.presence.is_rare_signal(signaled) || in_burst.is_multiple_of(BURST);
        let may_wait = match self.handover.watch() {
            Watch::Standby => earlier > 0 || in_burst > 1 || self.presence.is_streaming(),
            Watch::Attentive => earlier >= LONG_QUEUE,
            Watch::Asleep => false,
        };
        if may_wait && !ends_burst {
            return;
        }
        match self.try_lock() {
            Some(mut owned) => {
                let now = now();
                self.presence.called(now);
                let pass = owned.send(now);
                self.leave(owned, pass);
            }
            // The owner looks at the doorbell as it leaves, unless that is to go to sleep.
            None if self.handover.rouse() => self.kick(),
            None => {}
        }
    }

    /// Runs the protocol for a thread that found its completion queue empty.
    #[inline]
    pub(crate) fn poll(&self) {
        let now = now();
        self.presence.polled(now, true);
        let Some(mut owned) = self.try_lock() else {
            // The owner may be waiting for this very CPU.
            return thread::yield_now();
        };
        let pass = owned.run(now);
        let bored = now - owned.last_work > PATIENCE;
        self.leave(owned, pass);
        if bored {
            thread::yield_now();
        }
    }

    /// Notes that a poll was fruitful, so that its thread may now go and do something else.
    #[inline]
    pub(crate) fn satisfied(&self) {
        self.presence.polled(now(), false);
    }

    /// Notes that a thread is about to block until a completion comes.
    pub(crate) fn armed(&self) {
        self.presence.armed(now());
        if self.handover.recall() {
            self.kick();
        }
    }

    /// Handles the packets that have arrived by now.
    pub(crate) fn drain(&self) -> Result<(), Error> {
        // Enough for the largest socket buffer; a flood must not keep the caller for ever.
        const MAX_PASSES: usize = 4096;
        self.birth.check()?;
        for _ in 0..MAX_PASSES {
            let mut owned = self.lock();
            let pass = owned.run(now());
            self.leave(owned, pass);
            if !pass.received {
                break;
            }
        }
        Ok(())
    }

    /// Flushes every queue pair and closes the sockets. Work posted later is still flushed.
    pub(crate) fn lose(&self) {
        self.lost.store(true, SeqCst);
        _ = self.with(|shard, wire| {
            shard.abort_all(now());
            wire.close();
        });
        self.kick();
    }

    /// Sends what is waiting, as the process is about to exit.
    fn finish(&self, mut owned: MutexGuard<'_, Owned>) {
        let Owned { shard, wire, .. } = &mut *owned;
        shard.release_acks(wire);
        owned.send(now());
        owned.linger();
        owned.publish(&self.stats);
    }

    pub(crate) fn say_goodbye(&self) {
        self.waiters.fetch_add(1, Relaxed);
        let owned = Self::patiently(|| self.owned.try_lock().ok());
        self.waiters.fetch_sub(1, Relaxed);
        if let Some(owned) = owned {
            self.finish(owned);
        }
    }

    /// Repeats `attempt` for a while, for a lock that the calling thread itself may be holding.
    pub(crate) fn patiently<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
        let deadline = Instant::now() + Duration::from_millis(500);
        loop {
            match attempt() {
                None if Instant::now() < deadline => thread::sleep(Duration::from_micros(100)),
                outcome => return outcome,
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Owned> {
        self.waiters.fetch_add(1, Relaxed);
        let owned = lock(&self.owned);
        self.waiters.fetch_sub(1, Relaxed);
        owned
    }

    #[inline]
    fn try_lock(&self) -> Option<MutexGuard<'_, Owned>> {
        if self.waiters.load(Relaxed) != 0 {
            return None;
        }
        match self.owned.try_lock() {
            Ok(owned) => Some(owned),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Gives the shard up, and leaves the background thread to answer for what remains.
    #[inline]
    fn leave(&self, owned: MutexGuard<'_, Owned>, pass: Pass) {
        if pass.worked {
            owned.publish(&self.stats);
        }
        drop(owned);
        let remains = pass.more || self.doorbell.is_rung();
        if (pass.worked || remains) && self.handover.rouse()
            || remains && self.handover.watch() == Watch::Attentive
        {
            self.kick();
        }
    }

    fn kick(&self) {
        // The counter cannot fill, and the descriptor is ours.
        _ = self.kick.write(1);
    }
}
