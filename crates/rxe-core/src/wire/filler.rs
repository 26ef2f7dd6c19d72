//! Filler, with which packets for another rxe cross the kernel's network stack together.
//!
//! It lies between the pad and the ICRC, and ends with its own length in 32 bits. Zeros before that
//! give packets one length, so that they can share a batch. An ACK's headers there save it a packet.

use super::{BTH_LEN, ICRC_LEN, Malformed, Marks, Opcode};

/// Where the BTH has the marks.
const MARKS_AT: usize = 8;
const COUNT_LEN: usize = 4;
/// The length of an ACK, and so of filler that carries one.
pub const ACK_LEN: usize = BTH_LEN + 4 + ICRC_LEN;

/// Whether the receiver of a whole `packet` is known to understand filler.
#[inline]
pub fn is_elastic(packet: &[u8]) -> bool {
    let (Some(&opcode), Some(&marks)) = (packet.first(), packet.get(MARKS_AT)) else {
        return false;
    };
    let is_response = Opcode(opcode).operation().is_response();
    let sign = if is_response { Marks::RXE } else { Marks::ELASTIC };
    Marks::from_bits_truncate(marks).contains(sign) && packet.len().is_multiple_of(COUNT_LEN)
}

/// Writes an [elastic](is_elastic) `packet` to `out`, all but its ICRC, with the filler that it takes.
///
/// # Panics
///
/// Unless `out` is as long as the packet, or longer by whole words.
#[inline]
pub fn fill(packet: &[u8], out: &mut [u8]) {
    let len = out.len() - packet.len();
    let (body, rest) = out.split_at_mut(packet.len() - ICRC_LEN);
    body.copy_from_slice(&packet[..body.len()]);
    if len > 0 {
        let (zeros, count) = rest[..len].split_at_mut(len - COUNT_LEN);
        zeros.fill(0);
        count.copy_from_slice(&(len as u32).to_be_bytes());
        body[MARKS_AT] |= Marks::FILLED.bits();
    }
}

/// Makes an [elastic](is_elastic) packet and the ACK that follows it in `both` one packet, all but
/// for its ICRC.
///
/// # Panics
///
/// If `both` is too short for two such packets.
#[inline]
pub fn carry(both: &mut [u8]) {
    let (ack, icrc) = (both.len() - ACK_LEN, both.len() - ICRC_LEN);
    both.copy_within(ack..icrc, ack - ICRC_LEN);
    both[icrc - COUNT_LEN..icrc].copy_from_slice(&(ACK_LEN as u32).to_be_bytes());
    both[MARKS_AT] |= (Marks::FILLED | Marks::CARRIES).bits();
}

/// The packet that a whole `packet` [carries](carry), with something else in place of an ICRC.
#[inline]
pub fn rider(packet: &[u8]) -> Option<&[u8]> {
    let marks = Marks::from_bits_truncate(*packet.get(MARKS_AT)?);
    let len = marks.contains(Marks::FILLED | Marks::CARRIES).then_some(packet.len())?;
    packet.get(len.checked_sub(ACK_LEN + ICRC_LEN)?..len - ICRC_LEN)
}

/// How much filler a packet has that is marked as having some, given what follows its headers.
#[inline]
pub(super) fn len(rest: &[u8]) -> Result<usize, Malformed> {
    let [a, b, c, d, ..] =
        *rest.last_chunk::<{ COUNT_LEN + ICRC_LEN }>().ok_or(Malformed::Truncated)?;
    Ok((u32::from_be_bytes([a, b, c, d]) as usize).min(rest.len()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{Headers, Operation, Packet, Service};
    use crate::{Psn, Qpn};

    fn packet(operation: Operation, marks: Marks, payload: &[u8]) -> Vec<u8> {
        let opcode = Opcode::only(Service::Rc, operation);
        let headers = Headers { marks, ..Headers::new(opcode, Qpn::new(77), Psn::new(5)) };
        let mut bytes = vec![0xee; headers.packet_len(payload.len())];
        Packet { headers, payload }.encode(&mut bytes);
        bytes
    }

    #[test]
    fn filler_and_a_rider_leave_a_packet_as_it_was() {
        let ack = packet(Operation::Ack, Marks::RXE, &[]);
        for len in 0..9 {
            let plain = packet(Operation::Send, Marks::ELASTIC, &b"payload!"[..len]);
            for more in [0, 4, 8, 400] {
                let mut filled = vec![0xdd; plain.len() + more];
                fill(&plain, &mut filled);
                assert_eq!((Packet::parse(&filled), rider(&filled)), (Packet::parse(&plain), None));
            }
            let mut both = [&plain[..], &ack].concat();
            carry(&mut both);
            assert_eq!(Packet::parse(&both), Packet::parse(&plain));
            assert_eq!(rider(&both).map(Packet::parse), Some(Packet::parse(&ack)));
        }
    }

    #[test]
    fn an_offer_is_not_elastic() {
        let elastic = |operation, marks| is_elastic(&packet(operation, marks, &[]));
        assert!(elastic(Operation::Send, Marks::ELASTIC) && elastic(Operation::Ack, Marks::RXE));
        assert!(!elastic(Operation::Send, Marks::RXE) && !elastic(Operation::Ack, Marks::empty()));
    }

    #[test]
    fn filler_that_is_longer_than_its_packet_is_refused() {
        for count in [&[][..], &5_u32.to_be_bytes(), &u32::MAX.to_be_bytes()] {
            let bytes = packet(Operation::Send, Marks::FILLED | Marks::CARRIES, count);
            assert_eq!((Packet::parse(&bytes), rider(&bytes)), (Err(Malformed::Truncated), None));
        }
    }
}
