//! The requester: starts send requests in order, and decides when their packets may leave.
//!
//! Packets are numbered here by a 64-bit sequence that never wraps, and get their PSNs on the way
//! out. `unacked <= cursor <= sent <= assigned` always holds.

use std::sync::Arc;

use super::context::{BUSY_WAIT, Env, Identity, Unsent};
use super::handle::Wqe;
use super::outgoing::packet_size;
use super::recovery::Recovery;
use super::slicing::Accepted;
use super::{QpKind, State};
use crate::congestion::{PACKET_OVERHEAD, PeerId, QUANTUM};
use crate::counters::Counter;
use crate::failure::Failure;
use crate::link::{Link, SendError};
use crate::memory::Access;
use crate::queue::{CompletionQueue, Entry, Reader};
use crate::reorder::Reorder;
use crate::work::{SendFlags, Target, Work};
use crate::{Psn, Time};

/// With this many requests behind it, a message's completion can wait for the next ones'.
const DEEP_QUEUE: u32 = 8;

/// The sending side of a queue pair. The completer and recovery work on the same state.
pub(super) struct Requester {
    pub(super) queue: Reader<Wqe>,
    pub(super) cq: Option<Arc<CompletionQueue>>,
    /// Set while a reliable queue pair is ready to send.
    pub(super) peer: Option<PeerId>,
    /// Responses that came after a gap.
    pub(super) early: Reorder,
    pub(super) at: Progress,
    pub(super) recovery: Recovery,
}

/// How far the requester has come.
#[derive(Default)]
pub(super) struct Progress {
    /// The PSN of packet 0.
    pub(super) origin: Psn,
    /// The oldest packet that is not done with.
    pub(super) unacked: u64,
    /// The responder has executed every packet before this, though some answers may be missing.
    pub(super) executed: u64,
    /// The next packet to send, and how far behind the queue's head its request is.
    pub(super) cursor: u64,
    pub(super) cursor_entry: u32,
    /// The first packet that has never been sent.
    pub(super) sent: u64,
    /// The packet after the last one that asked for an ACK.
    pub(super) asked: u64,
    /// The first packet that belongs to no request yet, and how many requests have theirs.
    pub(super) assigned: u64,
    pub(super) started: u32,
    /// Outstanding request packets of READs and atomics.
    pub(super) reads: u32,
    /// This queue pair's part of what is in flight to the peer.
    pub(super) charged: u32,
    /// The packets before this no longer count in it, and when that last changed.
    pub(super) refunded: u64,
    pub(super) advanced_at: Time,
    pub(super) in_line: bool,
    pub(super) accepted: Accepted,
    /// A request that fails once those before it have finished.
    pub(super) doomed: Option<(u32, Failure)>,
}

impl Progress {
    #[inline]
    pub(super) fn psn(&self, seq: u64) -> Psn {
        self.origin + seq as u32
    }

    pub(super) fn doom(&mut self, entry: u32, failure: Failure) {
        if self.doomed.is_none_or(|(earlier, _)| entry < earlier) {
            self.doomed = Some((entry, failure));
        }
    }
}

impl Requester {
    /// Sends what may be sent now. Returns whether more is ready that no window holds back.
    #[inline]
    pub(super) fn transmit(&mut self, qp: &Identity, env: &mut Env, link: &mut impl Link) -> bool {
        self.resend(qp, env, link);
        let Some(peer) = self.peer else {
            let more = self.prepare(qp, env) && self.burst(QUANTUM, qp, env, link);
            // Nothing will answer: an unreliable packet is done with once it has left.
            self.at.executed = self.at.sent;
            return more;
        };

        let index = qp.qpn.index();
        let mut ready = self.prepare(qp, env);
        if ready && !std::mem::replace(&mut self.at.in_line, true) {
            env.peers.get(peer).join(index);
        }
        // A lone packet after a timeout or a refusal need not queue behind everyone's data.
        let our_turn =
            ready && (env.peers.get(peer).turn() == Some(index) || self.recovery.careful);
        if our_turn {
            ready = self.burst(env.peers.get(peer).quantum(), qp, env, link);
        } else if ready && self.recovery.cut_short {
            ready = self.burst(1, qp, env, link);
        }
        if self.at.in_line && (our_turn || !ready) {
            env.peers.get(peer).leave(index);
            self.at.in_line = ready;
            if ready {
                env.peers.get(peer).join(index);
            }
        }
        false
    }

