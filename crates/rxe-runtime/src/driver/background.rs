//! The thread that drives a shard when the application does not.

use std::os::fd::{AsFd, AsRawFd};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use rxe_control::{DeviceInfo, Introductions, ShardLease};
use rxe_core::Time;
use rxe_core::driving::{Lull, NAP, Rest, Shift, Stance, Steward, TICK, Thrift, Vigil, Watch};
use rxe_core::shard::{Shard, ShardConfig};
use rxe_guest::{Thread, above_stdio};
use rxe_net::{DataPath, Settings};
use rxe_shm::Neighbours;

use super::Driver;
use super::owned::Owned;
use super::wire::Wire;
use crate::birth::Birth;
use crate::clock::now;
use crate::process::{self, Unshared};
use crate::random::random;
use crate::sys::scheduling::Alarm;
use crate::{Error, sys};

/// A running shard. Dropping it stops the thread.
pub(crate) struct Background {
    driver: Arc<Driver>,
    thread: Option<Thread>,
}

impl Background {
    pub(crate) fn start(
        lease: ShardLease,
        sharing: Option<Introductions>,
        device: &DeviceInfo,
        settings: &Settings,
        birth: Birth,
    ) -> Result<Self, Error> {
        let failed = Error::io("set up a receive socket");
        let socket = Unshared::new(lease.socket.try_clone().map_err(&failed)?);
        let path = DataPath::new(lease.socket, settings).map_err(&failed)?;
        let kick =
            above_stdio(|| EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK))
                .map_err(|error| failed(error.into()))?;
        let timer = above_stdio(|| {
            TimerFd::new(
                ClockId::CLOCK_MONOTONIC,
                TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK,
            )
        })
        .map_err(|error| failed(error.into()))?;
        // Rings are only for speed, so a shard that cannot have them does without.
        let (rings, bells) = (sharing.clone())
            .and_then(|sharing| Neighbours::new(Box::new(sharing)).ok())
            .and_then(|rings| Some((rings.as_fd().try_clone_to_owned().ok()?, rings)))
            .map(|(bells, rings)| (rings, Unshared::new(bells)))
            .unzip();
        let (sharing, vigil) = (sharing.filter(|_| rings.is_some()), Arc::<Vigil>::default());
        let wire = Wire::new(path, rings, Arc::clone(&vigil));
        let shard = Shard::new(ShardConfig {
            slot: lease.slot,
            port_mtu: device.mtu(),
            receive_buffer: device.socket_buffer as usize,
            extensions: settings.extensions,
            seed: random(),
        });
        let driver = Arc::new(Driver {
            slot: lease.slot,
            stats: Arc::new(lease.stats),
            doorbell: Arc::clone(shard.doorbell()),
            owned: Mutex::new(Owned::new(shard, wire, Thrift::new(device.socket_buffer as usize))),
            blocked: Default::default(),
            handover: Default::default(),
            presence: Default::default(),
            vigil,
            answered: Alarm::new(),
            kick,
            socket: socket.as_fd().as_raw_fd().into(),
            bells: bells.as_ref().map_or(-1, |bells| bells.as_fd().as_raw_fd()).into(),
            stopping: Default::default(),
            birth,
        });
        process::enrol(&driver);

        let shared = Arc::clone(&driver);
        let thread = rxe_guest::spawn_thread("rxe-shard", move || {
            sys::scheduling::prefer_short_slices();
            let (mut watched, mut ticker) =
                (Some(Watched { socket, bells }), Ticker { timer, running: false });
            // Should the engine ever panic, the application gets flushed work and not a hang.
            if panic::catch_unwind(AssertUnwindSafe(|| shared.serve(&mut watched, &mut ticker)))
                .is_err()
            {
                shared.lose();
                shared.serve(&mut watched, &mut ticker);
            }
        });
        let hearer = Arc::downgrade(&driver);
        let started = Self { driver, thread: Some(thread.map_err(Error::io("start a thread"))?) };
        if let Some(sharing) = sharing {
            sharing.begin(move |news, descriptors| {
                hearer.upgrade().inspect(|driver| driver.hear(news, descriptors));
            })?;
        }
        Ok(started)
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
        self.driver.withdraw();
        self.driver.stopping.store(true, SeqCst);
        self.driver.kick();
        self.thread.take().into_iter().for_each(Thread::join);
        self.driver.finish(self.driver.lock());
        self.driver.lock().wire.close();
    }
}

