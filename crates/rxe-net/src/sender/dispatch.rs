//! Hands batches to the kernel, and deals with those that it should not have yet, or will not take.
//!
//! Batches leave straight from the arena while nothing stands in their way. Any other is copied to
//! its lane's backlog, and every decision about waiting, splitting and dropping is made there.

use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{io, mem};

use super::batch::{Span, gather};
use super::clearance::{cleared, needs_neighbour, needs_splitting};
use super::exit::{Exit, is_lack_of_room};
use super::lane::Lane;
use super::neighbour::Advice;
use super::roads::Roads;
use super::survey::Standing;
use crate::capture::{Direction, Tap};

/// A backlog that finds its socket full for this long is lost. Neighbour discovery gives up sooner.
const SOCKET_PATIENCE: Duration = Duration::from_secs(5);
/// A transmit queue that takes nothing for this long is not full, but refuses.
const QUEUE_PATIENCE: Duration = Duration::from_millis(200);
const MIN_WAIT: Duration = Duration::from_micros(100);
const MAX_WAIT: Duration = Duration::from_millis(2);
/// The most that waits for one neighbour.
const MAX_HELD: usize = 256 << 10;
/// The most that waits in all. What waits for neighbours may take half.
const MAX_BACKLOG: usize = 16 << 20;

pub(super) struct Dispatcher {
    pub roads: Roads,
    /// Packets that were taken, and will never be sent.
    pub errors: u64,
    pub tap: Option<Tap>,
    /// The lanes with a backlog, in the order in which they got it.
    waiting: VecDeque<usize>,
    backlog_size: usize,
    /// When [`Dispatcher::retry`] next has work.
    pub due: Option<Instant>,
}

/// What is next for a backlog.
enum Step {
    /// Something has changed, and it may be looked at again at once.
    Again,
    /// The kernel did not take its first batch.
    Recover(io::Error),
    Wait(Instant),
}

impl Dispatcher {
    pub fn new(roads: Roads, tap: Option<Tap>) -> Self {
        Self { roads, errors: 0, tap, waiting: VecDeque::new(), backlog_size: 0, due: None }
    }

    /// Sends or keeps all of `batches`, which lie in `arena`. Those of one socket share calls.
    #[inline]
    pub fn transmit(&mut self, batches: &mut [Span], arena: &[u8]) {
        let lanes = &self.roads.lanes;
        gather(batches, |batch| lanes[batch.lane].exit);
        let mut rest = &*batches;
        while let Some(&first) = rest.first() {
            let exit = self.roads.lanes[first.lane].exit;
            let mut count = cleared(&self.roads, exit, rest);
            if count == 0 && self.roads.lanes[first.lane].backlog.is_empty() {
                self.roads.exits[exit].measure(Instant::now());
                count = cleared(&self.roads, exit, rest);
            }
            let done = match (count > 0).then(|| self.send(&rest[..count], arena)).transpose() {
                Ok(Some(sent)) => sent,
                unsent => {
                    self.keep(first, arena, unsent.err());
                    1
                }
            };
            rest = &rest[done..];
        }
    }

    /// Sends the first few `batches`, which are all of one socket, and tells how many.
    #[inline]
    fn send(&mut self, batches: &[Span], buffer: &[u8]) -> io::Result<usize> {
        let Roads { lanes, exits, .. } = &mut self.roads;
        let exit = &mut exits[lanes[batches[0].lane].exit];
        let messages = batches.iter().map(|batch| batch.message(buffer, &lanes[batch.lane].target));
        let sent = exit.send(messages)?;
        for batch in &batches[..sent] {
            let lane = &mut lanes[batch.lane];
            lane.unlucky_since = None;
            exit.charge(batch);
            if let Some(tap) = &mut self.tap {
                let route = lane.target.fields.as_ref().map_or(&lane.flow.route, |f| &f.route);
                tap.record(Direction::Sent, &lane.sealer.envelope, route, batch.each(buffer));
            }
        }
        Ok(sent)
    }

    /// Sends the first batch of a backlog, and unless that must go `alone`, those that may follow.
    fn send_backlog(&mut self, place: usize, alone: bool) -> io::Result<()> {
        let mut backlog = mem::take(&mut self.roads.lanes[place].backlog);
        let (batches, buffer) = backlog.contents();
        let exit = self.roads.lanes[place].exit;
        let count = if alone { 1 } else { cleared(&self.roads, exit, batches).max(1) };
        let sent = self.send(&batches[..count], buffer).map(|sent| _ = backlog.pop(sent));
        self.roads.lanes[place].backlog = backlog;
        sent
    }

