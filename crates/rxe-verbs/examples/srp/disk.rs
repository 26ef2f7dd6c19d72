//! A file as a SCSI disk, with the commands that an operating system needs.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use crate::message::field;

const BLOCK: u32 = 512;

/// Why a command failed: a sense key, and the additional code with its qualifier.
#[derive(Clone, Copy)]
pub struct Sense(u8, u8, u8);

impl Sense {
    pub const BAD_REQUEST: Self = Self(5, 0x0e, 3);
    const NONE: Self = Self(0, 0, 0);
    const UNKNOWN_COMMAND: Self = Self(5, 0x20, 0);
    const OUT_OF_RANGE: Self = Self(5, 0x21, 0);
    const BAD_FIELD: Self = Self(5, 0x24, 0);
    const NO_SUCH_UNIT: Self = Self(5, 0x25, 0);
    const UNREADABLE: Self = Self(3, 0x11, 0);
    const UNWRITABLE: Self = Self(3, 0x0c, 0);

    /// In the fixed format.
    pub fn to_bytes(self) -> Vec<u8> {
        vec![0x70, 0, self.0, 0, 0, 0, 0, 10, 0, 0, 0, 0, self.1, self.2, 0, 0, 0, 0]
    }
}

/// What a command asks for. Places and lengths are in bytes.
pub enum Task {
    Reply(Vec<u8>),
    Read { start: u64, len: u64 },
    Write { start: u64, len: u64, durable: bool },
    Flush,
}

/// Logical unit 0.
pub struct Disk {
    file: File,
    blocks: u64,
}

impl Disk {
    pub fn open(path: &str) -> io::Result<Self> {
        let mut file = File::options().read(true).write(true).open(path)?;
        match file.seek(SeekFrom::End(0))? / u64::from(BLOCK) {
            0 => Err(io::Error::other("a disk needs at least 512 bytes")),
            blocks => Ok(Self { file, blocks }),
        }
    }

    pub fn interpret(&self, lun: u64, cdb: &[u8; 16]) -> Result<Task, Sense> {
        let short = |at| u64::from(u16::from_be_bytes(field(cdb, at)));
        let word = |at| u64::from(u32::from_be_bytes(field(cdb, at)));
        let reply = |mut bytes: Vec<u8>, room: u64| {
            bytes.truncate(room as usize);
            Ok(Task::Reply(bytes))
        };
        let (last, block) = (self.blocks - 1, BLOCK.to_be_bytes());
        match cdb[0] {
            // INQUIRY, REPORT LUNS and REQUEST SENSE are for any unit.
            0x12 => reply(inquiry(lun, cdb)?, short(3)),
            0xa0 => reply([&8_u32.to_be_bytes()[..], &[0; 12]].concat(), word(6)),
            0x03 if lun != 0 => reply(Sense::NO_SUCH_UNIT.to_bytes(), cdb[4].into()),
            0x03 => reply(Sense::NONE.to_bytes(), cdb[4].into()),
            _ if lun != 0 => Err(Sense::NO_SUCH_UNIT),
            // TEST UNIT READY, and START STOP UNIT.
            0x00 | 0x1b => reply(Vec::new(), 0),
            0x1a => reply(mode_sense(cdb[2])?, cdb[4].into()),
            // READ CAPACITY, short and long.
            0x25 => {
                reply([u32::try_from(last).unwrap_or(u32::MAX).to_be_bytes(), block].concat(), 8)
            }
            0x9e if cdb[1] & 0x1f == 0x10 => {
                reply([&last.to_be_bytes()[..], &block, &[0; 20]].concat(), word(10))
            }
            // READ, WRITE and SYNCHRONIZE CACHE, short and long.
            0x28 | 0x2a => self.transfer(cdb, word(2), short(7)),
            0x88 | 0x8a => self.transfer(cdb, u64::from_be_bytes(field(cdb, 2)), word(10)),
            0x35 | 0x91 => Ok(Task::Flush),
            _ => Err(Sense::UNKNOWN_COMMAND),
        }
    }

    fn transfer(&self, cdb: &[u8; 16], first: u64, count: u64) -> Result<Task, Sense> {
        let (writes, protection, durable) = (cdb[0] & 2 != 0, cdb[1] >> 5, cdb[1] & 8 != 0);
        if protection != 0 {
            return Err(Sense::BAD_FIELD);
        }
        first.checked_add(count).filter(|&end| end <= self.blocks).ok_or(Sense::OUT_OF_RANGE)?;
        let (start, len) = (first * u64::from(BLOCK), count * u64::from(BLOCK));
        Ok(if writes { Task::Write { start, len, durable } } else { Task::Read { start, len } })
    }

    pub fn read(&self, into: &mut [u8], at: u64) -> Result<(), Sense> {
        self.file.read_exact_at(into, at).map_err(|_| Sense::UNREADABLE)
    }

    pub fn write(&self, from: &[u8], at: u64) -> Result<(), Sense> {
        self.file.write_all_at(from, at).map_err(|_| Sense::UNWRITABLE)
    }

    pub fn flush(&self) -> Result<(), Sense> {
        self.file.sync_data().map_err(|_| Sense::UNWRITABLE)
    }
}

fn inquiry(lun: u64, cdb: &[u8; 16]) -> Result<Vec<u8>, Sense> {
    let kind = if lun == 0 { 0 } else { 0x7f };
    match (cdb[1] & 1, cdb[2]) {
        // SPC-3, with a queue for commands.
        (0, 0) => Ok([&[kind, 0, 5, 2, 31, 0, 0, 2][..], b"rxe     SRP example     0001"].concat()),
        // The only page of vital product data is the list of them.
        (1, 0) => Ok(vec![kind, 0, 0, 1, 0]),
        _ => Err(Sense::BAD_FIELD),
    }
}

/// The only page says that writes are cached, so that the initiator asks for flushes.
fn mode_sense(page: u8) -> Result<Vec<u8>, Sense> {
    let asks_what_can_change = page >> 6 == 1;
    let cached = if asks_what_can_change { 0 } else { 1 << 2 };
    match page & 0x3f {
        0x08 | 0x3f => Ok([&[23, 0, 0x10, 0, 0x08, 18, cached][..], &[0; 17]].concat()),
        _ => Err(Sense::BAD_FIELD),
    }
}
