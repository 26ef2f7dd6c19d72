//! Drives one shard, by the rules of [`rxe_core::driving`]: from the application's threads while
//! they post, [poll](polling) and [wait](waiting), and from a [background] thread while they do not.
//!
//! Whoever holds the lock owns the shard. Posting, polling and waiting only ever try for it: if
//! someone else has it, the work is being done.

mod background;
mod owned;
mod polling;
mod sharing;
mod showcase;
mod until;
mod waiting;
mod wire;

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

use nix::sys::eventfd::EventFd;
use rxe_control::stats::StatsWriter;
use rxe_core::driving::{Handover, Pass, Post, Presence, Vigil, Watch};
use rxe_core::queue::Doorbell;
use rxe_core::shard::Shard;
use rxe_core::{Slot, Time};
use rxe_guest::signals::Calm;

pub(crate) use self::background::Background;
use self::owned::Owned;
pub(crate) use self::polling::{end_naps, poll_in_vain, polled_with_success, thread_bit};
pub(crate) use self::waiting::waiting_threads;
pub use self::waiting::{Doze, MAX_SOCKETS, Wait};
use self::wire::{MAX_READS, Wire};
use crate::birth::Birth;
use crate::clock::now;
use crate::process::Resident;
use crate::sys::cancellation::add_to_counter;
use crate::sys::scheduling::Alarm;
use crate::{Error, Uncancellable, lock, patiently};

pub(crate) struct Driver {
    pub(crate) slot: Slot,
    pub(crate) stats: Arc<StatsWriter>,
    owned: Mutex<Owned>,
    /// Threads that are blocked on `owned`. Those that only try for it let them go first.
    blocked: AtomicU32,
    doorbell: Arc<Doorbell>,
    handover: Handover,
    presence: Presence,
    vigil: Arc<Vigil>,
    /// Rung when the daemon has said something about rings.
    answered: Alarm,
    /// Wakes the background thread.
    kick: EventFd,
    /// The number of the descriptor that shows when packets wait, or -1 once the device is lost.
    /// It is only ever polled, so a thread that is late to notice does no harm.
    socket: AtomicI32,
    /// The same for the descriptor that shows when a neighbour has rung.
    bells: AtomicI32,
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
        let _calm = Calm::begin();
        let mut owned = self.lock();
        let Owned { shard, wire, .. } = &mut *owned;
        let timer = shard.deadline();
        let (result, now) = (change(shard, wire), now());
        let was_current = owned.showcase.deadline() == Time::NEVER;
        owned.showcase.note(true, now);
        // The background thread must know of a showing that has to wait, and of an earlier timer.
        let is_put_off = was_current && !owned.showcase.is_due() || owned.shard.deadline() < timer;
        let pass = owned.send_after_change(now);
        self.leave(owned, pass, now);
        if is_put_off && self.handover.rouse() {
            self.kick();
        }
        Ok(result)
    }

    /// Sees to it that posted work is sent.
    #[inline]
    pub(crate) fn posted(&self, post: Post) {
        if self.presence.may_hold(post, self.handover.watch(), now) {
            return;
        }
        let now = now();
        self.presence.called(now);
        self.flush(now);
    }

    /// Sends what has been posted, or leaves that to the shard's owner.
    #[inline]
    fn flush(&self, now: Time) {
        match self.try_lock(now) {
            Some(mut owned) => {
                let _guard = Uncancellable::begin();
                let pass = owned.send(now);
                self.leave(owned, pass, now);
            }
            // The owner looks at the doorbell as it leaves, unless that is to go to sleep.
            None if self.handover.rouse() => self.kick(),
            None => {}
        }
    }

    /// Whether the application is about to wait, and so to drive this shard.
    #[inline]
    pub(crate) fn will_be_awaited(&self) -> bool {
        self.presence.will_wait()
    }

    /// Notes that this thread is about to wait for a completion event.
    pub(crate) fn armed(self: &Arc<Self>, now: Time) {
        waiting::enlist(self, now);
        if self.presence.armed(now) {
            self.recall();
        }
    }

    /// Handles the packets that have arrived by now.
    pub(crate) fn drain(&self) -> Result<(), Error> {
        self.birth.check()?;
        for _ in 0..MAX_READS {
            let _calm = Calm::begin();
            let (mut owned, now) = (self.lock(), now());
            self.vigil.alert();
            let pass = owned.run(now);
            self.leave(owned, pass, now);
            if !pass.received {
                break;
            }
        }
        Ok(())
    }

    /// Flushes every queue pair and closes the sockets. Work posted later is still flushed.
    pub(crate) fn lose(&self) {
        self.withdraw();
        _ = self.with(|shard, wire| {
            shard.abort_all(now());
            wire.close();
        });
        self.kick();
    }

    /// Keeps threads from waiting on its descriptors.
    fn withdraw(&self) {
        self.socket.store(-1, SeqCst);
        self.bells.store(-1, SeqCst);
    }

    /// Sends what is waiting, as the process is about to exit.
    fn finish(&self, mut owned: MutexGuard<'_, Owned>) {
        let Owned { shard, wire, .. } = &mut *owned;
        shard.release_acks(wire);
        owned.send(now());
        owned.linger();
        owned.publish(&self.stats, Pass { worked: true, ..Pass::default() });
    }

    /// Waits for the batch in hand, and runs none. The caller may be inside an allocator.
    pub(crate) fn outwait_pass(&self) {
        if let Some(owned) = self.lock_patiently() {
            self.leave(owned, Pass::default(), now());
        }
    }

    fn lock_patiently(&self) -> Option<MutexGuard<'_, Owned>> {
        self.blocked.fetch_add(1, Relaxed);
        let owned = patiently(|| self.owned.try_lock().ok());
        self.blocked.fetch_sub(1, Relaxed);
        owned
    }

    fn lock(&self) -> MutexGuard<'_, Owned> {
        self.blocked.fetch_add(1, Relaxed);
        let owned = lock(&self.owned);
        self.presence.taken(now());
        self.blocked.fetch_sub(1, Relaxed);
        owned
    }

    #[inline]
    fn try_lock(&self, now: Time) -> Option<MutexGuard<'_, Owned>> {
        if self.blocked.load(Relaxed) != 0 {
            return None;
        }
        let owned = match self.owned.try_lock() {
            Ok(owned) => owned,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        self.presence.taken(now);
        Some(owned)
    }

    /// Gives the shard up, and leaves the background thread to answer for what remains.
    #[inline]
    fn leave(&self, mut owned: MutexGuard<'_, Owned>, pass: Pass, now: Time) {
        owned.publish(&self.stats, pass);
        drop(owned);
        let remains = pass.more || self.doorbell.is_rung();
        if (pass.worked || remains) && self.handover.rouse()
            || remains
                && (self.handover.watch() == Watch::Attentive || self.presence.has_sleeper(now))
        {
            self.kick();
        }
    }

    /// Has the background thread watch the socket, if it was standing by.
    fn recall(&self) {
        if self.handover.recall() {
            self.kick();
        }
    }

    fn kick(&self) {
        add_to_counter(self.kick.as_fd(), 1);
    }
}

impl Resident for Driver {
    fn say_goodbye(&self) {
        if let Some(owned) = self.lock_patiently() {
            self.finish(owned);
        }
    }
}
