//! The send window: what has become of each packet that a requester has sent.
//!
//! Packets are numbered here by a 64-bit sequence that never wraps, and get their PSNs on the way
//! out. A READ request takes a number for each of its responses.
//!
//! ```text
//!   done with | executed, but some   | arrived or lost | on their way | not sent
//!             | responses are missing |                 |              |
//!          unacked                executed            reach           sent
//! ```
//!
//! Whatever is missing or lost is in a hole until it is known to have arrived. The network is taken
//! to keep order: when a packet arrives, all that left before it have arrived or are lost.

mod fetches;
mod flights;
mod holes;

use std::ops::Range;
use std::time::Duration;

pub(super) use fetches::{Fetch, Fetches};
use flights::Flights;
use holes::{Departure, Holes};

use crate::wire::{Report, Stretch};
use crate::{Psn, Time};

/// What the responses have told since the last [`SendWindow::news`].
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct News {
    /// Whether the oldest packet is done with.
    pub(super) advanced: bool,
    /// Whether any is newly known to have arrived.
    pub(super) progressed: bool,
    /// When the newest of those left.
    pub(super) sent: Time,
    /// When the newest repair left that has been answered, however soon.
    pub(super) repaired: Time,
    /// When the furthest of them first left, and whether it may have been sent again since.
    pub(super) timed: Option<Time>,
    pub(super) doubtful: bool,
    /// How many are newly known to be lost.
    pub(super) lost: u64,
}

#[derive(Default)]
pub(super) struct SendWindow {
    /// The PSN of packet 0.
    origin: Psn,
    unacked: u64,
    executed: u64,
    reach: u64,
    sent: u64,
    flights: Flights,
    holes: Holes,
    fetches: Fetches,
    /// The packets before this may have been sent twice, without being known as lost.
    doubtful: u64,
    /// The newest repair whose packets have arrived.
    repaired: Option<Departure>,
    news: News,
}

impl SendWindow {
    pub(super) fn starting_at(origin: Psn) -> Self {
        Self { origin, ..Self::default() }
    }

    #[inline]
    pub(super) fn psn(&self, seq: u64) -> Psn {
        self.origin + seq as u32
    }

    /// The packet that `psn` stands for, if it has been sent and is not done with.
    #[inline]
    pub(super) fn outstanding(&self, psn: Psn) -> Option<u64> {
        let seq = self.unacked + u64::from(psn.since(self.psn(self.unacked)));
        (seq < self.sent).then_some(seq)
    }

    /// The oldest packet that is not done with.
    #[inline]
    pub(super) fn unacked(&self) -> u64 {
        self.unacked
    }

    /// The first packet that the responder is not known to have executed.
    #[inline]
    pub(super) fn executed(&self) -> u64 {
        self.executed
    }

    /// The first packet that has never been sent.
    #[inline]
    pub(super) fn sent(&self) -> u64 {
        self.sent
    }

    #[inline]
    pub(super) fn fetches(&self) -> &Fetches {
        &self.fetches
    }

    /// What its packets take of their path's window.
    #[inline]
    pub(super) fn charge(&self) -> u32 {
        self.flights.charge() + self.holes.charge()
    }

    /// Whether the oldest packet waits for the peer, and not for its turn to be sent.
    #[inline]
    pub(super) fn is_awaiting(&self) -> bool {
        self.unacked < self.sent && !self.holes.is_due(self.unacked)
    }

    /// How many packets either end may be keeping for a gap to close.
    #[inline]
    pub(super) fn backlog(&self) -> u64 {
        if self.holes.is_empty() { 0 } else { self.sent - self.unacked }
    }

    /// The packets that must be sent again.
    #[inline]
    pub(super) fn due(&self) -> impl Iterator<Item = Range<u64>> {
        self.holes.due()
    }

    pub(super) fn is_due(&self, seq: u64) -> bool {
        self.holes.is_due(seq)
    }

