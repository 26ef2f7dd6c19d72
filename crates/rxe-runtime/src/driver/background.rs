//! The thread that drives a shard when the application does not.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use rxe_control::{DeviceInfo, ShardLease};
use rxe_core::Time;
use rxe_core::handover::Watch;
use rxe_core::shard::{Shard, ShardConfig};
use rxe_net::{DataPath, Settings};

use super::owned::{Owned, Pass};
use super::presence::Trust;
use super::{Driver, now};
use crate::process::{self, Birth};
use crate::{Error, device, sys};

/// How often the thread looks in while anything is going on. It bounds how long a post, an ACK or
/// a packet can wait for an application that has walked away.
const TICK: Duration = Duration::from_millis(1);
/// After this long with no work and no polling, the ticks stop.
const IDLE: Duration = Duration::from_millis(10);
/// While requests follow each other this closely and the application is away, the thread waits for
/// the next one without blocking.
const SPIN: Duration = Duration::from_micros(60);

/// A running shard. Dropping it stops the thread.
pub(crate) struct Background {
    driver: Arc<Driver>,
    thread: Option<JoinHandle<()>>,
}

impl Background {
    pub(crate) fn start(
        lease: ShardLease,
        device: &DeviceInfo,
        settings: &Settings,
        birth: Birth,
    ) -> Result<Self, Error> {
        let failed = Error::io("set up a receive socket");
        let socket = Watched::new(lease.socket.try_clone().map_err(&failed)?);
        let path = DataPath::new(lease.socket, settings).map_err(&failed)?;
        let kick = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .map_err(|error| failed(error.into()))?;
        let timer = TimerFd::new(
            ClockId::CLOCK_MONOTONIC,
            TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK,
        )
        .map_err(|error| failed(error.into()))?;
        let shard = Shard::new(ShardConfig {
            slot: lease.slot,
            port_mtu: device.mtu(),
            receive_buffer: device.socket_buffer as usize,
            seed: device::random(),
        });
        let driver = Arc::new(Driver {
            slot: lease.slot,
            stats: Arc::new(lease.stats),
            doorbell: Arc::clone(shard.doorbell()),
            owned: Mutex::new(Owned::new(shard, path)),
            waiters: Default::default(),
            handover: Default::default(),
            presence: Default::default(),
            kick,
            lost: Default::default(),
            stopping: Default::default(),
            birth,
        });
        process::registry().drivers.push(Arc::downgrade(&driver));

        let shared = Arc::clone(&driver);
        let thread = rxe_control::spawn_thread("rxe-shard", move || {
            sys::prefer_short_slices();
            let (mut socket, mut ticker) = (Some(socket), Ticker { timer, running: false });
            // Should the engine ever panic, the application gets flushed work and not a hang.
            if panic::catch_unwind(AssertUnwindSafe(|| shared.serve(&mut socket, &mut ticker)))
                .is_err()
            {
                shared.lose();
                shared.serve(&mut socket, &mut ticker);
            }
        });
        Ok(Self { driver, thread: Some(thread.map_err(Error::io("start a thread"))?) })
    }

    #[inline]
    pub(crate) fn driver(&self) -> &Arc<Driver> {
        &self.driver
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if self.driver.birth.check().is_err() {
            return std::mem::forget(self.thread.take());
        }
        self.driver.stopping.store(true, SeqCst);
        self.driver.kick();
        _ = self.thread.take().map(JoinHandle::join);
        self.driver.finish(self.driver.lock());
        self.driver.lock().wire.close();
    }
}

/// The thread's own descriptor for the socket, which it can wait on without owning the shard.
struct Watched(OwnedFd);

impl Watched {
    fn new(socket: OwnedFd) -> Self {
        process::registry().sockets.push(socket.as_raw_fd());
        Self(socket)
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        process::registry().sockets.retain(|&fd| fd != self.0.as_raw_fd());
    }
}

/// The tick. A timeout on every wait would cost each one two reprogrammings of the CPU's timer.
struct Ticker {
    timer: TimerFd,
    running: bool,
}

