//! A shard's two carriers: its sockets, and the rings to its neighbours on this host.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use rxe_core::Time;
use rxe_core::counters::Counters;
use rxe_core::driving::{Pass, Vigil};
use rxe_core::link::{Ends, Flow, Link, Reach, Run, SendError};
use rxe_core::shard::Shard;
use rxe_net::{DataPath, Faults};
use rxe_shm::{Neighbour, Neighbours, Received};

use crate::process;

/// Enough reads to empty the largest socket buffer. A flood must not keep a thread for ever.
pub(super) const MAX_READS: usize = 4096;

/// It lasts until its device is lost. After that, packets go nowhere.
pub(crate) struct Wire {
    udp: Option<DataPath>,
    /// Unless the daemon is too old for them, or the program wants the wire.
    rings: Option<Neighbours>,
    vigil: Arc<Vigil>,
    /// Whether packets have been given to the sockets since the last flush.
    sent_udp: bool,
}

impl Wire {
    pub(super) fn new(udp: DataPath, rings: Option<Neighbours>, vigil: Arc<Vigil>) -> Self {
        process::registry().sockets.push(udp.as_fd().as_raw_fd());
        Self { udp: Some(udp), rings, vigil, sent_udp: false }
    }

    /// Gives the shard some of what has arrived, and tells it of rings that have room again.
    #[inline]
    pub(super) fn receive(&mut self, shard: &mut Shard, now: Time) -> Pass {
        let mut pass =
            self.rings.as_mut().map_or_else(Pass::default, |it| read_rings(it, shard, now));
        while let Some(ends) = self.rings.as_mut().and_then(Neighbours::take_failed) {
            self.part(ends, shard, now);
        }
        let reads = if pass.more { MAX_READS } else { self.vigil.is_due(now).into() };
        for _ in 0..reads {
            let Some(served) = self.read_socket(shard, now) else {
                self.vigil.found_empty(now);
                break;
            };
            self.vigil.stirred(now);
            (pass.received, pass.served) = (true, pass.served || served);
        }
        Pass { worked: pass.received, ..pass }
    }

    /// Unless the socket is empty, says whether a one-sided request was among what it held.
    #[inline(never)]
    fn read_socket(&mut self, shard: &mut Shard, now: Time) -> Option<bool> {
        let mut served = false;
        let batches = self.udp.as_mut()?.receive(|batch| served |= shard.receive(batch, now));
        (batches > 0).then_some(served)
    }

    /// Whether packets have lately taken the wire.
    #[inline]
    pub(super) fn is_on_the_wire(&self) -> bool {
        !self.vigil.is_at_rest()
    }

    /// Shows the neighbours what was sent to them. Says whether a ring has just filled.
    #[inline]
    pub(super) fn publish(&mut self) -> bool {
        self.rings.as_mut().is_some_and(Neighbours::flush)
    }

    /// Hands the kernel what was sent to it, and says whether the sockets' counters may have moved.
    #[inline]
    pub(super) fn flush(&mut self, now: Time) -> bool {
        if std::mem::take(&mut self.sent_udp) {
            self.vigil.stirred(now);
        }
        self.udp.as_mut().is_some_and(|udp| udp.flush(now))
    }

    /// Starts to use a neighbour's rings.
    pub(super) fn meet(
        &mut self,
        ends: Ends,
        neighbour: io::Result<Neighbour>,
        shard: &mut Shard,
        now: Time,
    ) {
        // What took the wire must be there before the first frame is.
        self.flush(now);
        let capacity = neighbour.as_ref().map_or(0, Neighbour::capacity);
        if self.rings.as_mut().is_some_and(|rings| rings.add(ends, neighbour, now)) {
            shard.set_reach(ends, Reach::Ring { capacity }, now);
            self.vigil.set_rings(true);
        }
    }

