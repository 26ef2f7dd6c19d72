//! Builds packets in place, and hands them to the kernel in batches.
//!
//! A trip through the kernel's network stack costs about as much for 64 KiB of packets as for one,
//! so batching is worth some ten times in bandwidth.

mod backlog;
mod batch;
mod clearance;
mod dispatch;
mod exit;
mod gauge;
mod lane;
mod lanes;
mod levelling;
mod neighbour;
mod preset;
mod roads;
mod survey;
#[cfg(test)]
mod tests;

use std::io;
use std::time::{Duration, Instant};

use rxe_core::Time;
use rxe_core::link::{Flow, Link, Run, SendError};

use self::batch::Span;
use self::dispatch::Dispatcher;
use self::roads::Roads;
use crate::Settings;
use crate::capture::Tap;

/// Packets leave when about this many bytes wait. More saves system calls; less stays in the
/// processor's cache and lets the receiver start sooner.
const SEND_THRESHOLD: usize = 128 << 10;
/// They also leave when this many batches wait.
const MAX_BATCHES: usize = 64;
/// The longest batch, or the longest datagram, fits above the threshold.
const ARENA_LEN: usize = SEND_THRESHOLD + (64 << 10);
/// How often what is known of the flows is aged. A queue pair's retries usually last longer.
const SWEEP: Duration = Duration::from_millis(200);

/// The sending half of the data path. Packets wait in it until [`Sender::flush`], or until enough
/// have gathered.
///
/// As a [`Link`] it tells of no refusals. They wait for [`Sender::take_refusal`].
pub(crate) struct Sender {
    arena: Box<[u8]>,
    /// What the arena holds, in order and without gaps.
    batches: Vec<Span>,
    dispatcher: Dispatcher,
    next_sweep: Time,
}

impl Sender {
    /// Opens every descriptor that it will need, or finds it open in another sender.
    pub fn new(settings: &Settings) -> io::Result<Self> {
        let tap = settings.capture.clone().map(Tap::new);
        Ok(Self {
            arena: vec![0; ARENA_LEN].into(),
            batches: Vec::with_capacity(MAX_BATCHES),
            dispatcher: Dispatcher::new(Roads::new(settings)?, tap),
            next_sweep: Time::default(),
        })
    }