impl Ticker {
    fn run(&mut self, running: bool) {
        // Setting a timer of our own to a valid time cannot fail.
        _ = match (std::mem::replace(&mut self.running, running), running) {
            (false, true) => {
                self.timer.set(Expiration::Interval(TICK.into()), TimerSetTimeFlags::empty())
            }
            (true, false) => self.timer.unset(),
            _ => Ok(()),
        };
    }
}

impl Driver {
    fn serve(&self, socket: &mut Option<Watched>, ticker: &mut Ticker) {
        let mut trust = Trust::default();
        while !self.stopping.load(SeqCst) {
            if self.lost.load(SeqCst) {
                *socket = None;
            }
            let (watch, timeout) = self.look_in(&mut trust);
            ticker.run(watch != Watch::Asleep);
            let (kick, tick) = (self.kick.as_fd(), ticker.timer.as_fd());
            let socket = socket.as_ref().filter(|_| watch != Watch::Standby);
            let sources = [kick, tick, socket.map_or(kick, |socket| socket.0.as_fd())];
            let mut sources = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            // Whatever ended the wait, the next look finds out what there is to do.
            _ = ppoll(&mut sources, timeout.map(Into::into), None);
            for counter in sources[..2].iter().filter(|source| source.any() == Some(true)) {
                _ = nix::unistd::read(counter, &mut [0; 8]);
            }
        }
    }

    /// Does what the application has left, and decides what to wait for besides the tick.
    fn look_in(&self, trust: &mut Trust) -> (Watch, Option<Duration>) {
        let woken = now();
        let (active, polling) = (self.presence.is_active(woken), self.presence.is_polling(woken));
        // A thread that owns the shard is at work, however long ago it came in.
        let busy = || self.handover.watch() == Watch::Standby && self.try_lock().is_none();
        if trust.stands_by() && (polling || busy()) {
            trust.needless();
            return (self.handover.rest(Watch::Standby, &self.doorbell), None);
        }
        self.handover.rest(Watch::Attentive, &self.doorbell);

        let (owned, found) = self.work();
        // Only a one-sided request can be of use to an application without its polling for it.
        if polling || active && !found.served {
            trust.needless();
        } else {
            trust.needed(found.received);
        }
        let now = now();
        let watch = match self.presence.is_absent(now) && now - owned.last_work > IDLE {
            true => Watch::Asleep,
            false if trust.stands_by() => Watch::Standby,
            false => Watch::Attentive,
        };
        let watch = self.handover.rest(watch, &self.doorbell);
        let wait =
            Some(owned.deadline(now)).filter(|&time| time != Time::NEVER).map(|time| time - now);
        let timeout = match watch {
            Watch::Asleep => wait,
            Watch::Attentive if found.more => Some(Duration::ZERO),
            // An active application sees to the timers as it polls.
            _ => wait.filter(|&wait| wait < TICK && !active),
        };
        (watch, timeout)
    }

    /// Runs passes until there is nothing more to do, or the application takes over.
    fn work(&self) -> (MutexGuard<'_, Owned>, Pass) {
        let (mut received, mut served, mut spins) = (false, false, false);
        loop {
            let (mut owned, now) = (self.lock_in_turn(), now());
            let previous = owned.last_work;
            let pass = owned.run(now);
            if pass.worked {
                owned.publish(&self.stats);
            }
            (received, served) = (received || pass.received, served || pass.served);
            spins |= pass.received && now - previous < 2 * SPIN;
            // An application that is present may be waiting for this CPU to see the result.
            let expects_more = self.presence.is_absent(now)
                && (pass.received || spins && now - owned.last_work < SPIN);
            let goes_on = pass.more || expects_more || self.doorbell.is_rung();
            if !goes_on || self.stopping.load(Relaxed) || self.presence.is_polling(now) {
                return (owned, Pass { received, served, ..pass });
            }
        }
    }

    /// Takes the shard, after any thread that is already waiting for it.
    fn lock_in_turn(&self) -> MutexGuard<'_, Owned> {
        while self.waiters.load(Relaxed) != 0 {
            thread::yield_now();
        }
        self.lock()
    }
}