    /// Goes back to the wire, after the frames that are left.
    #[cold]
    #[inline(never)]
    pub(super) fn part(&mut self, ends: Ends, shard: &mut Shard, now: Time) {
        if let Some(rings) = &mut self.rings {
            rings.remove(ends, now, |frame| _ = shard.receive_frame(frame, now));
            shard.set_reach(ends, Reach::Wire, now);
            self.vigil.set_rings(!rings.is_empty());
        }
    }

    /// As [`DataPath::disturb`].
    pub(crate) fn disturb(&mut self, faults: Option<Faults>, is_down: bool) {
        self.udp.iter_mut().for_each(|udp| udp.disturb(faults, is_down));
    }

    pub(crate) fn has_ring(&mut self, flow: &Flow) -> bool {
        self.rings.as_mut().is_some_and(|rings| rings.find(flow).is_some())
    }

    pub(super) fn rings(&mut self) -> Option<&mut Neighbours> {
        self.rings.as_mut()
    }

    /// For a thread that has been woken. If no ring has done that, the socket may have.
    pub(super) fn woken(&mut self) {
        if !self.rings.as_mut().is_some_and(Neighbours::has_frames) {
            self.vigil.alert();
        }
    }

    /// For a thread that will sleep: has the neighbours wake it, and says whether it still may.
    pub(super) fn may_sleep(&mut self) -> bool {
        self.rings.as_mut().is_none_or(Neighbours::may_sleep)
    }

    pub(super) fn close(&mut self) {
        self.rings = None;
        self.vigil.set_rings(false);
        if let Some(udp) = self.udp.take() {
            process::registry().sockets.retain(|&fd| fd != udp.as_fd().as_raw_fd());
        }
    }

    /// When packets that a full socket or an injected delay holds up should be flushed.
    pub(super) fn flush_deadline(&self, now: Time) -> Option<Time> {
        self.udp.as_ref()?.deadline(now)
    }

    /// When the next pass is due even if nothing arrives.
    pub(super) fn deadline(&self, now: Time) -> Time {
        let rings = self.rings.as_ref().map_or(Time::NEVER, |rings| rings.deadline(now));
        rings.min(self.flush_deadline(now).unwrap_or(Time::NEVER))
    }

    /// The shard's counters with the sockets' own, unless those are closed.
    #[inline]
    pub(super) fn counters(&self, shard: &Shard) -> Option<Counters> {
        let (own, mut counters) = (self.udp.as_ref()?.counters(), shard.counters().clone());
        own.into_iter().for_each(|(counter, total)| counters.add(counter, total));
        Some(counters)
    }
}

/// It has `more` if a neighbour's first frames wait for the socket to be emptied.
#[inline(never)]
fn read_rings(rings: &mut Neighbours, shard: &mut Shard, now: Time) -> Pass {
    let mut served = false;
    let Received { any, newcomer } =
        rings.receive(now, |frame| served |= shard.receive_frame(frame, now));
    if rings.resumes(now) {
        shard.resume();
    }
    Pass { received: any, served, worked: any, more: newcomer }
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
        if let Some(neighbour) = self.rings.as_mut().and_then(|rings| rings.find(flow)) {
            return neighbour.send(flow, len, write);
        }
        self.sent_udp = true;
        self.udp.as_mut().map_or(Ok(()), |udp| udp.link().send(flow, len, write))
    }

    #[inline]
    fn send_run(&mut self, flow: &Flow, run: &mut impl Run) {
        if let Some(neighbour) = self.rings.as_mut().and_then(|rings| rings.find(flow)) {
            neighbour.send_run(flow, run);
        } else if let Some(udp) = &mut self.udp {
            udp.link().send_run(flow, run);
        }
    }

    fn is_stopped(&mut self, flow: &Flow, now: Time) -> bool {
        let neighbour = self.rings.as_mut().and_then(|rings| rings.find(flow));
        neighbour.is_some_and(|neighbour| neighbour.is_stopped(flow, now))
    }
}