    /// Hands the kernel all that it should have now, and tells whether any packet was given up.
    #[inline]
    pub fn flush(&mut self, now: Time) -> bool {
        let errors = self.errors();
        self.retry_if_due();
        if !self.batches.is_empty() {
            self.transmit();
            self.retry_if_due();
        }
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP;
            self.dispatcher.roads.sweep(Instant::now());
        }
        self.errors() != errors
    }

    /// How soon [`Sender::flush`] should be called again, for packets that could not leave.
    #[inline]
    pub fn retry_in(&self) -> Option<Duration> {
        self.dispatcher.due.map(|due| due.saturating_duration_since(Instant::now()))
    }

    /// How many packets were taken and will never be sent.
    pub fn errors(&self) -> u64 {
        self.dispatcher.errors
    }

    #[inline]
    pub fn has_refusal(&mut self, flow: &Flow) -> bool {
        let lanes = &mut self.dispatcher.roads.lanes;
        lanes.find(flow).is_some_and(|place| lanes[place].refusals.any())
    }

    /// Tells of one refusal that `flow` has met, if there is one that has not been told.
    #[inline]
    pub fn take_refusal(&mut self, flow: &Flow) -> Result<(), SendError> {
        let lanes = &mut self.dispatcher.roads.lanes;
        lanes.find(flow).map_or(Ok(()), |place| lanes[place].refusals.tell())
    }

    /// The place of `flow`, if it can take `len` bytes now.
    #[inline]
    pub fn admit(&mut self, flow: &Flow, len: usize) -> Result<usize, SendError> {
        if len > usize::from(u16::MAX) {
            return Err(SendError::TooLong { path_mtu: None });
        }
        let place = self.dispatcher.roads.lanes.find(flow).map_or_else(|| self.open(flow), Ok)?;
        let Roads { lanes, surveyor, .. } = &mut self.dispatcher.roads;
        lanes[place].used = true;
        lanes[place].check_len(len, surveyor)?;
        self.check_room(place).map(|()| place)
    }

    #[inline]
    pub fn tap(&mut self) -> Option<&mut Tap> {
        self.dispatcher.tap.as_mut()
    }

    #[inline]
    fn retry_if_due(&mut self) {
        if self.retry_in() == Some(Duration::ZERO) {
            self.dispatcher.retry(Instant::now());
        }
    }

    #[inline]
    fn check_room(&self, place: usize) -> Result<(), SendError> {
        let Dispatcher { roads, due: Some(_), .. } = &self.dispatcher else { return Ok(()) };
        let lane = &roads.lanes[place];
        let is_busy = lane.busy || roads.exits[lane.exit].gauge.holds(lane.unreliable);
        if is_busy { Err(SendError::Busy) } else { Ok(()) }
    }

    #[cold]
    #[inline(never)]
    fn open(&mut self, flow: &Flow) -> Result<usize, SendError> {
        if self.dispatcher.roads.lanes.is_full() && !self.dispatcher.roads.make_room(&self.batches)
        {
            return Err(SendError::Busy);
        }
        Ok(self.dispatcher.roads.open(flow)?)
    }

    /// Where the next packet goes: its offset in the arena, and its position in its batch.
    #[inline]
    fn reserve(&mut self, place: usize, len: usize) -> Result<(usize, u16), SendError> {
        let Some(last) = self.batches.last() else { return Ok((0, 0)) };
        if last.lane == place && last.accepts(len, self.dispatcher.roads.lanes[place].max_segments)
        {
            return Ok((last.end, last.packets));
        }
        // Deciding only between batches keeps each of them whole.
        if last.end + len <= SEND_THRESHOLD && self.batches.len() < MAX_BATCHES {
            return Ok((last.end, 0));
        }
        self.transmit();
        self.check_room(place).map(|()| (0, 0))
    }

    #[inline(never)]
    fn transmit(&mut self) {
        // Whoever reads a capture wants to see each packet as it is.
        if self.dispatcher.tap.is_none() {
            levelling::level(&mut self.batches, &mut self.arena, &mut self.dispatcher.roads.lanes);
        }
        self.dispatcher.transmit(&mut self.batches, &self.arena);
        self.batches.clear();
    }
}

impl Link for Sender {
    #[inline]
    fn send(
        &mut self,
        flow: &Flow,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> bool,
    ) -> Result<(), SendError> {
        let place = self.admit(flow, len)?;
        let (start, position) = self.reserve(place, len)?;
        let packet = &mut self.arena[start..start + len];
        if write(packet) {
            let lane = &mut self.dispatcher.roads.lanes[place];
            lane.sealer.icrc(len).seal(position, packet);
            let packet = Span::lone(place, start, packet);
            lane.note(&packet);
            commit(&mut self.batches, packet, position);
        }
        Ok(())
    }

    /// Only the first packet of each batch needs to be admitted and found a place.
    #[inline]
    fn send_run(&mut self, flow: &Flow, run: &mut impl Run) {
        let len = run.packet_len();
        while run.packets() > 0 {
            let Ok(place) = self.admit(flow, len) else { return };
            let Ok((start, position)) = self.reserve(place, len) else { return };
            let lane = &mut self.dispatcher.roads.lanes[place];
            let (icrc, first) = (lane.sealer.icrc(len), &mut self.arena[start..start + len]);
            if !run.seal_next(first, &icrc, position) {
                return;
            }
            let (first, max_packets) = (Span::lone(place, start, first), lane.max_segments);
            lane.note(&first);
            let batch = commit(&mut self.batches, first, position);
            let more = batch.room_for(len, max_packets).min(run.packets());
            if more > 0 {
                let room = &mut self.arena[batch.end..][..more * len];
                let sealed = run.seal_more(room, &icrc, batch.packets);
                (0..sealed).for_each(|_| batch.push(len));
                if sealed < more {
                    return;
                }
            }
        }
    }
}

/// Adds a packet to `batches` at the `position` that it was given, and returns its batch.
#[inline]
fn commit(batches: &mut Vec<Span>, packet: Span, position: u16) -> &mut Span {
    match batches.last_mut() {
        Some(batch) if position > 0 => {
            batch.push(packet.segment_len);
            batch.unreliable |= packet.unreliable;
        }
        _ => batches.push(packet),
    }
    let last = batches.len() - 1;
    &mut batches[last]
}
