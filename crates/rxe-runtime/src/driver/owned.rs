//! What the owner of a shard has, and one pass over it: receive, expire, transmit.

use std::os::fd::{AsFd, AsRawFd};
use std::thread;
use std::time::Duration;

use rxe_control::stats::StatsWriter;
use rxe_core::Time;
use rxe_core::counters::Counter;
use rxe_core::driving::{Lull, Pass, Thrift};
use rxe_core::link::{Batch, Flow, Link, Run, SendError};
use rxe_core::shard::Shard;
use rxe_net::DataPath;

use super::now;
use super::showcase::Showcase;
use crate::process;

/// Timers wait until the socket is empty, but not for more than this many passes.
const MAX_PASSES_UNTIMED: u32 = 256;
/// The counters do too.
const MAX_PASSES_UNPUBLISHED: u32 = 16;
/// How long a shard that is closing waits for packets that are held up.
const LINGER: Duration = Duration::from_millis(100);

pub(super) struct Owned {
    pub(super) shard: Shard,
    pub(super) wire: Wire,
    pub(super) last_work: Time,
    pub(super) thrift: Thrift,
    pub(super) showcase: Showcase,
    passes_untimed: u32,
    unpublished: u32,
}

impl Owned {
    pub(super) fn new(shard: Shard, path: DataPath, thrift: Thrift) -> Self {
        process::registry().sockets.push(path.as_fd().as_raw_fd());
        Self {
            shard,
            wire: Wire(Some(path)),
            last_work: now(),
            thrift,
            showcase: Showcase::new(),
            passes_untimed: 0,
            unpublished: 0,
        }
    }

    /// Receives, expires and transmits. The caller runs another pass soon if there is more.
    #[inline]
    pub(super) fn run(&mut self, now: Time) -> Pass {
        let (shard, mut served) = (&mut self.shard, false);
        let handle = |batch: Batch<'_>| served |= shard.receive(batch, now);
        let received = self.wire.0.as_mut().is_some_and(|path| path.receive(handle) > 0);
        // A packet may have arrived after the clock was read, and no round trip may seem too short.
        let now = if received { super::now() } else { now };
        // An acknowledgement that waits in the socket is not a silence.
        self.passes_untimed += 1;
        if !received || self.passes_untimed >= MAX_PASSES_UNTIMED {
            self.passes_untimed = 0;
            shard.expire(&mut self.wire, now);
        }
        let sent = self.transmit(now);
        // The next pass will fill up the last batch.
        if !sent.more {
            self.unpublished += u32::from(self.wire.flush(now));
        }
        if received {
            self.last_work = now;
        }
        Pass { received, served, worked: received || sent.worked, ..sent }
    }

    /// Only transmits.
    #[inline]
    pub(super) fn send(&mut self, now: Time) -> Pass {
        let pass = self.transmit(now);
        self.unpublished += u32::from(self.wire.flush(now));
        pass
    }

    #[inline]
    fn transmit(&mut self, now: Time) -> Pass {
        let worked = self.shard.is_ready();
        let more = worked && self.shard.transmit(&mut self.wire, now);
        if worked {
            self.last_work = now;
        }
        self.showcase.note(worked, now);
        Pass { received: false, served: false, worked, more }
    }

    /// What the steward should do about a pass that found nothing.
    pub(super) fn lull(&mut self, now: Time) -> Lull {
        let counters = self.shard.counters();
        let moved = counters.get(Counter::BytesSent) + counters.get(Counter::BytesReceived);
        self.thrift.lull(moved, self.shard.unhurried_at(), now)
    }

    /// When the next pass is due even if nothing arrives.
    pub(super) fn deadline(&self, now: Time) -> Time {
        let deadline = self.shard.deadline().min(self.showcase.deadline());
        deadline.min(self.wire.deadline(now).unwrap_or(Time::NEVER))
    }

    /// Waits a little for the packets that a full socket or an injected delay holds up.
    pub(super) fn linger(&mut self) {
        let end = now() + LINGER;
        while let Some(due) = self.wire.deadline(now()).filter(|&due| due < end) {
            thread::sleep(due - now());
            self.wire.flush(now());
        }
    }

    /// Shows the counters, unless someone may be waiting for what `pass` received. Then the next
    /// pass does, at the next tick at the latest.
    #[inline]
    pub(super) fn publish(&mut self, page: &StatsWriter, pass: Pass) {
        if self.showcase.is_due() {
            self.showcase.show(self.shard.paths(), page);
        }
        self.unpublished += u32::from(pass.worked);
        if self.unpublished == 0 || pass.received && self.unpublished < MAX_PASSES_UNPUBLISHED {
            return;
        }
        self.unpublished = 0;
        let Some(path) = &self.wire.0 else { return };
        let mut counters = self.shard.counters().clone();
        path.counters().into_iter().for_each(|(counter, total)| counters.add(counter, total));
        page.publish(&counters);
    }
}

/// A shard's data path, until its device is lost. After that, packets go nowhere.
pub(crate) struct Wire(Option<DataPath>);

impl Wire {
    #[inline]
    fn flush(&mut self, now: Time) -> bool {
        self.0.as_mut().is_some_and(|path| path.flush(now))
    }

    pub(super) fn close(&mut self) {
        if let Some(path) = self.0.take() {
            process::registry().sockets.retain(|&fd| fd != path.as_fd().as_raw_fd());
        }
    }

    fn deadline(&self, now: Time) -> Option<Time> {
        self.0.as_ref()?.deadline(now)
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.close();
    }
}

impl Link for Wire {
    #[inline]
    fn send(
        &mut self,
        flow: &Flow,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> bool,
    ) -> Result<(), SendError> {
        self.0.as_mut().map_or(Ok(()), |path| path.link().send(flow, len, write))
    }

    #[inline]
    fn send_run(&mut self, flow: &Flow, run: &mut impl Run) {
        if let Some(path) = &mut self.0 {
            path.link().send_run(flow, run);
        }
    }
}