    /// Looks at the backlogs whose time has come.
    #[cold]
    pub fn retry(&mut self, now: Instant) {
        for Exit { gauge, socket, .. } in &mut self.roads.exits {
            if gauge.due().is_some_and(|due| due <= now) {
                gauge.resume(socket.measure(), now);
            }
        }
        self.due = None;
        for _ in 0..self.waiting.len() {
            let Some(place) = self.waiting.pop_front() else { break };
            match self.roads.lanes[place].due.take_if(|due| *due <= now) {
                Some(_) => self.work_off(place, now),
                None => self.enlist(place),
            }
        }
        let pauses = self.roads.exits.iter().filter_map(|exit| exit.gauge.due());
        self.due = pauses.chain(self.due).min();
    }

    /// Adds a batch to its lane's backlog. `error` is what the kernel has just said to it.
    ///
    /// The rest is left to [`retry`](Self::retry), because a burst may be under way, deep in the
    /// caller's stack.
    #[cold]
    fn keep(&mut self, batch: Span, arena: &[u8], error: Option<io::Error>) {
        let (lane, now) = (&mut self.roads.lanes[batch.lane], Instant::now());
        let no_room = match lane.vigil.is_searching() {
            true if lane.vigil.is_overdue(now) && lane.backlog.size() >= MAX_HELD => true,
            true => self.backlog_size >= MAX_BACKLOG / 2,
            false => self.backlog_size >= MAX_BACKLOG && !lane.backlog.is_empty(),
        };
        if no_room {
            self.errors += u64::from(batch.packets);
            return;
        }
        lane.backlog.push(batch, arena);
        self.backlog_size += batch.range().len();
        if lane.due.is_none() {
            (lane.due, lane.held_up, lane.error) = (Some(now), error.is_some(), error);
            self.enlist(batch.lane);
        } else if lane.held_up || lane.backlog.size() > MAX_HELD {
            lane.busy = is_busy(lane, now);
        }
    }

    /// Sends as much of a lane's backlog as may leave, and enlists it for the rest.
    fn work_off(&mut self, place: usize, now: Instant) {
        let lane = &mut self.roads.lanes[place];
        let mut step = lane.error.take().map_or(Step::Again, Step::Recover);
        let size = lane.backlog.size();
        while let Some(first) = self.roads.lanes[place].backlog.first() {
            step = match step {
                Step::Again => self.step(first, now),
                Step::Recover(error) => self.recover(first, &error, now),
                Step::Wait(due) => {
                    let lane = &mut self.roads.lanes[place];
                    (lane.due, lane.held_up, lane.busy) = (Some(due), true, is_busy(lane, now));
                    return self.enlist(place);
                }
            };
        }
        let lane = &mut self.roads.lanes[place];
        lane.vigil.stand_down(now);
        lane.busy = false;
        self.backlog_size -= size;
    }

    fn enlist(&mut self, place: usize) {
        self.waiting.push_back(place);
        self.due = self.due.into_iter().chain(self.roads.lanes[place].due).min();
    }

    #[inline(never)]
    fn step(&mut self, first: Span, now: Instant) -> Step {
        let Roads { lanes, exits, surveyor, .. } = &mut self.roads;
        let lane = &mut lanes[first.lane];
        let exit = &mut exits[lane.exit];
        if let Some(due) = exit.gauge.due().filter(|_| exit.gauge.holds(first.unreliable)) {
            return Step::Wait(due);
        }
        if let Standing::Barred { .. } = lane.way.standing {
            let renewed = surveyor.way(&lane.flow.route).map(|way| way.standing);
            lane.way.standing = renewed.unwrap_or(lane.way.standing);
        }
        if let Standing::Barred { os_error } = lane.way.standing {
            return self.refuse(first.lane, usize::MAX, os_error);
        }
        let level = exit.measure(now);
        if lane.vigil.is_searching() || needs_neighbour(lane, exit, &first, level) {
            return self.seek_neighbour(first, level, now);
        }
        if first.unreliable && exit.gauge.room() == 0 {
            exit.gauge.pause(level, false, now);
            return Step::Again;
        }
        if first.unreliable && first.packets > 1 {
            surveyor.list_cutters(now);
            if needs_splitting(&self.roads, &first) {
                self.roads.lanes[first.lane].split_first();
            }
        }
        self.send_backlog(first.lane, false).map_or_else(Step::Recover, |()| Step::Again)
    }

