//! Another shard of this host: packets to and from it, as frames of two rings.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use rxe_core::Time;
use rxe_core::link::{Ends, Flow, Frame, Link, Route, Run, SendError, send_singly};

use crate::bell::{Bell, Descriptor};
use crate::ring::{Area, Corrupt, Full, Reader, Writer};
use crate::trials::Trials;
use crate::{Offer, RING_LENS, Side};

/// A full ring that its reader leaves alone for this long is [`SendError::Stalled`].
pub const MAX_STALL: Duration = Duration::from_millis(100);

/// A reader that is running gets to a frame in less than this.
const DAWDLE: Duration = Duration::from_millis(2);

/// The most payload in one frame. The reader copies one frame out while the next is copied in.
const MAX_FRAME_LEN: usize = 64 << 10;
/// A ring holds at least this many, so that half of it has room for one that must wrap.
const FRAMES_PER_RING: usize = 6;
/// Frames are published at the end of the pass, or when this many bytes wait: enough work for the
/// reader to be worth the wait for its cache line. Long frames are less work for each byte.
const SHORT_BATCH_LEN: usize = 2 << 10;
const LONG_BATCH_LEN: usize = 16 << 10;
const LONG_LEN: usize = 256;
/// A pass reads about this part of a ring, so that other rings and the answers get their turn.
const READS_PER_RING: usize = 8;
/// Longer packets than an ACK leave some room, because the last ACK of a queue pair cannot wait.
const ACK_LEN: usize = 20;
const ROOM_FOR_ACKS: usize = 4 << 10;
/// What a packet that leaves the choice to the system arrives with.
const DEFAULT_HOP_LIMIT: u8 = 64;

/// The rings and the bell between this shard and one other, for one pair of addresses.
pub struct Neighbour {
    /// The daemon has vouched for these, and no frame can claim others.
    pub(crate) ends: Ends,
    pub(crate) bell: Bell,
    writer: Writer,
    reader: Reader,
    room: Room,
    trials: Trials,
    /// Whether any frame has been seen.
    heard: bool,
    /// Where the other shard was last seen reading, and since when it has left frames there.
    seen: (usize, Time),
}

/// Whether packets wait for room in the ring.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Room {
    Enough,
    /// The first has just been refused.
    Short,
    Awaited {
        until: Time,
    },
    Stalled,
}

impl Neighbour {
    /// Takes up an offer. The descriptors that stay open are passed through `keep`.
    pub fn new(ends: Ends, offer: Offer, keep: impl Fn(OwnedFd) -> Descriptor) -> io::Result<Self> {
        // Those that did not fit in the process's table are missing.
        let mut descriptors = offer.descriptors.into_iter();
        let mut next = || descriptors.next().ok_or(Errno::EMFILE);
        let [first, second] = Area::map(next()?.as_fd())?;
        if first.len() < RING_LENS[1] {
            return Err(Errno::EPROTO.into());
        }
        let end = keep(next()?);
        let (ours, theirs, echo) = match offer.side {
            Side::First => (first, second, None),
            Side::Second => (second, first, None),
            Side::Both => (first.clone(), first, Some(keep(next()?))),
        };
        let (writer, reader, bell) = (Writer::new(ours), Reader::new(theirs), Bell { end, echo });
        Ok(Self {
            ends,
            bell,
            writer,
            reader,
            room: Room::Enough,
            trials: Trials::default(),
            heard: false,
            seen: (0, Time::NEVER),
        })
    }

    /// How many bytes each ring has.
    pub fn capacity(&self) -> usize {
        self.writer.capacity()
    }

    #[inline]
    pub(crate) fn has_frames(&mut self) -> bool {
        !self.reader.is_empty()
    }

    /// Says `true` only the first time.
    #[inline]
    pub(crate) fn is_first_heard(&mut self) -> bool {
        !std::mem::replace(&mut self.heard, true)
    }

