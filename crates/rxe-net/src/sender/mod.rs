//! Builds packets in place, and hands them to the kernel in batches.
//!
//! A trip through the kernel's network stack costs about as much for 64 KiB of packets as for one,
//! so batching is worth some ten times in bandwidth.

mod batch;
mod lane;
mod pool;
mod preset;
mod socket;
#[cfg(test)]
mod tests;

use rxe_core::link::{Flow, Link, Run, SendError};

use self::batch::Span;
use self::lane::Ledger;
use self::pool::Pool;
use crate::Settings;
use crate::capture::Tap;
use crate::sys::MAX_MESSAGES;

/// Packets leave when about this many bytes wait. More saves system calls; less stays in the
/// processor's cache and lets the receiver start sooner.
const SEND_THRESHOLD: usize = 128 << 10;
/// The longest batch, or the longest datagram, fits above the threshold.
const ARENA_LEN: usize = SEND_THRESHOLD + (64 << 10);

/// The sending half of the data path. Packets wait in it until [`Sender::flush`], or until enough
/// have gathered.
pub struct Sender {
    settings: Settings,
    arena: Box<[u8]>,
    /// What the arena holds, in order and without gaps.
    batches: Vec<Span>,
    pool: Pool,
    /// Whether any flow may have a backlog.
    backlogged: bool,
    ledger: Ledger,
}

impl Sender {
    /// Makes a sender, which opens sockets as it needs them.
    pub fn new(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            arena: vec![0; ARENA_LEN].into(),
            batches: Vec::with_capacity(MAX_MESSAGES),
            pool: Pool::default(),
            backlogged: false,
            ledger: Ledger { errors: 0, tap: settings.capture.clone().map(Tap::new) },
        }
    }

    /// Hands the kernel all that it will take.
    #[inline]
    pub fn flush(&mut self) {
        if self.backlogged {
            self.retry();
        }
        if !self.batches.is_empty() {
            self.transmit();
        }
    }

    /// Whether packets found a socket full, so that [`Sender::flush`] should be called again soon.
    #[inline]
    pub fn has_backlog(&self) -> bool {
        self.backlogged
    }

    /// How many packets the system has refused for good.
    pub fn errors(&self) -> u64 {
        self.ledger.errors
    }

    /// The place of `flow` if it can take `len` bytes now, or `None` if it can have no socket.
    #[inline]
    pub(crate) fn admit(&mut self, flow: &Flow, len: usize) -> Result<Option<usize>, SendError> {
        if len > usize::from(u16::MAX) {
            return Err(SendError::TooLong { path_mtu: None });
        }
        let Some(place) = self.pool.find(flow).or_else(|| self.open(flow)) else { return Ok(None) };
        let lane = &mut self.pool[place];
        lane.socket.check_len(len)?;
        if lane.has_backlog() { Err(SendError::Busy) } else { Ok(Some(place)) }
    }

    #[inline]
    pub(crate) fn tap(&mut self) -> Option<&mut Tap> {
        self.ledger.tap.as_mut()
    }

    #[cold]
    fn open(&mut self, flow: &Flow) -> Option<usize> {
        // Opening may move other flows, to whose places the waiting batches refer.
        self.transmit();
        let opened = self.pool.open(flow, &self.settings, &mut self.ledger);
        opened.inspect_err(|error| tracing::debug!(?flow, %error, "cannot open a socket")).ok()
    }

    /// Where the next packet goes: its offset in the arena, and its position in its batch.
    #[inline]
    fn reserve(&mut self, place: usize, len: usize) -> Result<(usize, u16), SendError> {
        let Some(last) = self.batches.last() else { return Ok((0, 0)) };
        if last.socket == place && last.accepts(len, self.pool[place].socket.max_segments) {
            return Ok((last.end, last.packets));
        }
        // Deciding only between batches keeps each of them whole.
        if last.end + len <= SEND_THRESHOLD && self.batches.len() < MAX_MESSAGES {
            return Ok((last.end, 0));
        }
        self.transmit();
        if self.pool[place].has_backlog() { Err(SendError::Busy) } else { Ok((0, 0)) }
    }

    fn transmit(&mut self) {
        for batches in self.batches.chunk_by(|a, b| a.socket == b.socket) {
            let lane = &mut self.pool[batches[0].socket];
            lane.transmit(batches, &mut self.arena, &mut self.ledger);
            self.backlogged |= lane.has_backlog();
        }
        self.batches.clear();
    }

    fn retry(&mut self) {
        self.backlogged = false;
        for lane in self.pool.lanes() {
            lane.retry(&mut self.ledger);
            self.backlogged |= lane.has_backlog();
        }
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
        // With no socket the arena has just been emptied, and the packet is lost as on a dead link.
        let (start, position) = place.map_or(Ok((0, 0)), |place| self.reserve(place, len))?;
        let packet = &mut self.arena[start..start + len];
        if !write(packet) {
            return Ok(());
        }
        let Some(place) = place else {
            self.ledger.errors += 1;
            return Ok(());
        };
        self.pool[place].socket.icrc(len).seal(position, packet);
        commit(&mut self.batches, Span::lone(place, start, len), position);
        Ok(())
    }

    /// Only the first packet of each batch needs to be admitted and found a place.
    #[inline]
    fn send_run(&mut self, flow: &Flow, run: &mut impl Run) {
        let len = run.packet_len();
        while run.packets() > 0 {
            let Ok(Some(place)) = self.admit(flow, len) else { return };
            let Ok((start, position)) = self.reserve(place, len) else { return };
            let socket = &mut self.pool[place].socket;
            let icrc = socket.icrc(len);
            if !run.seal_next(&mut self.arena[start..start + len], &icrc, position) {
                return;
            }
            let max_packets = socket.max_segments;
            let batch = commit(&mut self.batches, Span::lone(place, start, len), position);
            while batch.accepts(len, max_packets) && run.packets() > 0 {
                if !run.seal_next(&mut self.arena[batch.end..][..len], &icrc, batch.packets) {
                    return;
                }
                batch.push(len);
            }
        }
    }
}

/// Adds a packet to `batches` at the `position` that it was given, and returns its batch.
#[inline]
fn commit(batches: &mut Vec<Span>, packet: Span, position: u16) -> &mut Span {
    match batches.last_mut() {
        Some(batch) if position > 0 => batch.push(packet.segment_len),
        _ => batches.push(packet),
    }
    let last = batches.len() - 1;
    &mut batches[last]
}
