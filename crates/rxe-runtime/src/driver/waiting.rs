//! Drives shards from a thread that waits for a completion event, so that a packet wakes that
//! thread and no other.
//!
//! Arming a queue puts its shards on the thread's roster for a while. Whenever the thread then
//! waits, for whatever descriptors, it waits for their sockets too. What it was waiting for is
//! looked at only after the protocol has run, so no packet can pass for an event.

use std::cell::{Cell, RefCell};
use std::os::fd::RawFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use rxe_core::Time;
use rxe_core::driving::{IDLE, NAP, Seat, Spinner, Watch};

use super::Driver;
use crate::clock::now;

/// The most shards that one thread's wait drives. Further ones are left to their own threads.
const MAX_DUTIES: usize = 8;
/// The most descriptors that it watches for them: each one's socket, and its neighbours' bells.
pub const MAX_SOCKETS: usize = 2 * MAX_DUTIES;

static WAITING_THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Until when the roster has anything on it. Unlike the roster it can be read in a signal
    /// handler, and by threads that never use verbs, with no set-up.
    static ON_DUTY_UNTIL: Cell<Time> = const { Cell::new(Time(0)) };
    static HAS_ROSTER: Cell<bool> = const { Cell::new(false) };
    static ROSTER: RefCell<Roster> = RefCell::new(Roster::new());
}

struct Roster {
    duties: [Duty; MAX_DUTIES],
    spinner: Spinner,
}

/// A shard that the thread drives as it waits, `until` some time.
#[derive(Default)]
struct Duty {
    driver: Weak<Driver>,
    until: Time,
    seat: Option<Seat>,
}

impl Roster {
    fn new() -> Self {
        WAITING_THREADS.fetch_add(1, Relaxed);
        Self { duties: Default::default(), spinner: Spinner::new() }
    }

    /// Does nothing in a thread that is ending, or in a signal handler that has interrupted this.
    fn with<R>(act: impl FnOnce(&mut Self) -> R) -> Option<R> {
        ROSTER.try_with(|roster| Some(act(&mut *roster.try_borrow_mut().ok()?))).ok()?
    }
}

impl Drop for Roster {
    fn drop(&mut self) {
        WAITING_THREADS.fetch_sub(1, Relaxed);
    }
}

impl Duty {
    fn driver(&self) -> Option<Arc<Driver>> {
        self.driver.upgrade().filter(|driver| driver.birth.check().is_ok())
    }

    /// Gives its seat back, if it has one.
    fn rise(&mut self, now: Time) {
        if let Some((seat, driver)) = self.seat.take().and_then(|seat| Some((seat, self.driver()?)))
        {
            driver.presence.rise(seat, now);
        }
    }
}

/// How many live threads have armed a queue.
pub(crate) fn waiting_threads() -> usize {
    WAITING_THREADS.load(Relaxed)
}

/// Puts a shard on this thread's roster.
pub(super) fn enlist(driver: &Arc<Driver>, now: Time) {
    if !rxe_guest::has_room_for_local(&HAS_ROSTER) {
        return;
    }
    Roster::with(|Roster { duties, .. }| {
        let listed = duties.iter().position(|duty| duty.driver.as_ptr() == Arc::as_ptr(driver));
        let vacant = || duties.iter().position(|duty| duty.until <= now);
        if let Some(duty) = listed.or_else(vacant).map(|place| &mut duties[place]) {
            if listed.is_none() {
                *duty = Duty { driver: Arc::downgrade(driver), ..Duty::default() };
            }
            duty.until = now + IDLE;
            ON_DUTY_UNTIL.set(duty.until);
        }
    });
}

/// One wait of this thread. It owns nothing, so a cancellation or a jump out of a signal handler
/// may abandon it between two calls.
///
/// Call [`drive`](Self::drive), look at what is being waited for, sleep as told, and repeat.
#[derive(Clone, Copy)]
pub struct Wait {
    passes: u32,
    /// When its last pass ended, if it has not slept since.
    awake_since: Option<Time>,
}

/// What a waiting thread must wake up for, besides its own descriptors.
#[derive(Clone, Copy)]
pub struct Doze {
    /// Descriptors to poll for input. Negative ones stand for none, as `poll` has it.
    pub sockets: [RawFd; MAX_SOCKETS],
    /// The longest to sleep. With zero, there is no need to poll at all.
    pub timeout: Duration,
}