    /// Sends about `budget` bytes from the cursor, and returns whether more is ready.
    #[inline]
    fn burst(
        &mut self,
        mut budget: u32,
        qp: &Identity,
        env: &mut Env,
        link: &mut impl Link,
    ) -> bool {
        let mtu = packet_size(qp);
        let (began, mut charge) = (self.at.cursor, 0);
        let was_cut_short = std::mem::take(&mut self.recovery.cut_short);
        let mut ready = true;
        while ready && budget > 0 {
            let (entry, seq) = (self.at.cursor_entry, self.at.cursor);
            let Some(wqe) = self.queue.get(entry) else { break };
            let mut end = wqe.value.piece_end(seq, mtu);
            let (_, mut bytes) = wqe.value.bytes(seq, end, mtu);
            let cost = bytes.max(2 * PACKET_OVERHEAD);
            budget = budget.saturating_sub(cost);
            let stop = self.recovery.stops_after(|| wqe.value.claims_receive(seq));
            let pauses = budget == 0 || end == wqe.value.end;
            let asks = stop || pauses && !self.streams_on(wqe.value, end, charge + bytes, qp, env);

            if let Err(unsent) = self.emit(wqe, seq..end, asks, qp, env, link) {
                let unasked = seq > wqe.value.first && wqe.value.request.work.pushes();
                self.recovery.cut_short = if seq == began { was_cut_short } else { unasked };
                self.hold_up(entry, unsent, qp, env);
                ready = false;
                break;
            }
            if asks {
                self.at.asked = end;
            }
            let pushes = wqe.value.request.work.pushes();
            if pushes && !stop && end + 1 < wqe.value.end {
                // Some of the budget is left for a packet that asks for an ACK.
                let room = u64::from(budget.saturating_sub(1) / mtu.bytes());
                let middles =
                    self.emit_middles(wqe, end..(end + room).min(wqe.value.end - 1), qp, env, link);
                end += u64::from(middles);
                bytes += middles * mtu.bytes();
                budget -= middles * mtu.bytes();
            }
            if seq < self.at.sent {
                env.counters
                    .add(Counter::Resends, if pushes { end.min(self.at.sent) - seq } else { 1 });
            } else {
                self.at.reads += u32::from(wqe.value.request.work.fetches());
            }
            charge += bytes + (end - seq) as u32 * PACKET_OVERHEAD;
            self.at.cursor = end;
            self.at.sent = self.at.sent.max(end);
            if stop {
                self.recovery.wait_for(seq);
            } else if pushes && wqe.value.end - wqe.value.first == 1 {
                let siblings = self.emit_siblings(budget / cost, qp, env, link);
                charge += siblings * (bytes + PACKET_OVERHEAD);
                budget -= siblings * cost;
            }
            ready = self.prepare(qp, env);
        }
        if self.at.cursor > began {
            self.launched(began, charge, qp, env);
        }
        ready
    }

    /// Whether so much follows at once after packet `end` that it can do the asking for an ACK. Each
    /// ACK costs both ends a system call. Should nothing follow after all, a probe asks.
    #[inline]
    fn streams_on(&self, wqe: &Wqe, end: u64, sending: u32, qp: &Identity, env: &mut Env) -> bool {
        let Some(peer) = self.peer.filter(|_| wqe.length >= QUANTUM && wqe.request.work.pushes())
        else {
            return false;
        };
        let unasked = end.saturating_sub(self.at.asked) * u64::from(qp.attributes.mtu.bytes());
        (end < wqe.end || self.queue.get(self.at.cursor_entry + DEEP_QUEUE).is_some())
            && end > self.at.sent
            && self.recovery.may_probe()
            && env.peers.get(peer).can_wait_for_ack(unasked, sending)
    }