    /// About when packet `seq`, the first that has not arrived, last left.
    pub(super) fn sent_at(&self, seq: u64) -> Time {
        self.repaired_at(seq).or(self.flights.oldest()).unwrap_or_default()
    }

    /// When packet `seq` last left, if it had been given up.
    pub(super) fn repaired_at(&self, seq: u64) -> Option<Time> {
        self.holes.repaired_at(seq)
    }

    /// When packet `seq` first left, if no later one is known to have arrived.
    pub(super) fn first_sent_at(&self, seq: u64) -> Option<Time> {
        self.flights.oldest().filter(|_| seq == self.reach)
    }

    /// Whether packet `seq` is the oldest on its way, and is sure to have left only once.
    pub(super) fn is_sole_copy(&self, seq: u64) -> bool {
        self.first_sent_at(seq).is_some() && seq >= self.doubtful && self.holes.is_empty()
    }

    /// Where the packets end that are missing together with `seq`.
    pub(super) fn end_of_hole(&self, seq: u64) -> Option<u64> {
        self.holes.end_of(seq)
    }

    /// Where the last missing packet before `limit` ends.
    pub(super) fn end_of_holes(&self, limit: u64) -> Option<u64> {
        self.holes.end_before(limit)
    }

    /// Notes that the packets up to `end` have left for the first time.
    #[inline]
    pub(super) fn launch(&mut self, end: u64, charge: u32, now: Time) {
        self.flights.add(end, charge, now);
        self.sent = end;
    }

    /// Notes that the packets which are about to be launched have responses of their own.
    #[inline]
    pub(super) fn expect(&mut self, fetch: Fetch) {
        self.fetches.add(fetch);
    }

    /// Notes that `packets` have left again.
    pub(super) fn repair(&mut self, packets: Range<u64>, charge: u32, now: Time) {
        let cost = charge / (packets.end - packets.start) as u32;
        self.holes.repair(packets, cost, now);
    }

    /// Notes that a copy has left of packets that may not be lost, so their answers cannot be timed.
    pub(super) fn doubt(&mut self) {
        self.doubtful = self.sent;
    }

    /// Notes that the responder has executed every packet before `seq`. It has then sent their
    /// responses too, so the result is whether any of those are now known to be lost.
    #[inline]
    pub(super) fn execute(&mut self, seq: u64) -> bool {
        if seq <= self.executed {
            return false;
        }
        let passed = std::mem::replace(&mut self.executed, seq)..seq;
        self.arrive(passed.clone());
        let unanswered = self.fetches.first().is_some_and(|first| first < seq) && self.miss(passed);
        self.advance();
        unanswered
    }

    /// Notes that the responses in `packets` have come, after all before them were [executed](Self::execute).
    #[inline]
    pub(super) fn answer(&mut self, packets: Range<u64>) {
        self.executed = self.executed.max(packets.end);
        self.arrive(packets);
    }

    /// Notes that the oldest `count` packets, which were answered, have had their responses placed.
    #[inline]
    pub(super) fn place(&mut self, count: u32) {
        self.unacked += u64::from(count);
        self.news.advanced |= count > 0;
        self.fetches.finish(self.unacked);
        self.advance();
    }

    /// Takes in what has arrived beyond packet `base`, which has not.
    pub(super) fn report(&mut self, base: u64, report: Report<'_>) {
        // A responder may hold a stray from another connection, under a number that was never sent.
        let reach = Some(base + u64::from(report.reach)).filter(|&reach| reach <= self.sent);
        let mut missing = base..base;
        for stretch in report.stretches() {
            match stretch {
                Stretch::Missing(run) => missing = base + run.start..base + run.end,
                Stretch::Kept(run) if base + run.end <= self.sent => {
                    self.lose(std::mem::take(&mut missing));
                    self.arrive(base + run.start..base + run.end);
                }
                Stretch::Kept(_) => return,
            }
        }
        if let Some(reach) = reach.filter(|&reach| missing.end <= reach) {
            self.lose(missing);
            self.reach = self.reach.max(reach);
        }
    }