impl Wait {
    /// Whether this thread has lately armed a queue. If not, [`begin`](Self::begin) would decline.
    #[inline]
    pub fn is_due() -> bool {
        let until = ON_DUTY_UNTIL.get();
        until != Time(0) && now() < until
    }

    /// Begins a wait, unless this thread has no shard to drive.
    pub fn begin() -> Option<Self> {
        let now = Self::is_due().then(now)?;
        Roster::with(|Roster { duties, spinner }| {
            for duty in duties.iter_mut().filter(|duty| now < duty.until) {
                // The last wait may have been abandoned.
                duty.rise(now);
                let Some(driver) = duty.driver() else { continue };
                duty.seat = driver.presence.take_seat(now, duty.until);
                if duty.seat.is_none() {
                    driver.hand_back(now);
                }
            }
            spinner.begin(now);
            Self { passes: 0, awake_since: None }
        })
    }

    /// Runs the protocol. After `None` the thread drives no more, and may sleep as it likes.
    pub fn drive(&mut self) -> Option<Doze> {
        self.passes = self.passes.saturating_add(1);
        Roster::with(|Roster { duties, spinner }| {
            let (mut sockets, mut wake_at) = ([-1; MAX_SOCKETS], Time::NEVER);
            let mut now = now();
            let began = self.awake_since.unwrap_or(now);
            let woken = self.passes > 1 && self.awake_since.is_none();
            for (duty, sockets) in duties.iter_mut().zip(sockets.as_chunks_mut().0) {
                let Some(driver) = duty.seat.and_then(|_| duty.driver()) else {
                    duty.seat = None;
                    continue;
                };
                if now >= duty.until || spinner.is_tired() {
                    duty.rise(now);
                    driver.hand_back(now);
                    continue;
                }
                let due =
                    driver.attend(now, woken, spinner).inspect(|_| *sockets = driver.sockets());
                // An owner that this thread has preempted must get to empty the socket.
                wake_at = wake_at.min(due.unwrap_or(now + NAP)).min(duty.until);
                now = super::now();
            }
            if wake_at == Time::NEVER {
                return None;
            }
            if self.passes > 1 {
                spinner.spent(now - began);
            }
            let timeout = if spinner.spins(now) { Duration::ZERO } else { wake_at - now };
            self.awake_since = timeout.is_zero().then_some(now);
            Some(Doze { sockets, timeout })
        })?
    }

    /// Ends the wait.
    pub fn end(self) {
        Roster::with(|Roster { duties, spinner }| {
            let now = now();
            duties.iter_mut().for_each(|duty| duty.rise(now));
            spinner.end(self.passes > 1);
        });
    }
}

impl Driver {
    /// Runs a pass, unless the shard is taken, and returns when the next is due.
    fn attend(&self, now: Time, woken: bool, spinner: &mut Spinner) -> Option<Time> {
        let mut owned = self.try_lock(now)?;
        if woken {
            owned.wire.woken();
        }
        let (pass, deadline) = (owned.run(now), owned.deadline(now));
        owned.publish(&self.stats, pass);
        if pass.received {
            spinner.heard(now);
        }
        // Asking to be woken costs both ends a system call, so only a thread that will sleep does.
        // One that has just taken frames may have what it waits for, and else comes round again.
        let again = self.vigil.has_rings() && (pass.received || spinner.spins(now));
        let frames_wait = !again && !owned.wire.may_sleep();
        drop(owned);
        // The wait may end before it takes them, and their bell is no longer heard.
        if pass.worked && self.handover.rouse()
            || frames_wait && self.handover.watch() != Watch::Standby
        {
            self.kick();
        }
        let more = again || frames_wait || pass.more || self.doorbell.is_rung();
        Some(if more { now } else { deadline })
    }

    fn sockets(&self) -> [RawFd; 2] {
        let bells = if self.vigil.has_rings() { self.bells.load(SeqCst) } else { -1 };
        [self.socket.load(SeqCst), bells]
    }

    /// Ends the turn of a thread that will sleep without the socket.
    fn hand_back(&self, now: Time) {
        self.presence.dismissed();
        self.recall();
        self.flush(now);
    }
}
