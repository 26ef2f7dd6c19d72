//! One turn of a requester: which packets leave, and which of them ask for an ACK.
//!
//! Repairs go first. A responder sends all that a READ asks for at once, so a long one is asked for
//! in pieces. Another rxe counts them as one request. To any other peer each is a request of its
//! own, so there are never more of them than the application has READs outstanding, and they are as
//! long as it takes to fill the window.

use std::ops::Range;

use super::context::{Env, Identity, Unsent};
use super::dialect::Dialect;
use super::handle::Wqe;
use super::outgoing::{Outgoing, packet_size};
use super::recovery::Recovery;
use super::requests::Requests;
use super::seat::Allowance;
use super::siblings;
use super::window::{Fetch, SendWindow};
use crate::counters::Counter;
use crate::link::Link;
use crate::path::{MAX_BURST, PACKET_OVERHEAD, PathId, QUANTUM};
use crate::wire::Marks;
use crate::work::Work;

/// With this many requests behind it, a message's completion can wait for the next ones'.
const DEEP_QUEUE: u32 = 8;
/// Behind a gap, no more is sent than the other end may well be able to keep.
const MAX_BACKLOG: u64 = 32 << 20;

/// What one turn leaves for the next.
#[derive(Default)]
pub(super) struct Pending {
    /// The packet after the last one that asked for an ACK.
    asked: u64,
    /// Whether a busy link cut a burst short, before the packet that would have asked.
    cut_short: bool,
    /// What the latest packets each took of the window.
    packet_cost: u32,
    /// Whether another rxe has reported a lost request.
    loses_requests: bool,
}

impl Pending {
    pub(super) fn note_report(&mut self) {
        self.loses_requests = true;
    }

    #[inline]
    pub(super) fn is_cut_short(&self) -> bool {
        self.cut_short
    }

    #[inline]
    pub(super) fn packet_cost(&self) -> u32 {
        self.packet_cost
    }
}

/// Packets of one request that are ready to leave.
struct Next {
    entry: u32,
    packets: Range<u64>,
}

/// How much of its allowance a turn has left, and what it has put in flight.
struct Budget {
    whole: u32,
    left: u32,
    lone: bool,
    charge: u32,
}

/// The parts of a requester that a turn works with.
pub(super) struct Burst<'a> {
    pub(super) requests: &'a mut Requests,
    pub(super) window: &'a mut SendWindow,
    pub(super) recovery: &'a mut Recovery,
    pub(super) pending: &'a mut Pending,
    pub(super) dialect: Dialect,
    pub(super) path: Option<PathId>,
    pub(super) qp: &'a Identity,
}

impl<'a> Burst<'a> {
    /// Whether any packet may leave, as far as the queue pair is concerned.
    #[inline]
    pub(super) fn is_ready(&mut self, env: &Env) -> bool {
        self.next(env).is_some()
    }

    /// Sends what is allowed, and returns whether more is ready, or which request was held up and why.
    #[inline]
    pub(super) fn send(
        mut self,
        allowance: Allowance,
        env: &mut Env,
        link: &mut impl Link,
    ) -> Result<bool, (u32, Unsent)> {
        let (whole, lone) = match allowance {
            Allowance::Burst(bytes) => (bytes, false),
            Allowance::Lone => (1, true),
        };
        let mut budget = Budget { whole, left: whole, lone, charge: 0 };
        while let Some(next) = self.next(env) {
            if budget.left == 0 {
                return Ok(true);
            }
            let Some(wqe) = self.requests.get(next.entry) else { break };
            let sent = match wqe.value.request.work.pushes() {
                true => self.push(&next, &mut budget, env, link),
                false => self.fetch(&next, &mut budget, env, link),
            };
            sent.map_err(|unsent| (next.entry, unsent))?;
        }
        Ok(false)
    }