    /// Gives up on every packet from `seq` on, so that they are all sent again.
    pub(super) fn go_back(&mut self, seq: u64) {
        self.executed = self.executed.min(seq);
        self.holes.close(seq..self.sent);
        self.holes.open(seq..self.sent, |_| ());
        self.flights.write_off();
        self.doubt();
    }

    /// Stops counting its packets against their path's window.
    pub(super) fn write_off(&mut self) {
        self.flights.write_off();
        self.holes.write_off();
    }

    /// Stops counting a tail that a repair from `sent` has overtaken. No report shows its loss, and
    /// no timer runs while the oldest packet is due, so it could keep the window shut to that packet.
    #[inline]
    pub(super) fn write_off_overtaken(&mut self, sent: Time) {
        if self.is_due(self.unacked) && self.flights.newest().is_some_and(|newest| newest < sent) {
            self.flights.write_off();
        }
    }

    /// Draws the conclusions from the latest responses. No answer comes quicker than `least`.
    #[inline]
    pub(super) fn news(&mut self, least: Duration, now: Time) -> News {
        let landed = self.flights.land(self.reach);
        let mut newest = landed.map(|sent| (sent, self.reach));
        if let Some(repaired) = self.repaired.take() {
            self.news.repaired = repaired.0;
            // Sooner than that, it was the first copy that arrived, late.
            newest = newest.max(Some(repaired).filter(|&(sent, _)| now - sent >= least));
        }
        if let Some(newest) = newest.filter(|_| !self.holes.is_empty()) {
            let Self { holes, fetches, executed, news, .. } = self;
            holes.overtake(newest, |lost| news.lost += packets_in(lost, fetches, *executed));
        }
        News {
            progressed: self.news.progressed || self.news.advanced || landed.is_some(),
            sent: newest.map_or(Time::default(), |(sent, _)| sent),
            timed: landed,
            doubtful: self.reach <= self.doubtful,
            ..std::mem::take(&mut self.news)
        }
    }

    #[inline]
    fn arrive(&mut self, packets: Range<u64>) {
        self.reach = self.reach.max(packets.end);
        if !self.holes.is_empty() {
            let (any, repair) = self.holes.close(packets);
            self.news.progressed |= any;
            self.repaired = self.repaired.max(repair);
        }
    }

    fn lose(&mut self, packets: Range<u64>) {
        let Self { holes, fetches, executed, news, .. } = self;
        holes.open(packets, |lost| news.lost += packets_in(lost, fetches, *executed));
    }

    /// Opens holes for the responses among `packets`, and says whether there were any.
    #[cold]
    fn miss(&mut self, packets: Range<u64>) -> bool {
        let before = self.news.lost;
        for fetch in self.fetches.within(packets.clone()) {
            let lost = overlap(&fetch.packets, &packets);
            self.holes.open(lost, |lost| self.news.lost += lost.end - lost.start);
        }
        self.news.lost > before
    }

    /// An acknowledgement finishes SENDs and WRITEs, but does not get past a READ or an atomic.
    #[inline]
    fn advance(&mut self) {
        let unacked = self.fetches.first().map_or(self.executed, |first| first.min(self.executed));
        self.news.advanced |= unacked > self.unacked;
        self.unacked = self.unacked.max(unacked);
    }
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// A READ whose request was lost is one loss, however many responses it would have had.
fn packets_in(lost: Range<u64>, fetches: &Fetches, executed: u64) -> u64 {
    let requests = fetches.within(lost.clone()).filter(|fetch| fetch.packets.start >= executed);
    let unsent = requests.map(|fetch| overlap(&fetch.packets, &lost).count() as u64 - 1);
    lost.end - lost.start - unsent.sum::<u64>()
}
