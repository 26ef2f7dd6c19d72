//! What two rxe ends add to RoCEv2, once they have found each other.
//!
//! A requester offers the extension with a reserved bit of the BTH, which every other receiver
//! ignores. A responder that accepts sets that bit in its responses. Nothing else in this file is
//! sent to a peer that has not done its part of that.

use std::ops::Range;

use bitflags::bitflags;
use zerocopy::FromBytes;
use zerocopy::byteorder::big_endian::U32;

bitflags! {
    /// The reserved bits beside AckReq.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Marks: u8 {
        /// The offer, on requests until the first response. The acceptance, on every response.
        const RXE = 1;
        /// A request that has been sent before.
        const RESENT = 1 << 1;
        /// A READ request that goes on where the one before it ends, and shares its resource.
        const CONTINUES = 1 << 2;
        /// A SEND or WRITE for a responder that has accepted, which may therefore be filled.
        const ELASTIC = 1 << 3;
        /// It has [filler](super::fill) before its ICRC.
        const FILLED = 1 << 4;
        /// Its filler is an [ACK](super::rider).
        const CARRIES = 1 << 5;
    }
}

/// The payload of a sequence NAK: what has arrived beyond the missing packet.
///
/// It is a list of 32-bit numbers of PSNs. The first says how far past the NAK's PSN anything has
/// been seen. The others are the lengths of runs from that PSN on, missing and kept by turns.
#[derive(Clone, Copy, Debug)]
pub struct Report<'a> {
    /// How many PSNs from the NAK's on have either arrived or been lost.
    pub reach: u32,
    runs: &'a [U32],
}

/// Some PSNs, counted from a NAK's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stretch {
    /// They must be sent again.
    Missing(Range<u64>),
    /// The responder has them.
    Kept(Range<u64>),
}

impl<'a> Report<'a> {
    /// Reads a NAK's payload, if it has one.
    pub fn parse(payload: &'a [u8]) -> Option<Self> {
        let (reach, runs) = <[U32]>::ref_from_bytes(payload).ok()?.split_first()?;
        Some(Self { reach: reach.get(), runs })
    }

    /// The runs in order. They stop short of the reach if there was no room for all.
    pub fn stretches(self) -> impl Iterator<Item = Stretch> {
        let mut end = 0;
        self.runs.iter().enumerate().map(move |(index, len)| {
            let run = end..end + u64::from(len.get());
            end = run.end;
            if index % 2 == 0 { Stretch::Missing(run) } else { Stretch::Kept(run) }
        })
    }

    /// Replaces `out` with a report of at most `limit` bytes on the runs that are `kept`.
    pub fn write(
        reach: u32,
        kept: impl Iterator<Item = Range<u32>>,
        limit: usize,
        out: &mut Vec<u8>,
    ) {
        out.clear();
        out.extend(reach.to_be_bytes());
        let (mut kept, mut end) = (kept.peekable(), 0);
        while out.len() + 8 <= limit {
            let Some(mut run) = kept.next() else {
                return out.extend(reach.saturating_sub(end).to_be_bytes());
            };
            while let Some(next) = kept.next_if(|next| next.start <= run.end) {
                run.end = run.end.max(next.end);
            }
            out.extend([run.start - end, run.end - run.start].map(u32::to_be_bytes).as_flattened());
            end = run.end;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Stretch::*;
    use super::*;

    fn round_trip(limit: usize) -> Vec<Stretch> {
        let mut payload = Vec::new();
        Report::write(40, [1..5, 5..9, 7..8, 20..30].into_iter(), limit, &mut payload);
        let report = Report::parse(&payload).unwrap();
        assert!(report.reach == 40 && payload.len() <= limit);
        report.stretches().collect()
    }

    #[test]
    fn a_report_tells_every_run_or_as_many_of_the_first_as_fit() {
        let all = [Missing(0..1), Kept(1..9), Missing(9..20), Kept(20..30), Missing(30..40)];
        assert_eq!(round_trip(256), all);
        assert_eq!(round_trip(16), all[..2]);
    }
}
