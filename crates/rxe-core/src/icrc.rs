//! The invariant CRC: CRC-32 over a packet and its IP and UDP headers, with the fields that
//! routers change read as all ones.
//!
//! It covers the IPv4 Identification, which a UDP socket does not show. A CRC is linear, so the
//! check tries the likely value and otherwise solves for it: the packet is good only if those 16
//! bits explain the whole difference.

use rxe_crc::Crc;
use rxe_crc::field::{ONE, multiply, shift};

use crate::batch::Batch;
use crate::counters::Counter;
pub use crate::envelope::{Envelope, IpFields};
use crate::memory::{Fault, Span};
use crate::wire::{BTH_LEN, ICRC_LEN, MAX_PACKET_LEN};

/// The BTH byte that holds the congestion bits.
const BTH_MASKED_BYTE: usize = 4;
/// The bytes from the start of the IPv4 Identification to the end of the UDP header.
const ID_TO_BTH: usize = 16 + 8;

const _: () = assert!(MAX_PACKET_LEN <= rxe_crc::MAX_LEN);

/// The part of the ICRC that packets with one envelope and length share.
#[derive(Clone, Copy, Debug)]
pub struct Icrc {
    /// The CRC up to the BTH, with an Identification of 0.
    prefix: u32,
    ipv4: bool,
    crc: Crc,
}

impl Icrc {
    /// Prepares for packets of `packet_len` bytes, from the BTH to the ICRC inclusive.
    pub fn new(envelope: &Envelope, packet_len: usize) -> Self {
        // Eight bytes of ones stand where InfiniBand has its local route header.
        let mut bytes = [0xff; 8 + Envelope::MAX_HEADERS_LEN];
        let masked = IpFields { id: 0, traffic_class: 0xff, hop_limit: 0xff };
        let [_, _, _, _, _, _, _, _, room @ ..] = &mut bytes;
        let headers = envelope.write_headers(masked, packet_len, room);
        let (len, ipv4) = (headers.len(), headers[0] >> 4 == 4);
        let checksum_or_flow_label = if ipv4 { 10..12 } else { 1..4 };
        headers[checksum_or_flow_label].fill(0xff);
        headers[len - 2..].fill(0xff);
        let crc = Crc::fastest();
        Self { prefix: crc.extend(0, &bytes[..8 + len]), ipv4, crc }
    }

    /// Writes the ICRC to the last four bytes of `packet`, which will travel with that IPv4
    /// Identification.
    ///
    /// # Panics
    ///
    /// If `packet` is shorter than a BTH and an ICRC.
    #[inline(always)]
    pub fn seal(&self, ipv4_id: u16, packet: &mut [u8]) {
        let (body, icrc) = packet.split_at_mut(packet.len() - ICRC_LEN);
        icrc.copy_from_slice(&self.compute(ipv4_id, body).to_le_bytes());
    }

    /// Like [`seal`](Self::seal), for a packet that has its headers and gets its `payload` in the
    /// same pass.
    #[inline(always)]
    pub(crate) fn fill_and_seal(
        &self,
        ipv4_id: u16,
        packet: &mut [u8],
        payload: Span<'_>,
    ) -> Result<(), Fault> {
        let (body, icrc) = packet.split_at_mut(packet.len() - ICRC_LEN);
        let crc = payload.read_with_crc(body, self.crc, self.before(ipv4_id, body))?;
        icrc.copy_from_slice(&crc.to_le_bytes());
        Ok(())
    }

    /// Checks `packet`, and returns the IPv4 Identification that it travelled with. A
    /// right guess at that is only quicker.
    #[inline(always)]
    pub fn verify(&self, likely_id: u16, packet: &[u8]) -> Result<u16, Counter> {
        if packet.len() > MAX_PACKET_LEN {
            return Err(Counter::Oversized);
        }
        let (body, icrc) = packet
            .split_last_chunk::<ICRC_LEN>()
            .filter(|(body, _)| body.len() >= BTH_LEN)
            .ok_or(Counter::Truncated)?;
        match self.compute(likely_id, body) ^ u32::from_le_bytes(*icrc) {
            0 => Ok(likely_id),
            difference if self.ipv4 => u16::try_from(rewind(difference, ID_TO_BTH + body.len()))
                .map(|bits| likely_id ^ bits.swap_bytes())
                .map_err(|_| Counter::BadIcrc),
            _ => Err(Counter::BadIcrc),
        }
    }

    #[inline(always)]
    fn compute(&self, ipv4_id: u16, body: &[u8]) -> u32 {
        self.crc.extend(self.before(ipv4_id, body), body)
    }

    /// The CRC up to the BTH that starts `body`.
    #[inline(always)]
    fn before(&self, ipv4_id: u16, body: &[u8]) -> u32 {
        let [high, low] = if self.ipv4 { ipv4_id.to_be_bytes() } else { [0, 0] };
        let id = ID_HIGH[usize::from(high)] ^ ID_LOW[usize::from(low)];
        // Starting from a register that makes up for the masked byte lets the whole packet go
        // through the CRC in one piece, as it is.
        let mask = BEFORE_BTH[usize::from(!body[BTH_MASKED_BYTE])];
        self.prefix ^ id ^ mask
    }
}