    #[inline]
    fn next(&mut self, env: &Env) -> Option<Next> {
        let (sent, limit) = (self.window.sent(), self.recovery.limit());
        if self.window.backlog() > 0 {
            if let Some(repair) = self.next_repair().filter(|next| next.packets.start < limit) {
                return Some(repair);
            }
            if self.window.backlog() * u64::from(self.qp.attributes.mtu.bytes()) >= MAX_BACKLOG {
                return None;
            }
        }
        let entry = (sent < limit).then(|| self.requests.current(sent, self.qp, env))??;
        let wqe = self.requests.get(entry)?.value;
        (wqe.request.work.pushes() || self.has_resource(sent > wqe.first))
            .then_some(Next { entry, packets: sent..wqe.end })
    }

    /// Whether the responder can take one more request that it must answer, such as the next `piece`
    /// of a READ.
    #[inline]
    fn has_resource(&self, piece: bool) -> bool {
        // With a depth of 0 the request would wait for ever; the peer can refuse it instead.
        let depth = u32::from(self.qp.attributes.max_reads.max(1));
        let taken = self.window.fetches().resources();
        piece && self.dialect == Dialect::Extended
            || taken < depth && taken < self.requests.fetches_posted(taken + 1)
    }

    #[cold]
    #[inline(never)]
    fn next_repair(&self) -> Option<Next> {
        let packets = self.window.due().find_map(|hole| self.repair_from(hole))?;
        let entry = self.requests.entry_of(packets.start);
        let end = self.requests.get(entry).filter(|_| !self.requests.is_doomed(entry))?.value.end;
        Some(Next { entry, packets: packets.start..packets.end.min(end) })
    }

    /// What to send first for a `hole`. A READ is asked for again within the piece that it was.
    ///
    /// Kernel rxe ignores a repeat that starts before an earlier repeat of the same request. So a
    /// stranger is asked only from a piece's start or from the oldest packet, and then for all that
    /// the piece lacks.
    fn repair_from(&self, hole: Range<u64>) -> Option<Range<u64>> {
        let Some(Fetch { packets: piece, .. }) = self.window.fetches().around(hole.start) else {
            return Some(hole);
        };
        if self.dialect == Dialect::Extended && piece.start < self.window.executed() {
            Some(hole.start..hole.end.min(piece.end))
        } else if hole.start == piece.start.max(self.window.unacked()) {
            Some(hole.start..self.window.end_of_holes(piece.end)?)
        } else {
            Some(piece.end..hole.end)
                .filter(|rest| !rest.is_empty())
                .and_then(|rest| self.repair_from(rest))
        }
    }