    pub(super) fn hold_up(&mut self, entry: u32, unsent: Unsent, qp: &Identity, env: &Env) {
        match unsent {
            Unsent::Link(SendError::Busy | SendError::Refused { .. }) => {
                self.recovery.pause_until(env.now + BUSY_WAIT);
            }
            Unsent::Link(SendError::TooLong { .. }) => {
                let peer = match self.queue.get(entry).map(|wqe| wqe.value.request.target) {
                    Some(Target::Datagram { route, .. }) => route.destination,
                    _ => qp.attributes.route.destination,
                };
                self.at.doom(entry, Failure::PathMtu(peer));
            }
            Unsent::Memory(denied) => self.at.doom(entry, Failure::LocalBuffer(denied)),
        }
    }

    /// Moves the cursor to a request with packets left, and says whether one may be sent now.
    #[inline]
    fn prepare(&mut self, qp: &Identity, env: &Env) -> bool {
        if self.recovery.holds_back() {
            return false;
        }
        loop {
            let entry = self.at.cursor_entry;
            if self.at.doomed.is_some_and(|(doomed, _)| entry >= doomed)
                || (entry == self.at.started && !self.start(qp, env))
            {
                return false;
            }
            let Some(Entry { value: wqe, .. }) = self.queue.get(entry) else { return false };
            if self.at.cursor < wqe.end {
                let needs_credit = wqe.request.work.fetches() && self.at.cursor >= self.at.sent;
                // With a depth of 0 the request would wait for ever; the peer can refuse it instead.
                return !needs_credit || self.at.reads < qp.attributes.max_reads.max(1).into();
            }
            self.at.cursor_entry += 1;
        }
    }

    /// Checks the next request and gives it its sequence numbers, if there is one that may start.
    #[inline]
    fn start(&mut self, qp: &Identity, env: &Env) -> bool {
        let entry = self.at.started;
        let Some(wqe) = self.queue.get(entry) else { return false };
        let fenced = wqe.value.request.flags.contains(SendFlags::FENCE) && self.at.reads > 0;
        if fenced || qp.attributes.state != State::ReadyToSend {
            return false;
        }
        let (length, port_mtu) = (wqe.value.length, env.port_mtu.bytes());
        let buffers = |needed| {
            env.keys.check(qp.accessor.pd, wqe.sges(), needed).map_err(Failure::LocalBuffer)
        };
        let packets = packet_size(qp).packets(length);
        let packets = match &wqe.value.request.work {
            Work::Send(_) if qp.kind == QpKind::Ud && length > port_mtu => {
                Err(Failure::DatagramTooLong { length, mtu: port_mtu })
            }
            // One packet's buffers are checked as it is filled, before anything leaves.
            Work::Send(_) | Work::Write { .. } if packets == 1 => Ok(1),
            Work::Send(_) | Work::Write { .. } => buffers(Access::empty()).map(|()| packets),
            Work::Read { .. } | Work::CompareSwap { .. } | Work::FetchAdd { .. } => {
                buffers(Access::LOCAL_WRITE).map(|()| packets)
            }
            Work::AtomicWrite { .. } | Work::Flush { .. } => Ok(1),
            Work::Bind(bind) => {
                env.keys.bind(qp.accessor, bind).map(|()| 0).map_err(Failure::Window)
            }
            Work::Invalidate(rkey) => {
                env.keys.invalidate(qp.accessor, *rkey, false).map(|()| 0).map_err(Failure::Window)
            }
        };
        // A WRITE with no earlier request under way is not part of a stream.
        let sliced = matches!(wqe.value.request.work, Work::Write { remote, immediate: None }
            if entry > 0 && self.at.accepted.covers(remote, length));
        match (packets, self.queue.get_mut(entry)) {
            (Ok(packets), Some(wqe)) => {
                wqe.sliced = sliced;
                (wqe.first, wqe.end) = (self.at.assigned, self.at.assigned + u64::from(packets));
                (self.at.assigned, self.at.started) = (wqe.end, entry + 1);
            }
            (Err(failure), _) => self.at.doom(entry, failure),
            (_, None) => {}
        }
        self.at.started > entry
    }
}