    #[inline(never)]
    fn seek_neighbour(&mut self, first: Span, level: usize, now: Instant) -> Step {
        let Roads { lanes, exits, surveyor, .. } = &mut self.roads;
        let lane = &mut lanes[first.lane];
        let Ok(neighbour) = surveyor.neighbour(&lane.way) else {
            return Step::Wait(now + MIN_WAIT);
        };
        let is_lost = lane.way.standing == Standing::Unrouted && lane.vigil.is_overdue(now);
        match lane.vigil.advise(neighbour, now) {
            Advice::Send => Step::Again,
            Advice::Wait(_) | Advice::GiveUp if is_lost => {
                self.refuse(first.lane, usize::MAX, libc::ENETUNREACH)
            }
            Advice::Wait(wait) => Step::Wait(now + wait),
            // That is the peer's silence, and no refusal.
            Advice::GiveUp => {
                self.errors += lane.backlog.pop(usize::MAX);
                Step::Again
            }
            // The rest of the socket is kept for the neighbours that are known.
            Advice::Scout if level > exits[lane.exit].socket.capacity / 4 * 3 => {
                Step::Wait(now + lane.vigil.wait(now))
            }
            Advice::Scout => {
                lane.split_first();
                self.send_backlog(first.lane, true).map_or_else(Step::Recover, |()| {
                    self.roads.lanes[first.lane].vigil.scouted();
                    Step::Again
                })
            }
        }
    }

    /// Acts on the kernel's `error` for the first batch of a backlog.
    #[inline(never)]
    fn recover(&mut self, first: Span, error: &io::Error, now: Instant) -> Step {
        let os_error = error.raw_os_error().unwrap_or(libc::EIO);
        if is_lack_of_room(error) {
            return self.await_room(first, os_error, now);
        }
        let Roads { lanes, surveyor, .. } = &mut self.roads;
        let lane = &mut lanes[first.lane];
        let may_be_source = matches!(os_error, libc::EINVAL | libc::ENETUNREACH);
        if may_be_source && surveyor.is_gone(lane.flow.route.source.ip()) {
            return self.refuse(first.lane, 1, libc::EADDRNOTAVAIL);
        }
        if first.packets > 1 && may_concern_segmentation(os_error) {
            lane.split_first();
            return self.send_backlog(first.lane, true).map_or_else(Step::Recover, |()| {
                self.roads.lanes[first.lane].note_refused_batch(first.packets);
                Step::Again
            });
        }
        if os_error == libc::EMSGSIZE {
            // The next packet of that length is told so.
            lane.note_too_long(first.segment_len, surveyor);
            self.errors += lane.backlog.pop(1);
            return Step::Again;
        }
        self.refuse(first.lane, 1, os_error)
    }

    fn await_room(&mut self, first: Span, os_error: i32, now: Instant) -> Step {
        let lane = &mut self.roads.lanes[first.lane];
        let Exit { gauge, socket, .. } = &mut self.roads.exits[lane.exit];
        let waited = now - *lane.unlucky_since.get_or_insert(now);
        if waited > if os_error == libc::EAGAIN { SOCKET_PATIENCE } else { QUEUE_PATIENCE } {
            return self.refuse(first.lane, usize::MAX, os_error);
        }
        let level = socket.measure();
        if gauge.read(level, now) > 0 {
            gauge.pause(level, true, now);
            return Step::Again;
        }
        // None of this socket's packets are in the way, so its other flows may fare better. And a
        // queue may be too short for a whole batch.
        if first.packets > 1 {
            lane.split_first();
            return Step::Again;
        }
        Step::Wait(now + (waited / 2).clamp(MIN_WAIT, MAX_WAIT))
    }

    /// Drops up to `batches` of a backlog, as one refusal.
    fn refuse(&mut self, place: usize, batches: usize, os_error: i32) -> Step {
        let lane = &mut self.roads.lanes[place];
        self.errors += lane.backlog.pop(batches);
        lane.refusals.add(os_error);
        Step::Again
    }
}

/// A flow that waits for a dead neighbour must not hold up a UD queue pair's other destinations.
fn is_busy(lane: &Lane, now: Instant) -> bool {
    !lane.vigil.is_searching() || lane.backlog.size() >= MAX_HELD && !lane.vigil.is_overdue(now)
}

/// Kernels and emulators refuse a batch in several ways, some of which have other causes too.
fn may_concern_segmentation(os_error: i32) -> bool {
    use libc::{EINVAL, EIO, EMSGSIZE, ENOPROTOOPT, ENOSYS, EOPNOTSUPP};
    matches!(os_error, EINVAL | EIO | EMSGSIZE | ENOPROTOOPT | ENOSYS | EOPNOTSUPP)
}