    /// Passes a pass's share of the waiting frames to `handle`.
    #[inline]
    pub(crate) fn receive(&mut self, handle: impl FnMut(Frame<'_>)) -> Result<(), Corrupt> {
        self.read(self.reader.capacity() / READS_PER_RING, handle)
    }

    /// Passes all the frames that can be waiting to `handle`.
    pub(crate) fn drain(&mut self, mut handle: impl FnMut(Frame<'_>)) -> Result<(), Corrupt> {
        // The first call may take just one batch.
        self.receive(&mut handle)?;
        self.read(self.reader.capacity(), handle)
    }

    #[inline]
    fn read(&mut self, budget: usize, mut handle: impl FnMut(Frame<'_>)) -> Result<(), Corrupt> {
        let Ends { ours: destination, theirs: source, .. } = self.ends;
        self.reader.read(budget, |frame| {
            let [traffic_class, hop_limit, low, high] = frame.label.to_le_bytes();
            let route = &Route { source, destination, traffic_class, hop_limit };
            let packets = u16::from_le_bytes([low, high]);
            handle(Frame { route, packets, head: frame.head, bytes: frame.bytes });
        })?;
        if self.reader.release() {
            self.bell.ring();
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn publish(&mut self) {
        if self.writer.publish() {
            self.bell.ring();
        }
    }

    /// Whether a packet has been refused since [`resumes`](Self::resumes) was last asked.
    #[inline]
    pub(crate) fn has_just_filled(&self) -> bool {
        self.room == Room::Short
    }

    /// Whether the packets that were refused should be offered again: because there is room, or to
    /// learn that none is to be expected.
    #[inline]
    pub(crate) fn resumes(&mut self, now: Time) -> bool {
        let (room, resumes) = match self.room {
            Room::Enough => return false,
            _ if self.writer.has_room(self.room_to_resume()) => (Room::Enough, true),
            Room::Short => (Room::Awaited { until: now + MAX_STALL }, false),
            Room::Awaited { until } if now >= until => (Room::Stalled, true),
            Room::Awaited { .. } | Room::Stalled => return false,
        };
        self.room = room;
        resumes
    }

    /// When [`resumes`](Self::resumes) should be asked even if the other shard does nothing.
    pub(crate) fn deadline(&self, now: Time) -> Time {
        match self.room {
            Room::Short => now,
            Room::Awaited { until } => until,
            Room::Enough | Room::Stalled => Time::NEVER,
        }
    }

    /// Asks for the bell to be rung by whatever is awaited, and says whether none of it has come.
    pub(crate) fn may_sleep(&mut self) -> bool {
        self.reader.may_sleep()
            & (self.room == Room::Enough || self.writer.may_sleep(self.room_to_resume()))
    }

    /// Any frame fits in this much, even if it must wrap.
    #[inline]
    fn room_to_resume(&self) -> usize {
        self.writer.capacity() / 2
    }

    #[inline(never)]
    fn write(
        &mut self,
        flow: &Flow,
        packets: u16,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> bool,
    ) -> Result<(), SendError> {
        let Route { traffic_class, hop_limit, .. } = flow.route;
        let hop_limit = if hop_limit == 0 { DEFAULT_HOP_LIMIT } else { hop_limit };
        let [low, high] = packets.to_le_bytes();
        let label = u32::from_le_bytes([traffic_class, hop_limit, low, high]);
        let spare = if len > ACK_LEN { ROOM_FOR_ACKS } else { 0 };
        self.writer.write(len, label, spare, write).map_err(|Full| self.refuse())?;
        let batch_len = if len < LONG_LEN { SHORT_BATCH_LEN } else { LONG_BATCH_LEN };
        if self.writer.unpublished() >= batch_len {
            self.publish();
        }
        Ok(())
    }

    #[cold]
    fn refuse(&mut self) -> SendError {
        match self.room {
            Room::Stalled => return SendError::Stalled,
            Room::Enough => self.room = Room::Short,
            Room::Short | Room::Awaited { .. } => {}
        }
        SendError::Full
    }
}

impl Link for Neighbour {
    #[inline]
    fn send(
        &mut self,
        flow: &Flow,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> bool,
    ) -> Result<(), SendError> {
        self.write(flow, 1, len, write)
    }

    /// Packets whose payloads lie end to end share a frame, and one copy.
    #[inline]
    fn send_run(&mut self, flow: &Flow, run: &mut impl Run) {
        let Some(stride) = run.stride() else { return send_singly(self, flow, run) };
        while let left @ 1.. = run.packets() {
            let packets = left.min(MAX_FRAME_LEN.min(self.capacity() / FRAMES_PER_RING) / stride);
            let len = run.packet_len() + (packets - 1) * stride;
            let ((stores, timed), mut took) = (self.trials.turn(len), None);
            _ = self.write(flow, packets as u16, len, |frame| {
                let began = timed.then(Instant::now);
                let whole = run.write_joined(packets, frame, stores);
                took = began.map(|began| began.elapsed());
                whole
            });
            if run.packets() == left {
                return;
            }
            self.trials.wrote(len, took);
        }
    }

    fn is_stopped(&mut self, _: &Flow, now: Time) -> bool {
        let (place, unread) = self.writer.reader();
        if place != self.seen.0 || !unread {
            self.seen = (place, now);
        }
        now - self.seen.1 >= DAWDLE
    }
}
