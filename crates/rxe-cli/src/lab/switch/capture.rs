//! A pcap file of whole Ethernet frames.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

use crate::lab::failure::Step;

/// Little-endian pcap 2.4 with nanoseconds, 256 KiB a frame and Ethernet headers.
const FILE_HEADER: &[u8] = b"\x4d\x3c\xb2\xa1\x02\0\x04\0\0\0\0\0\0\0\0\0\0\0\x04\0\x01\0\0\0";

pub struct Capture(BufWriter<File>);

impl Capture {
    pub fn create(path: &Path) -> io::Result<Self> {
        // The file will hold the applications' data, so it is private.
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        let file = file.and_then(|mut file| file.write_all(FILE_HEADER).map(|()| file));
        let file = file.trying_to(format_args!("capture to {path:?}"))?;
        Ok(Self(BufWriter::with_capacity(1 << 20, file)))
    }

    pub fn record(&mut self, frame: &[u8]) -> io::Result<()> {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let len = frame.len() as u32;
        let header = [time.as_secs() as u32, time.subsec_nanos(), len, len].map(u32::to_le_bytes);
        self.0.write_all(header.as_flattened()).and_then(|()| self.0.write_all(frame))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
