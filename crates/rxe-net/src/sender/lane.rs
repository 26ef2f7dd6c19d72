//! What a sender knows of one flow.

use std::io;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use rxe_core::icrc::{Envelope, Icrc};
use rxe_core::link::{Flow, SendError};

use super::backlog::Backlog;
use super::batch::Span;
use super::neighbour::Vigil;
use super::survey::{Engaged, Surveyor, Way};
use crate::Settings;
use crate::send_sockets::address;
use crate::sys::{Fields, Target};

/// The most segments that current kernels take in one batch, and that all kernels take.
const MAX_SEGMENTS: [u16; 2] = [128, 64];
/// How long a path's MTU is believed when it stands in a packet's way.
const MTU_MEMORY: Duration = Duration::from_secs(1);

pub(super) struct Lane {
    pub flow: Flow,
    pub way: Way,
    /// The place of the socket that it sends from.
    pub exit: usize,
    pub target: Target,
    pub sealer: Sealer,
    /// The most packets in a batch: 1 where segmentation is off or refused.
    pub max_segments: u16,
    limit: Limit,
    pub refusals: Refusals,
    pub backlog: Backlog,
    /// What the kernel said to the backlog's first batch, until that has been acted on.
    pub error: Option<io::Error>,
    /// Whether the backlog is known to have to wait.
    pub held_up: bool,
    /// Whether it takes no packets until its backlog has moved.
    pub busy: bool,
    /// When the backlog is next looked at. `None` while it is not among the waiting lanes.
    pub due: Option<Instant>,
    /// Since when the kernel has had no room for it.
    pub unlucky_since: Option<Instant>,
    pub vigil: Vigil,
    /// Whether it has been used since the last sweep, and the last sweep that found it so.
    pub used: bool,
    pub last_used: Instant,
    /// Whether its next packet is likely to be unreliable, and whether any has been.
    pub unreliable: bool,
    pub ever_unreliable: bool,
}

/// How long a packet may be.
struct Limit {
    max_len: usize,
    path_mtu: Option<NonZeroU32>,
    measured: Option<Instant>,
}

impl Lane {
    /// A lane that has yet to be given an [exit](Self::set_exit).
    pub fn new(
        flow: Flow,
        way: Way,
        path_mtu: Option<NonZeroU32>,
        settings: &Settings,
        now: Instant,
    ) -> Self {
        let (source, destination) = (flow.route.source, flow.route.destination);
        let destination_port = settings.peer_port;
        let address = address(destination, destination_port, settings.interface);
        Self {
            flow,
            way,
            exit: 0,
            target: Target { address, fields: None },
            sealer: Sealer::new(Envelope { source, destination, source_port: 0, destination_port }),
            max_segments: if settings.segmentation { MAX_SEGMENTS[0] } else { 1 },
            limit: Limit::new(&flow, path_mtu, None),
            refusals: Refusals::default(),
            backlog: Backlog::default(),
            error: None,
            held_up: false,
            busy: false,
            due: None,
            unlucky_since: None,
            vigil: Vigil::default(),
            used: true,
            last_used: now,
            unreliable: true,
            ever_unreliable: false,
        }
    }

    /// No packet that is sealed for the old port may be waiting.
    pub fn set_exit(&mut self, exit: usize, source_port: u16, fields: Option<Fields>) {
        (self.exit, self.target.fields) = (exit, fields);
        self.sealer = Sealer::new(Envelope { source_port, ..self.sealer.envelope });
    }

    #[inline]
    pub fn note(&mut self, packet: &Span) {
        self.unreliable = packet.unreliable;
        self.ever_unreliable |= packet.unreliable;
    }

    /// Refuses a packet that the path is known not to carry.
    #[inline]
    pub fn check_len(&mut self, len: usize, surveyor: &mut Surveyor) -> Result<(), SendError> {
        let is_old = |measured: Instant| measured.elapsed() > MTU_MEMORY;
        if len > self.limit.max_len && self.limit.measured.is_none_or(is_old) {
            self.measure(surveyor)?;
        }
        if len > self.limit.max_len {
            return Err(SendError::TooLong { path_mtu: self.limit.path_mtu });
        }
        Ok(())
    }

    /// Learns that the kernel refused a packet of `len` bytes as too long.
    pub fn note_too_long(&mut self, len: usize, surveyor: &mut Surveyor) {
        if len <= self.limit.max_len {
            _ = self.measure(surveyor);
        }
        if len <= self.limit.max_len {
            self.limit = Limit { max_len: len - 1, path_mtu: None, measured: Some(Instant::now()) };
        }
    }

    /// Learns that the kernel refused a batch of `packets` that it takes singly.
    pub fn note_refused_batch(&mut self, packets: u16) {
        let smaller = MAX_SEGMENTS.into_iter().find(|&limit| limit < packets);
        self.max_segments = self.max_segments.min(smaller.unwrap_or(1));
    }

    /// Has the first batch of the backlog leave one packet at a time.
    pub fn split_first(&mut self) {
        self.backlog.split_first(|packet| self.sealer.icrc(packet.len()).seal(0, packet));
    }

    #[cold]
    fn measure(&mut self, surveyor: &mut Surveyor) -> Result<(), Engaged> {
        let way = surveyor.way(&self.flow.route)?;
        self.limit = Limit::new(&self.flow, surveyor.mtu(&way, true)?, Some(Instant::now()));
        Ok(())
    }
}

impl Limit {
    fn new(flow: &Flow, path_mtu: Option<NonZeroU32>, measured: Option<Instant>) -> Self {
        let headers = if flow.route.destination.is_ipv4() { 20 + 8 } else { 40 + 8 };
        let max_len =
            path_mtu.map_or(usize::MAX, |mtu| (mtu.get() as usize).saturating_sub(headers));
        Self { max_len, path_mtu, measured }
    }
}

pub(super) struct Sealer {
    pub envelope: Envelope,
    /// For the latest packet lengths, which are usually those of data, ACKs, and the two in one.
    icrcs: [Option<(usize, Icrc)>; 3],
    oldest: usize,
}

impl Sealer {
    fn new(envelope: Envelope) -> Self {
        Self { icrcs: [None; 3], oldest: 0, envelope }
    }

    /// What seals packets of `len` bytes. A packet's position in its batch is its IPv4 identification.
    #[inline]
    pub fn icrc(&mut self, len: usize) -> Icrc {
        if let Some(&(_, icrc)) = self.icrcs.iter().flatten().find(|(known, _)| *known == len) {
            return icrc;
        }
        let icrc = Icrc::new(&self.envelope, len);
        self.icrcs[self.oldest] = Some((len, icrc));
        self.oldest = (self.oldest + 1) % self.icrcs.len();
        icrc
    }
}

/// The system's refusals that the protocol has not been told of, and the latest one's reason.
#[derive(Default)]
pub(super) struct Refusals {
    untold: u32,
    os_error: i32,
}

impl Refusals {
    #[inline]
    pub fn any(&self) -> bool {
        self.untold > 0
    }

    pub fn add(&mut self, os_error: i32) {
        *self = Self { untold: self.untold.saturating_add(1), os_error };
    }

    #[inline]
    pub fn tell(&mut self) -> Result<(), SendError> {
        let Some(untold) = self.untold.checked_sub(1) else { return Ok(()) };
        self.untold = untold;
        Err(SendError::Refused { os_error: self.os_error })
    }
}
