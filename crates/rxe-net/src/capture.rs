//! Records packets in a pcap file, with no privileges.
//!
//! The IP and UDP headers are rebuilt from what the sockets were told or reported. A packet
//! between two recording ends appears twice, once in each direction.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rxe_core::icrc::{Envelope, Icrc, IpFields};
use rxe_core::link::{Batch, ROCE_PORT, Route};

/// Little-endian pcap 2.4 with nanoseconds, 256 KiB a packet and Linux's "cooked" link header,
/// which tells the direction.
const FILE_HEADER: [u8; 24] = *b"\x4d\x3c\xb2\xa1\x02\0\x04\0\0\0\0\0\0\0\0\0\0\0\x04\0\x71\0\0\0";
const LINK_HEADER_LEN: usize = 16;
/// Shown where the sender left the choice to the system.
const USUAL_HOP_LIMIT: u8 = 64;

/// A capture file. Any number of threads and processes may append to one.
#[derive(Clone, Debug)]
pub struct Capture(Arc<File>);

/// Why a capture file cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot capture to {path:?}: {cause}")]
pub struct CaptureError {
    path: PathBuf,
    cause: io::Error,
}

impl Capture {
    /// Starts a capture, replacing what the file held.
    pub fn create(path: &Path) -> Result<Self, CaptureError> {
        Self::open(path, true).map_err(|cause| CaptureError { path: path.to_owned(), cause })
    }

    /// Continues a capture, or starts one if the file is missing or empty.
    pub fn append(path: &Path) -> Result<Self, CaptureError> {
        Self::open(path, false).map_err(|cause| CaptureError { path: path.to_owned(), cause })
    }

    /// Records a packet that another process sent or received for this one. Its source port is not
    /// known, so it is given one, and the ICRC to match.
    pub fn record_relayed(&self, sent: bool, route: &Route, packet: &mut [u8]) {
        let Route { source, destination, .. } = *route;
        let envelope =
            Envelope { source, destination, source_port: 0xc000, destination_port: ROCE_PORT };
        Icrc::new(&envelope, packet.len()).seal(0, packet);
        let direction = if sent { Direction::Sent } else { Direction::Received };
        Tap::new(self.clone()).record(direction, &envelope, route, std::iter::once(&*packet));
    }

    fn open(path: &Path, replace: bool) -> io::Result<Self> {
        // The file will hold the application's data, so it is private.
        let mut file = rxe_guest::above_stdio(|| {
            OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)
        })?;
        // A pipe would mix the writes of several processes, and stall them when it is full.
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        file.lock()?;
        if replace || file.metadata()?.len() == 0 {
            file.set_len(0)?;
            file.write_all(&FILE_HEADER)?;
        }
        file.unlock()?;
        let mut header = [0; FILE_HEADER.len()];
        if file.read_exact_at(&mut header, 0).is_err() || header != FILE_HEADER {
            return Err(io::Error::other("it holds something other than a capture by rxe"));
        }
        Ok(Self(Arc::new(file)))
    }
}

/// The values are the packet types of the link header.
#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Received = 0,
    Sent = 4,
}

/// One thread's way of writing to a [`Capture`].
pub(crate) struct Tap {
    /// `None` once a write has failed.
    capture: Option<Capture>,
    records: Vec<u8>,
}

impl Tap {
    pub fn new(capture: Capture) -> Self {
        Self { capture: Some(capture), records: Vec::new() }
    }

    pub fn record_received(&mut self, batch: &Batch<'_>) {
        let packets = batch.bytes.chunks(batch.segment_len);
        self.record(Direction::Received, &batch.into(), &batch.route, packets);
    }

    /// Appends a batch in one write, which no other writer can split and no crash can lose.
    #[cold]
    pub fn record<'a>(
        &mut self,
        direction: Direction,
        envelope: &Envelope,
        route: &Route,
        packets: impl Iterator<Item = &'a [u8]>,
    ) {
        let Some(Capture(file)) = &self.capture else { return };
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (ethertype, ip_and_udp_len) = match route.source.is_ipv4() {
            true => (0x0800, 28),
            false => (0x86dd, Envelope::MAX_HEADERS_LEN),
        };
        let hop_limit = if route.hop_limit == 0 { USUAL_HOP_LIMIT } else { route.hop_limit };
        let records = &mut self.records;
        records.clear();
        for (position, packet) in (0..=u16::MAX).zip(packets) {
            let len = (LINK_HEADER_LEN + ip_and_udp_len + packet.len()) as u32;
            let record_header = [time.as_secs() as u32, time.subsec_nanos(), len, len];
            records.extend(record_header.into_iter().flat_map(u32::to_le_bytes));
            let link_header = [direction as u16, libc::ARPHRD_NONE, 0, 0, 0, 0, 0, ethertype];
            records.extend(link_header.into_iter().flat_map(u16::to_be_bytes));

            // Only the ICRC tells which IPv4 identification a packet arrived with.
            let id = Icrc::new(envelope, packet.len()).verify(position, packet).unwrap_or(position);
            let fields = IpFields { id, traffic_class: route.traffic_class, hop_limit };
            let room = &mut [0; Envelope::MAX_HEADERS_LEN];
            records.extend_from_slice(envelope.write_headers(fields, packet.len(), room));
            records.extend_from_slice(packet);
        }
        if let Err(error) = (&**file).write_all(records) {
            // Nobody may be collecting logs, and a capture with a silent hole would mislead.
            rxe_guest::stderr::say(&format!("rxe: the capture has stopped: {error}\n"));
            self.capture = None;
        }
    }
}
