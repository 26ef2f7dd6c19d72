//! What the two ends of a stream say to each other, as `docs/rsocket` in rdma-core describes it.
//!
//! Everything travels as an RDMA WRITE, whose immediate data is a [`Message`].

use rxe_core::Rkey;
use rxe_core::work::{Remote, Work};
use zerocopy::byteorder::network_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Error, Result};

const VERSION: u8 = 1;
const BIG_ENDIAN: u8 = 1;
const HAS_MAPPINGS: u8 = 2;
const OWN_ORDER: u8 = if cfg!(target_endian = "big") { BIG_ENDIAN } else { 0 };

/// Some of a peer's memory. In a table it has the byte order of the table's owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Piece {
    pub address: u64,
    pub key: u32,
    pub length: u32,
}

impl Piece {
    pub fn new(at: Remote, length: u32) -> Self {
        Self { address: at.address, key: at.rkey.0, length }
    }

    pub fn at(self, offset: u64) -> Remote {
        Remote { address: self.address.wrapping_add(offset), rkey: Rkey(self.key) }
    }

    fn swapped(self) -> Self {
        let Self { address, key, length } = self;
        Self { address: address.swap_bytes(), key: key.swap_bytes(), length: length.swap_bytes() }
    }
}

/// A buffer that its owner has mapped at an offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Mapping {
    pub offset: u64,
    pub piece: Piece,
}

/// One end's private data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Hello {
    /// How many data messages it takes before it gives more credit.
    pub credits: u16,
    /// Where it hears of free buffers. The length counts entries.
    pub table: Piece,
    /// How many entries for mappings follow those.
    pub mappings: u32,
    /// Its first free buffer, which stands for the first entry of the other end's table.
    pub buffer: Piece,
    /// Whether its byte order is not this machine's.
    pub foreign: bool,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawHello {
    version: u8,
    flags: u8,
    credits: U16,
    reserved: [u8; 3],
    /// Up to 128 as it is, and beyond that 128 plus a count of 256s.
    mappings: u8,
    table: RawPiece,
    buffer: RawPiece,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RawPiece(U64, U32, U32);

impl Hello {
    pub fn parse(private_data: &[u8]) -> Result<Self> {
        let raw = RawHello::read_from_prefix(private_data).ok().map(|(raw, _)| raw);
        let raw = raw.filter(|raw| raw.version == VERSION);
        let raw = raw.ok_or_else(|| Error::protocol("names no known version"))?;
        let [table, buffer] = [raw.table, raw.buffer].map(|RawPiece(address, key, length)| Piece {
            address: address.get(),
            key: key.get(),
            length: length.get(),
        });
        if table.length < 2 || buffer.length == 0 || raw.credits == 0 {
            return Err(Error::protocol("offers no room for data"));
        }
        let mappings = match u32::from(raw.mappings) {
            _ if raw.flags & HAS_MAPPINGS == 0 => 0,
            few @ ..=128 => few,
            many => (many - 128) << 8,
        };
        let foreign = raw.flags & BIG_ENDIAN != OWN_ORDER;
        Ok(Self { credits: raw.credits.get(), table, mappings, buffer, foreign })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let [table, buffer] = [self.table, self.buffer]
            .map(|piece| RawPiece(piece.address.into(), piece.key.into(), piece.length.into()));
        let raw = RawHello {
            version: VERSION,
            flags: OWN_ORDER | HAS_MAPPINGS,
            credits: self.credits.into(),
            reserved: [0; 3],
            mappings: if self.mappings > 128 { 128 + (self.mappings >> 8) } else { self.mappings }
                as u8,
            table,
            buffer,
        };
        raw.as_bytes().to_vec()
    }

    /// The place and content of an entry that tells this peer of a free buffer.
    pub fn offer(&self, slot: u32, piece: Piece) -> (Remote, Piece) {
        let place = self.table.at(u64::from(slot) * size_of::<Piece>() as u64);
        (place, if self.foreign { piece.swapped() } else { piece })
    }

    /// The same for an entry that tells it of a mapping.
    pub fn map(&self, index: u32, Mapping { offset, piece }: Mapping) -> (Remote, Mapping) {
        let (first, piece) = self.offer(self.table.length, piece);
        let address = first.address.wrapping_add(u64::from(index) * size_of::<Mapping>() as u64);
        let offset = if self.foreign { offset.swap_bytes() } else { offset };
        (Remote { address, ..first }, Mapping { offset, piece })
    }
}

/// Three bits of type and 29 of operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Message {
    /// This many bytes follow the last ones in the free buffers.
    Data(u32),
    /// Data messages may be sent until their count, in 16 bits, is this. If the WRITE is not empty,
    /// it has filled the next entry of the table.
    Credit(u16),
    /// This entry of the mappings has changed.
    Mapped(u32),
    /// The sender will neither write nor read.
    Disconnect,
    /// The sender will not write.
    Shutdown,
    /// Something that asks for nothing, such as a keepalive.
    Other,
}