/// The thread's own descriptors, which it can wait on without owning the shard.
struct Watched {
    socket: Unshared,
    bells: Option<Unshared>,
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
    fn serve(&self, watched: &mut Option<Watched>, ticker: &mut Ticker) {
        let mut steward = Steward::default();
        while !self.stopping.load(SeqCst) {
            if self.socket.load(SeqCst) < 0 {
                *watched = None;
            }
            let Rest { watch, timeout } = self.look_in(&mut steward);
            ticker.run(watch != Watch::Asleep);
            let (kick, tick) = (self.kick.as_fd(), ticker.timer.as_fd());
            let (attends, keeps_vigil) = (watch != Watch::Standby, self.vigil.take_over(now()));
            let socket = watched.as_ref().map(|own| &own.socket).filter(|_| attends || keeps_vigil);
            let bells = watched.as_ref().and_then(|own| own.bells.as_ref());
            let bells = bells.filter(|_| attends && self.vigil.has_rings());
            let [socket_fd, bells] = [socket, bells].map(|own| own.map_or(kick, AsFd::as_fd));
            let mut sources =
                [kick, tick, socket_fd, bells].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            // Whatever ended the wait, the next look finds out what there is to do.
            _ = ppoll(&mut sources, timeout.map(Into::into), None);
            if socket.is_some() {
                self.vigil.hand_back(now(), sources[2].any() == Some(true));
            }
            for counter in sources[..2].iter().filter(|source| source.any() == Some(true)) {
                _ = nix::unistd::read(counter, &mut [0; 8]);
            }
        }
    }

    /// Does what the application has left, and decides what to wait for.
    fn look_in(&self, steward: &mut Steward) -> Rest {
        let owns = || self.handover.watch() == Watch::Standby && self.owned.try_lock().is_err();
        let Some(mut shift) = steward.wake(self.presence.stance(now()), owns) else {
            let watch = self.handover.rest(Watch::Standby, &self.doorbell);
            return Rest { watch, timeout: None };
        };
        self.handover.rest(Watch::Attentive, &self.doorbell);
        let last_work = self.work(&mut shift);

        let (mut owned, now) = (self.lock_in_turn(), now());
        if owned.last_work != last_work {
            shift.disturbed();
        }
        let rest = steward.rest(shift, self.presence.stance(now), owned.deadline(now), now);
        let watch = self.handover.rest(rest.watch, &self.doorbell);
        let frames_wait = watch != Watch::Standby && !owned.wire.may_sleep();
        drop(owned);
        // A poster that found the shard taken has left its work to this thread.
        match frames_wait || watch != Watch::Standby && self.doorbell.is_rung() {
            true => Rest { watch, timeout: Some(Duration::ZERO) },
            false => Rest { watch, ..rest },
        }
    }

    /// Runs passes until there is nothing more to do, or the application takes over. Returns
    /// when the shard had last worked, as of the last of them.
    fn work(&self, shift: &mut Shift) -> Time {
        loop {
            let (mut owned, now) = (self.lock_in_turn(), now());
            let quiet = now - owned.last_work;
            let mut pass = owned.run(now);
            owned.publish(&self.stats, pass);
            let stance = self.presence.stance(now);
            let idle = !(pass.received || pass.more) && stance == Stance::Absent;
            let lull = if idle { owned.lull(now) } else { Lull::Usual };
            let last_work = owned.last_work;
            drop(owned);
            pass.more |= self.doorbell.is_rung();
            if !shift.goes_on(pass, quiet, stance) && lull == Lull::Usual
                || self.stopping.load(Relaxed)
            {
                return last_work;
            }
            match lull {
                Lull::Usual => {}
                Lull::Sleep => return last_work,
                Lull::Gather(time) => thread::sleep(time),
                Lull::Yield => {
                    let switched = sys::scheduling::yield_to_another();
                    self.lock_in_turn().thrift.yielded(switched, now);
                }
            }
        }
    }

    /// Takes the shard, after any thread that is already waiting for it. That one may have a lower
    /// priority, which a yield would not let run.
    fn lock_in_turn(&self) -> MutexGuard<'_, Owned> {
        while self.blocked.load(Relaxed) != 0 {
            thread::sleep(NAP / 10);
        }
        self.lock()
    }
}
