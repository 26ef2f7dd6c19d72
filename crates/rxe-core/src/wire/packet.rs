//! Parsing and encoding.

use zerocopy::byteorder::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::opcode::Extensions;
use super::{BTH_LEN, DEFAULT_PKEY, ICRC_LEN, MAX_PACKET_LEN, Marks, Opcode, Syndrome};
use crate::counters::Counter;
use crate::{Psn, Qpn, Rkey, Srqn};

const SOLICITED: u8 = 0x80;
const PAD_SHIFT: u8 = 4;
const VERSION: u8 = 0x0f;
const BECN: u32 = 1 << 30;
const MARKS_SHIFT: u32 = 24;
const ACK_REQUEST: u32 = 1 << 31;
const LOW_24: u32 = 0xff_ffff;
const RETH_LEN: usize = 16;

/// A packet's transport headers. The opcode says which extension headers are present; the
/// others are ignored when encoding and hold their defaults after parsing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headers {
    /// What the packet does.
    pub opcode: Opcode,
    /// Whether the sender asks for a completion event at the receiver.
    pub solicited: bool,
    /// Whether the sender asks for an acknowledgement.
    pub ack_request: bool,
    /// What it tells another rxe.
    pub marks: Marks,
    /// The partition key.
    pub pkey: u16,
    /// The queue pair that the packet is for.
    pub destination: Qpn,
    /// The packet's sequence number.
    pub psn: Psn,
    /// The XRCETH.
    pub srqn: Srqn,
    /// The DETH.
    pub deth: Deth,
    /// The FETH's last byte: scope in bits 5-4, placement in bits 3-0.
    pub flush: u8,
    /// The RETH.
    pub reth: Reth,
    /// The AtomicETH.
    pub atomic: AtomicEth,
    /// The AETH.
    pub aeth: Aeth,
    /// The AtomicAckETH: the value before the operation.
    pub original: u64,
    /// The ImmDt or IETH, read as a big-endian number.
    pub extra: u32,
}

/// The datagram header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Deth {
    /// Must match the receiving queue pair's.
    pub qkey: u32,
    /// The sending queue pair.
    pub source: Qpn,
}

/// The remote memory that a request concerns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reth {
    /// Where it starts.
    pub address: u64,
    /// The key that grants it.
    pub rkey: Rkey,
    /// The length of the whole message.
    pub length: u32,
}

/// An atomic operation's target and operands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AtomicEth {
    /// The word's address.
    pub address: u64,
    /// The key that grants it.
    pub rkey: Rkey,
    /// The value to swap in or add.
    pub operand: u64,
    /// The value to compare with.
    pub compare: u64,
}

/// The acknowledgement header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Aeth {
    /// What became of the request.
    pub syndrome: Syndrome,
    /// How many messages the responder has completed, modulo 2^24.
    pub msn: u32,
}

/// A parsed packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// Its headers.
    pub headers: Headers,
    /// Its payload, without the pad.
    pub payload: &'a [u8],
}

/// Why some bytes are not a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// They are fewer than the headers, pad and ICRC that they announce.
    #[error("the packet is too short for its headers")]
    Truncated,
    /// They are more than any MTU allows.
    #[error("the packet is longer than any MTU allows")]
    Oversized,
    /// The transport version is not 0.
    #[error("the transport version is not 0")]
    Version,
}

impl From<Malformed> for Counter {
    fn from(reason: Malformed) -> Self {
        match reason {
            Malformed::Truncated => Self::Truncated,
            Malformed::Oversized => Self::Oversized,
            Malformed::Version => Self::BadVersion,
        }
    }
}