impl Message {
    const OPERAND_BITS: u32 = 29;

    pub fn parse(word: u32) -> Self {
        match (word >> Self::OPERAND_BITS, word & ((1 << Self::OPERAND_BITS) - 1)) {
            (0, bytes) => Self::Data(bytes),
            (4, limit) => Self::Credit(limit as u16),
            (6, index) => Self::Mapped(index),
            (7, 0) => Self::Disconnect,
            (7, 2) => Self::Shutdown,
            _ => Self::Other,
        }
    }

    /// The WRITE that carries it.
    pub fn to(self, remote: Remote) -> Work {
        let (kind, operand) = match self {
            Self::Data(bytes) => (0, bytes),
            Self::Credit(limit) => (4, limit.into()),
            Self::Mapped(index) => (6, index),
            Self::Disconnect => (7, 0),
            Self::Other => (7, 1),
            Self::Shutdown => (7, 2),
        };
        Work::Write { remote, immediate: Some(kind << Self::OPERAND_BITS | operand) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hello() -> Hello {
        let table = Piece { address: 0x0102_0304_0506_0708, key: 0x11, length: 2 };
        let buffer = Piece { address: 0x2000, key: 0x22, length: 0x1_0000 };
        Hello { credits: 384, table, mappings: 512, buffer, foreign: false }
    }

    #[test]
    fn a_hello_is_forty_bytes_in_network_order() {
        let bytes = hello().to_bytes();
        assert_eq!(bytes[..16], [1, 2 | OWN_ORDER, 1, 128, 0, 0, 0, 130, 1, 2, 3, 4, 5, 6, 7, 8]);
        assert_eq!((bytes.len(), Hello::parse(&bytes).ok()), (40, Some(hello())));
    }

    #[test]
    fn private_data_that_is_short_unknown_or_offers_nothing_is_refused() {
        let good = hello().to_bytes();
        let with = |at: usize, byte| [&good[..at], &[byte], &good[at + 1..]].concat();
        for bad in [good[..39].to_vec(), vec![0; 56], with(0, 2), with(23, 1), with(37, 0)] {
            assert_eq!(Hello::parse(&bad).unwrap_err().errno(), nix::libc::EPROTO);
        }
    }

    #[test]
    fn a_peer_of_the_other_byte_order_gets_its_entries_swapped() {
        let mut bytes = hello().to_bytes();
        bytes[1] ^= BIG_ENDIAN;
        let mapping = Mapping { offset: 1, piece: Piece { address: 2, key: 3, length: 4 } };
        let (place, entry) = Hello::parse(&bytes).unwrap().map(1, mapping);
        assert_eq!(place.address, hello().table.address + 2 * 16 + 24);
        let piece = Piece { address: 2 << 56, key: 3 << 24, length: 4 << 24 };
        assert_eq!(entry, Mapping { offset: 1 << 56, piece });
    }
}
