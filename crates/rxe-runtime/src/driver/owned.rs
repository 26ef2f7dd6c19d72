//! What the owner of a shard has, and one pass over it: receive, expire, transmit.

use std::thread;
use std::time::Duration;

use rxe_check::Meter;
use rxe_control::stats::StatsWriter;
use rxe_core::Time;
use rxe_core::counters::Counter;
use rxe_core::driving::{Lull, Pass, Thrift};
use rxe_core::shard::Shard;

use super::showcase::Showcase;
use super::wire::Wire;
use crate::clock::now;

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
    meter: Meter,
}

impl Owned {
    pub(super) fn new(shard: Shard, wire: Wire, thrift: Thrift) -> Self {
        let (showcase, last_work) = (Showcase::new(), now());
        let meter = Meter::default();
        Self { shard, wire, meter, last_work, showcase, thrift, passes_untimed: 0, unpublished: 0 }
    }

    /// Receives, expires and transmits. The caller runs another pass soon if there is more.
    #[inline]
    pub(super) fn run(&mut self, now: Time) -> Pass {
        let Pass { received, served, more, .. } = self.wire.receive(&mut self.shard, now);
        // A packet may have arrived after the clock was read, and no round trip on the wire may seem
        // too short.
        let now = if received && self.wire.is_on_the_wire() { super::now() } else { now };
        // An acknowledgement that waits in the socket is not a silence.
        self.passes_untimed += 1;
        if !received || self.passes_untimed >= MAX_PASSES_UNTIMED {
            self.passes_untimed = 0;
            self.shard.expire(&mut self.wire, now);
        }
        let sent = self.transmit(now);
        // The next pass will fill up the last batch. A backlog cannot wait for the end of a stream.
        if !sent.more || self.wire.flush_deadline(now).is_some_and(|due| due <= now) {
            self.unpublished += u32::from(self.wire.flush(now));
        }
        if received {
            self.last_work = now;
        }
        Pass { received, served, worked: received || sent.worked, more: more || sent.more }
    }

    /// Only transmits.
    #[inline]
    pub(super) fn send(&mut self, now: Time) -> Pass {
        let pass = self.transmit(now);
        self.unpublished += u32::from(self.wire.flush(now));
        pass
    }

    /// Transmits after a change to the shard. One that leaves nothing to see to does not count as
    /// work, or the steward would be woken for every connection that a program makes.
    pub(super) fn send_after_change(&mut self, now: Time) -> Pass {
        let (last_work, pass) = (self.last_work, self.send(now));
        if pass.more || self.shard.deadline().min(self.wire.deadline(now)) != Time::NEVER {
            return pass;
        }
        self.last_work = last_work;
        self.unpublished += u32::from(pass.worked);
        Pass::default()
    }

    #[inline]
    fn transmit(&mut self, now: Time) -> Pass {
        let worked = self.shard.is_ready();
        // Whoever sleeps must look again, to wait for room in a ring that has just filled.
        let more = (worked && self.shard.transmit(&mut self.wire, now)) | self.wire.publish();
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
        self.shard.deadline().min(self.showcase.deadline()).min(self.wire.deadline(now))
    }

    /// Waits a little for the packets that a full socket or an injected delay holds up.
    pub(super) fn linger(&mut self) {
        let end = now() + LINGER;
        while let Some(due) = self.wire.flush_deadline(now()).filter(|&due| due < end) {
            thread::sleep(due - now());
            self.wire.flush(now());
        }
    }

    /// Shows the counters, unless someone may be waiting for what `pass` received. Then the next
    /// pass does, at the next tick at the latest.
    #[inline]
    pub(super) fn publish(&mut self, page: &StatsWriter, pass: Pass) {
        self.meter.read(self.shard.counters());
        if self.showcase.is_due() {
            self.showcase.show(self.shard.paths(), page);
        }
        self.unpublished += u32::from(pass.worked);
        if self.unpublished == 0 || pass.received && self.unpublished < MAX_PASSES_UNPUBLISHED {
            return;
        }
        self.show_counters(page);
    }

    /// Not inlined, so that the copy of the counters is off the stack during a pass.
    #[inline(never)]
    fn show_counters(&mut self, page: &StatsWriter) {
        self.unpublished = 0;
        if let Some(counters) = &self.wire.counters(&self.shard) {
            page.publish(counters);
        }
    }
}