impl<'a> Packet<'a> {
    /// Parses a UDP payload. The ICRC must be there, but is not checked.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        if bytes.len() > MAX_PACKET_LEN {
            return Err(Malformed::Oversized);
        }
        let mut rest = Reader(bytes);
        let [opcode, flags] = rest.take::<[u8; 2]>()?;
        if flags & VERSION != 0 {
            return Err(Malformed::Version);
        }
        let (pkey, destination, psn) = (rest.take::<U16>()?.get(), rest.u32()?, rest.u32()?);
        let mut headers = Headers {
            solicited: flags & SOLICITED != 0,
            ack_request: psn & ACK_REQUEST != 0,
            marks: Marks::from_bits_truncate((psn >> MARKS_SHIFT) as u8),
            pkey,
            ..Headers::new(Opcode(opcode), Qpn::new(destination), Psn::new(psn))
        };
        headers.read_extensions(&mut rest)?;

        let mut trailer = usize::from(flags >> PAD_SHIFT & 3) + ICRC_LEN;
        if headers.marks.contains(Marks::FILLED) {
            headers.marks.remove(Marks::FILLED | Marks::CARRIES);
            trailer += super::filler::len(rest.0)?;
        }
        let payload_len = rest.0.len().checked_sub(trailer).ok_or(Malformed::Truncated)?;
        Ok(Self { headers, payload: &rest.0[..payload_len] })
    }

    /// The packet's length on the wire, ICRC included.
    pub fn wire_len(&self) -> usize {
        self.headers.packet_len(self.payload.len())
    }

    /// Writes all but the ICRC to `out`, which must be [`wire_len`](Self::wire_len) bytes long.
    pub fn encode(&self, out: &mut [u8]) {
        self.headers.encode(self.payload.len(), out).copy_from_slice(self.payload);
    }
}

impl Headers {
    /// A BTH in the default partition, with no flags set.
    #[inline]
    pub fn new(opcode: Opcode, destination: Qpn, psn: Psn) -> Self {
        Self { opcode, destination, psn, pkey: DEFAULT_PKEY, ..Self::default() }
    }

    /// The length on the wire of a packet with these headers and that much payload.
    #[inline]
    pub fn packet_len(&self, payload_len: usize) -> usize {
        self.opcode.headers_len() + payload_len.next_multiple_of(4) + ICRC_LEN
    }