/// Checks each packet of a batch, and yields it with its IPv4 Identification or says why not.
#[inline]
pub fn verify_batch(batch: Batch<'_>) -> Verifier<'_> {
    let envelope = Envelope::from(&batch);
    let segment_len = batch.segment_len.min(batch.bytes.len()).max(1);
    let icrc = Icrc::new(&envelope, segment_len);
    // Segmentation numbers a batch's packets 0, 1, 2 and so on.
    Verifier { rest: Some(batch.bytes), segment_len, envelope, icrc, likely_id: 0 }
}

/// The packets of a batch that have not been checked yet.
#[derive(Clone)]
pub struct Verifier<'a> {
    /// `None` at the end: an empty datagram is a packet too.
    rest: Option<&'a [u8]>,
    segment_len: usize,
    envelope: Envelope,
    icrc: Icrc,
    likely_id: u16,
}

impl<'a> Verifier<'a> {
    /// Those that are left, for a look at their headers.
    #[inline]
    pub(crate) fn unverified(&self) -> impl Iterator<Item = &'a [u8]> {
        self.rest.unwrap_or_default().chunks(self.segment_len)
    }

    /// Moves past the next packet if it is good and `accept` then takes it.
    #[inline(always)]
    pub(crate) fn take_if(&mut self, accept: impl FnOnce(&[u8]) -> bool) -> bool {
        match self.peek() {
            Some((packet, Ok(id))) if accept(packet) => self.pass(packet, id),
            _ => return false,
        }
        true
    }

    #[inline(always)]
    fn peek(&self) -> Option<(&'a [u8], Result<u16, Counter>)> {
        let rest = self.rest?;
        let (packet, icrc) = match rest.get(..self.segment_len) {
            Some(packet) => (packet, self.icrc),
            None => (rest, Icrc::new(&self.envelope, rest.len())),
        };
        Some((packet, icrc.verify(self.likely_id, packet)))
    }

    #[inline(always)]
    fn pass(&mut self, packet: &[u8], id: u16) {
        self.rest = self.rest.map(|rest| &rest[packet.len()..]).filter(|rest| !rest.is_empty());
        self.likely_id = id.wrapping_add(1);
    }
}

impl<'a> Iterator for Verifier<'a> {
    type Item = Result<(&'a [u8], u16), Counter>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let (packet, id) = self.peek()?;
        self.pass(packet, id.unwrap_or(self.likely_id));
        Some(id.map(|id| (packet, id)))
    }
}

/// What each value of a byte amounts to in the register, `distance` bytes from the byte's start.
const fn effects(distance: isize) -> [u32; 256] {
    let factor = shift(ONE, distance);
    let (mut table, mut byte) = ([0; 256], 0);
    while byte < table.len() {
        table[byte] = multiply(factor, byte as u32);
        byte += 1;
    }
    table
}

/// The factors that undo 0, `step`, 2 * `step` and so on bytes.
const fn rewinds<const N: usize>(step: isize) -> [u32; N] {
    let factor = shift(ONE, -step);
    let (mut table, mut n) = ([ONE; N], 1);
    while n < N {
        table[n] = multiply(table[n - 1], factor);
        n += 1;
    }
    table
}

static ID_HIGH: [u32; 256] = effects(ID_TO_BTH as isize);
static ID_LOW: [u32; 256] = effects(ID_TO_BTH as isize - 1);
static BEFORE_BTH: [u32; 256] = effects(-(BTH_MASKED_BYTE as isize));
static REWIND_FINE: [u32; 64] = rewinds(1);
static REWIND_COARSE: [u32; (ID_TO_BTH + MAX_PACKET_LEN) / 64 + 1] = rewinds(64);

/// The difference in the register that becomes `difference` after `bytes` more bytes.
fn rewind(difference: u32, bytes: usize) -> u32 {
    multiply(multiply(difference, REWIND_COARSE[bytes / 64]), REWIND_FINE[bytes % 64])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn envelope(source: &str, destination: &str) -> Envelope {
        let gid = |text: &str| text.parse::<std::net::IpAddr>().unwrap().into();
        Envelope {
            source: gid(source),
            destination: gid(destination),
            source_port: 0xc000,
            destination_port: 4791,
        }
    }

    #[test]
    fn known_packets_get_their_known_icrcs() {
        let mut packet = *b"\x04\x30\xff\xff\0\0\0\x11\x80\0\0\x01hello\0\0\0....";
        Icrc::new(&envelope("192.0.2.1", "192.0.2.2"), packet.len()).seal(0x1234, &mut packet);
        assert_eq!(packet[20..], [0x56, 0xf9, 0xeb, 0xb8]);
        Icrc::new(&envelope("2001:db8::1", "2001:db8::2"), packet.len()).seal(7, &mut packet);
        assert_eq!(packet[20..], [0x13, 0x30, 0xf6, 0x02]);
    }

    #[test]
    fn no_single_flipped_bit_passes_for_another_identification() {
        // A bit's effect depends on its distance from the Identification alone, so the longest
        // packet stands for all.
        let mut packet = vec![0x5a; MAX_PACKET_LEN];
        let icrc = Icrc::new(&envelope("192.0.2.1", "192.0.2.2"), packet.len());
        icrc.seal(0xbeef, &mut packet);
        assert_eq!(icrc.verify(0, &packet), Ok(0xbeef));
        for bit in (0..packet.len() * 8).filter(|bit| bit / 8 != BTH_MASKED_BYTE) {
            packet[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(icrc.verify(0, &packet), Err(Counter::BadIcrc), "bit {bit}");
            packet[bit / 8] ^= 1 << (bit % 8);
        }
    }
}
