//! Waiting for a socket.

use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use bitflags::bitflags;
use nix::libc;
use rxe_core::Time;
use rxe_core::queue::Arm;
use rxe_runtime::{Context, Cq, CqSpec, Wait, now};

use crate::{Bell, Result, lock};

bitflags! {
    /// What would not block. The bits are those of `poll` and of `epoll`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Ready: u32 {
        /// A read or an accept.
        const READ = (libc::EPOLLIN | libc::EPOLLRDNORM) as u32;
        /// A write.
        const WRITE = (libc::EPOLLOUT | libc::EPOLLWRNORM) as u32;
        /// No more data will arrive.
        const END = libc::EPOLLRDHUP as u32;
        /// Neither direction is open.
        const HANG_UP = libc::EPOLLHUP as u32;
        /// It has failed.
        const ERROR = libc::EPOLLERR as u32;
    }
}

/// Wakes the threads and tasks that wait for one socket, whenever anything happens to it.
#[derive(Default)]
pub struct Signal {
    waiters: Arc<Mutex<Vec<Waker>>>,
    queues: boxcar::Vec<Cq>,
}

impl Signal {
    /// Has `waker` woken by whatever happens next. Look at the socket after this, and not before.
    pub fn watch(&self, waker: &Waker) {
        let mut waiters = lock(&self.waiters);
        if !waiters.iter().any(|waiter| waiter.will_wake(waker)) {
            waiters.push(waker.clone());
        }
        drop(waiters);
        // It fails only in a forked child, which the look will find out.
        self.queues.iter().for_each(|(_, cq)| _ = cq.arm(Arm::Any));
    }

    /// Wakes every waiter.
    pub fn raise(&self) {
        wake(&self.waiters);
    }

    /// Runs the protocol on this thread, and says whether the socket has news.
    pub fn drive(&self) -> bool {
        self.queues.iter().any(|(_, cq)| cq.is_ready().unwrap_or(true))
    }

    /// Makes a call for a thread that will not sleep.
    pub fn attempt<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        match call() {
            Err(error) if error.would_block() && self.drive() => call(),
            outcome => outcome,
        }
    }

    /// Makes a call. If that would block, `waker` is woken when it is worth making again.
    pub fn poll<T>(&self, waker: &Waker, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        match call() {
            Err(error) if error.would_block() => {
                self.watch(waker);
                call()
            }
            outcome => outcome,
        }
    }

    /// Repeats a call while it would block, until the time is up. Signals do not end the wait.
    pub fn wait<T>(
        &self,
        timeout: Option<Duration>,
        mut call: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        match call() {
            Err(error) if error.would_block() => {}
            outcome => return outcome,
        }
        let deadline = timeout.map_or(Time::NEVER, |timeout| now() + timeout);
        loop {
            let (waker, descriptor) = Bell::prepare()?;
            match self.poll(&waker, &mut call) {
                Err(error) if error.would_block() && now() < deadline => {}
                outcome => return outcome,
            }
            Wait::until(descriptor, deadline, Bell::has_rung);
        }
    }

    /// Makes a completion queue that raises it.
    pub(crate) fn create_cq(&self, context: &Context, capacity: u32) -> Result<Cq> {
        let token = crate::stack::fresh_token() as u64;
        let cq = context.create_cq(CqSpec { capacity, channel: None, token })?;
        let waiters = Arc::clone(&self.waiters);
        cq.announce_to(move || wake(&waiters));
        self.queues.push(cq.clone());
        // Those who wait already have not armed this queue.
        self.raise();
        Ok(cq)
    }
}

fn wake(waiters: &Mutex<Vec<Waker>>) {
    lock(waiters).drain(..).for_each(Waker::wake);
}