    /// Writes the headers and pad to `out`, and returns the part where the payload goes.
    ///
    /// # Panics
    ///
    /// If `out` is shorter than [`packet_len`](Self::packet_len).
    #[inline(always)]
    pub fn encode<'a>(&self, payload_len: usize, out: &'a mut [u8]) -> &'a mut [u8] {
        let pad = payload_len.wrapping_neg() % 4;
        let flags = if self.solicited { SOLICITED } else { 0 } | (pad as u8) << PAD_SHIFT;
        let mut out = Writer(out);
        out.put([self.opcode.0, flags]);
        out.put(U16::new(self.pkey));
        out.u32(self.destination.get() | if self.opcode == Opcode::CNP { BECN } else { 0 });
        out.u32(self.psn.get() | self.marks() | if self.ack_request { ACK_REQUEST } else { 0 });
        self.write_extensions(&mut out);

        let (payload, trailer) = out.0.split_at_mut(payload_len);
        // Four bytes reach into the ICRC, which is written afterwards.
        trailer[..4].fill(0);
        payload
    }

    #[inline(always)]
    fn marks(&self) -> u32 {
        u32::from(self.marks.bits()) << MARKS_SHIFT
    }

    #[inline(always)]
    fn read_extensions(&mut self, from: &mut Reader<'_>) -> Result<(), Malformed> {
        let present = self.opcode.extensions();
        if present.is_empty() {
            return Ok(());
        }
        if present.contains(Extensions::XRCETH) {
            self.srqn = Srqn(from.u32()? & LOW_24);
        }
        if present.contains(Extensions::DETH) {
            self.deth = Deth { qkey: from.u32()?, source: Qpn::new(from.u32()?) };
        }
        if present.contains(Extensions::FETH) {
            self.flush = from.u32()? as u8 & 0x3f;
        }
        if present.contains(Extensions::RETH) {
            self.reth = Reth { address: from.u64()?, rkey: Rkey(from.u32()?), length: from.u32()? };
        }
        if present.contains(Extensions::ATOMIC_ETH) {
            let (address, rkey) = (from.u64()?, Rkey(from.u32()?));
            self.atomic = AtomicEth { address, rkey, operand: from.u64()?, compare: from.u64()? };
        }
        if present.contains(Extensions::AETH) {
            let word = from.u32()?;
            self.aeth = Aeth { syndrome: Syndrome::from((word >> 24) as u8), msn: word & LOW_24 };
        }
        if present.contains(Extensions::ATOMIC_ACK_ETH) {
            self.original = from.u64()?;
        }
        if present.contains(Extensions::EXTRA) {
            self.extra = from.u32()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn write_extensions(&self, to: &mut Writer<'_>) {
        let present = self.opcode.extensions();
        if present.is_empty() {
            return;
        }
        if present.contains(Extensions::XRCETH) {
            to.u32(self.srqn.0 & LOW_24);
        }
        if present.contains(Extensions::DETH) {
            to.u32(self.deth.qkey);
            to.u32(self.deth.source.get());
        }
        if present.contains(Extensions::FETH) {
            to.u32(self.flush.into());
        }
        if present.contains(Extensions::RETH) {
            to.u64(self.reth.address);
            to.u32(self.reth.rkey.0);
            to.u32(self.reth.length);
        }
        if present.contains(Extensions::ATOMIC_ETH) {
            to.u64(self.atomic.address);
            to.u32(self.atomic.rkey.0);
            to.u64(self.atomic.operand);
            to.u64(self.atomic.compare);
        }
        if present.contains(Extensions::AETH) {
            to.u32(u32::from(u8::from(self.aeth.syndrome)) << 24 | self.aeth.msn & LOW_24);
        }
        if present.contains(Extensions::ATOMIC_ACK_ETH) {
            to.u64(self.original);
        }
        if present.contains(Extensions::EXTRA) {
            to.u32(self.extra);
        }
    }
}

/// The headers of a run of Middle packets, of READ responses, or of WRITEs to consecutive addresses,
/// encoded once.
#[derive(Clone)]
pub(crate) struct Template {
    /// Room for a BTH, an XRCETH and a RETH.
    bytes: [u8; 32],
    len: usize,
    psn: Psn,
    marks: u32,
    reth: Option<Reth>,
}

impl Template {
    /// Takes the first packet's headers. No packet of the run asks for an acknowledgement.
    #[inline]
    pub(crate) fn new(first: &Headers) -> Self {
        let mut packet = [0; 32 + ICRC_LEN];
        first.encode(0, &mut packet);
        let [bytes @ .., _, _, _, _] = packet;
        let reth = first.opcode.extensions().contains(Extensions::RETH).then_some(first.reth);
        Self { bytes, len: first.opcode.headers_len(), psn: first.psn, marks: first.marks(), reth }
    }

    /// Writes the current packet's headers to `out`, and returns what follows them.
    #[inline]
    pub(crate) fn encode<'a>(&self, out: &'a mut [u8]) -> &'a mut [u8] {
        Writer(out).put(self.bytes);
        Writer(&mut out[BTH_LEN - 4..]).u32(self.psn.get() | self.marks);
        if let Some(reth) = &self.reth {
            Writer(&mut out[self.len - RETH_LEN..]).u64(reth.address);
        }
        &mut out[self.len..]
    }

    /// Whether `packet` starts with the current packet's headers.
    #[inline(always)]
    pub(crate) fn matches(&self, packet: &[u8]) -> bool {
        let word = |bytes: &[u8], at: usize| Reader(&bytes[at..]).u32();
        let same = |at| word(packet, at) == word(&self.bytes, at);
        let reth_at = self.len - self.reth.map_or(0, |_| RETH_LEN);
        packet.len() >= self.len
            && same(0)
            && same(4)
            && word(packet, BTH_LEN - 4) == Ok(self.psn.get() | self.marks)
            && (reth_at == BTH_LEN || same(BTH_LEN))
            && self.reth.is_none_or(|reth| {
                Reader(&packet[reth_at..]).u64() == Ok(reth.address)
                    && same(reth_at + 8)
                    && same(reth_at + 12)
            })
    }

    /// Moves on to the next packet.
    #[inline]
    pub(crate) fn advance(&mut self) {
        self.psn += 1;
        if let Some(reth) = &mut self.reth {
            reth.address = reth.address.wrapping_add(reth.length.into());
        }
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    #[inline]
    fn take<T: FromBytes>(&mut self) -> Result<T, Malformed> {
        let (value, rest) = T::read_from_prefix(self.0).map_err(|_| Malformed::Truncated)?;
        self.0 = rest;
        Ok(value)
    }

    #[inline]
    fn u32(&mut self) -> Result<u32, Malformed> {
        self.take().map(U32::get)
    }

    #[inline]
    fn u64(&mut self) -> Result<u64, Malformed> {
        self.take().map(U64::get)
    }
}

struct Writer<'a>(&'a mut [u8]);

impl Writer<'_> {
    #[inline]
    fn put<T: IntoBytes + Immutable>(&mut self, value: T) {
        let (field, rest) = std::mem::take(&mut self.0).split_at_mut(size_of::<T>());
        field.copy_from_slice(value.as_bytes());
        self.0 = rest;
    }

    #[inline]
    fn u32(&mut self, value: u32) {
        self.put(U32::new(value));
    }

    #[inline]
    fn u64(&mut self, value: u64) {
        self.put(U64::new(value));
    }
}