    #[inline(always)]
    fn outgoing(&self, seq: u64, continues: bool) -> Outgoing<'a> {
        let mut marks = Marks::ELASTIC;
        marks.set(Marks::RESENT, seq < self.window.sent());
        marks.set(Marks::CONTINUES, continues);
        Outgoing { qp: self.qp, origin: self.window.psn(0), marks: self.dialect.marks(marks) }
    }

    /// Sends one packet of a SEND or WRITE, and as many like it as follow and fit.
    #[inline]
    fn push(
        &mut self,
        &Next { entry, ref packets }: &Next,
        budget: &mut Budget,
        env: &mut Env,
        link: &mut impl Link,
    ) -> Result<(), Unsent> {
        let Some(wqe) = self.requests.get(entry) else { return Ok(()) };
        let (seq, mtu, outgoing) =
            (packets.start, packet_size(self.qp), self.outgoing(packets.start, false));
        let (mut end, (_, mut bytes)) = (seq + 1, wqe.value.bytes(seq, seq + 1, mtu));
        let cost = bytes.max(2 * PACKET_OVERHEAD);
        budget.left = budget.left.saturating_sub(cost);
        let stops = budget.lone || self.recovery.is_wary() && wqe.value.claims_receive(seq);
        let pauses = budget.left == 0 || end == packets.end;
        let asks = stops
            || budget.charge == 0 && self.is_blind(env)
            || pauses && !self.streams_on(entry, wqe.value, seq, budget.charge + bytes, env);
        outgoing.emit(wqe, seq..end, asks, env, link)?;

        if !stops && end + 1 < packets.end {
            // Some of the budget is left for a packet that asks for an ACK.
            let room = u64::from(budget.left.saturating_sub(1) / mtu.bytes());
            let middles =
                outgoing.emit_middles(wqe, end..(end + room).min(packets.end - 1), env, link);
            end += u64::from(middles);
            bytes += middles * mtu.bytes();
            budget.left -= middles * mtu.bytes();
        }
        let fresh = seq == self.window.sent();
        self.pending.cut_short = !(asks || pauses);
        if !fresh {
            env.counters.add(Counter::Resends, end - seq);
        } else if wqe.value.end - wqe.value.first == 1
            && self.requests.get(entry + 1).is_some()
            && !(stops || self.recovery.is_wary())
        {
            let siblings = siblings::emit(self.requests, budget.left / cost, outgoing, env, link);
            end += u64::from(siblings);
            bytes += siblings * bytes;
            budget.left -= siblings * cost;
        }
        if asks {
            self.pending.asked = end;
        }
        self.left(seq..end, bytes, stops, budget, env);
        Ok(())
    }

    /// Whether the path has yet to be measured. The end of a burst is what a full buffer drops, so
    /// then its first packet asks for an ACK too.
    #[inline]
    fn is_blind(&self, env: &Env) -> bool {
        self.path.is_some_and(|path| env.paths[path].rtt.least().is_zero())
    }

    /// Whether so much follows at once after packet `seq` that it can do the asking for an ACK. Each
    /// ACK costs both ends a system call. Should nothing follow after all, a probe asks.
    #[inline]
    fn streams_on(&self, entry: u32, wqe: &Wqe, seq: u64, sending: u32, env: &Env) -> bool {
        let Some(path) = self.path.filter(|_| wqe.length >= QUANTUM) else { return false };
        let unasked = (seq + 1).saturating_sub(self.pending.asked);
        (seq + 1 < wqe.end || self.requests.get(entry + DEEP_QUEUE).is_some())
            && seq == self.window.sent()
            && self.window.backlog() == 0
            && !self.recovery.is_wary()
            && env.paths[path]
                .can_wait_for_ack(unasked * u64::from(self.qp.attributes.mtu.bytes()), sending)
    }

    /// Sends one request that has responses of its own.
    #[inline(never)]
    fn fetch(
        &mut self,
        &Next { entry, ref packets }: &Next,
        budget: &mut Budget,
        env: &mut Env,
        link: &mut impl Link,
    ) -> Result<(), Unsent> {
        let Some(wqe) = self.requests.get(entry) else { return Ok(()) };
        let (seq, fresh) = (packets.start, packets.start == self.window.sent());
        let fetch = match fresh {
            true => Fetch {
                packets: seq..self.piece_end(packets, budget, env),
                continues: seq > wqe.value.first && self.dialect == Dialect::Extended,
            },
            false => self.repeat(packets.clone()),
        };
        let packets = fetch.packets.clone();
        let outgoing = self.outgoing(seq, fetch.continues);
        outgoing.emit(wqe, packets.clone(), true, env, link)?;
        // A lost READ request holds up all behind it for a round trip, and then their responses leave
        // at once. A copy costs next to nothing, and another rxe knows to ignore it.
        if fresh
            && self.pending.loses_requests
            && matches!(wqe.value.request.work, Work::Read { .. })
            && self.path.is_some_and(|path| env.paths[path].is_far())
        {
            _ = outgoing.emit(wqe, packets.clone(), true, env, link);
        }
        let (_, bytes) = wqe.value.bytes(seq, packets.end, self.qp.attributes.mtu);
        budget.left = budget.left.saturating_sub(bytes.max(2 * PACKET_OVERHEAD));
        match fresh {
            true => self.window.expect(fetch),
            false => env.counters.count(Counter::Resends),
        }
        (self.pending.asked, self.pending.cut_short) = (packets.end, false);
        self.left(packets, bytes, budget.lone, budget, env);
        Ok(())
    }

    /// Where the next piece of the `rest` of a READ ends.
    #[inline]
    fn piece_end(&self, rest: &Range<u64>, budget: &Budget, env: &Env) -> u64 {
        let end = |bytes| rest.start + u64::from(self.qp.attributes.mtu.packets(bytes));
        let counted =
            self.dialect != Dialect::Extended && !budget.lone && end(budget.whole) < rest.end;
        let share = self.path.filter(|_| counted).map_or(0, |path| {
            let pieces = self.requests.fetches_posted(self.qp.attributes.max_reads.max(1).into());
            env.paths[path].room().saturating_sub(budget.charge) / pieces.max(1)
        });
        end(share.max(budget.whole)).min(rest.end)
    }

    fn repeat(&self, packets: Range<u64>) -> Fetch {
        let continues =
            self.window.fetches().around(packets.start).is_some_and(|old| old.continues);
        Fetch { packets, continues }
    }

    /// Notes that `packets` have left, with `bytes` of payload in or behind them.
    #[inline(always)]
    fn left(
        &mut self,
        packets: Range<u64>,
        bytes: u32,
        stops: bool,
        budget: &mut Budget,
        env: &Env,
    ) {
        let count = (packets.end - packets.start) as u32;
        // Nobody's window is spent on one packet to a peer that may be gone.
        let charge = if budget.lone && count == 1 { 0 } else { bytes + count * PACKET_OVERHEAD };
        budget.charge += charge;
        self.pending.packet_cost = bytes / count + PACKET_OVERHEAD;
        if stops {
            self.recovery.wait_for(packets.end);
        }
        match packets.start == self.window.sent() {
            true => self.window.launch(packets.end, charge, env.now),
            false => self.window.repair(packets, charge, env.now),
        }
    }

    /// Sends the oldest packet again, and the newest, which makes the responder show a loss at the
    /// end of a burst. Neither counts against the window.
    pub(super) fn probe(mut self, env: &mut Env, link: &mut impl Link) -> Result<(), Unsent> {
        let (unacked, sent) = (self.window.unacked(), self.window.sent());
        if !self.window.is_awaiting() {
            return Ok(());
        }
        let piece = |seq| self.window.fetches().around(seq).map(|fetch| fetch.packets.clone());
        let oldest = unacked..piece(unacked).map_or(unacked + 1, |piece| {
            let lacking =
                self.window.end_of_hole(unacked).filter(|_| unacked < self.window.executed());
            lacking.map_or(piece.end, |end| end.min(piece.end))
        });
        let newest = piece(sent - 1).unwrap_or(sent - 1..sent);
        let brief = newest.end - newest.start <= self.qp.attributes.mtu.packets(MAX_BURST).into();
        let helps = newest.start >= oldest.end.max(self.window.executed()) && brief;

        self.window.doubt();
        self.ask_again(oldest, env, link)?;
        if helps && newest.start < self.recovery.limit() {
            self.ask_again(newest, env, link)?;
        }
        Ok(())
    }

    fn ask_again(
        &mut self,
        packets: Range<u64>,
        env: &mut Env,
        link: &mut impl Link,
    ) -> Result<(), Unsent> {
        let entry = self.requests.entry_of(packets.start);
        if let Some(wqe) = self.requests.get(entry).filter(|_| !self.requests.is_doomed(entry)) {
            let continues = self.repeat(packets.clone()).continues;
            self.outgoing(packets.start, continues).emit(wqe, packets.clone(), true, env, link)?;
            env.counters.count(Counter::Resends);
            self.window.repair(packets, 0, env.now);
        }
        Ok(())
    }
}
