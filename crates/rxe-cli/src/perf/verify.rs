//! The data that the checking pass moves, which both ends can work out from a seed.

use std::iter;
use std::ops::Range;

use rxe_verbs::SharedRegion;

use super::{Error, Result};

/// Cuts a region of `len` bytes into messages: tiny ones, ones around every MTU, and ones of `size`.
pub(super) fn pieces(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    let lengths =
        [size, 1, 2, 3, 64, 255, 257, 511, 513, 1023, 1024, 1025, 2047, 2049, 4095, 4096, 4097];
    let (mut lengths, mut start) = (lengths.into_iter().cycle(), 0);
    iter::from_fn(move || {
        let piece = start..len.min(start + lengths.next()?);
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

/// SplitMix64, in which no word repeats, so data in the wrong place is noticed too.
pub(super) fn words(seed: u64) -> impl Iterator<Item = u64> {
    (1..).map(move |step: u64| {
        let mut word = seed.wrapping_add(step.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ word >> 31
    })
}

fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let words: Vec<_> = words(seed).take(len.div_ceil(8)).map(u64::to_le_bytes).collect();
    let mut bytes = words.into_flattened();
    bytes.truncate(len);
    bytes
}

pub(super) fn fill(region: &SharedRegion, seed: u64) -> Result<()> {
    Ok(region.write(0, &pattern(seed, region.len()))?)
}

pub(super) fn check(region: &SharedRegion, seed: u64) -> Result<()> {
    let (expected, mut found) = (pattern(seed, region.len()), vec![0; region.len()]);
    region.read(0, &mut found)?;
    if found == expected {
        return Ok(());
    }
    let at = iter::zip(&found, &expected).take_while(|(found, expected)| found == expected).count();
    same(&format!("byte {at}"), found[at].into(), expected[at].into())
}

pub(super) fn same(what: &str, found: u64, expected: u64) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    Err(Error::WrongData(format!("wrong data arrived: {what} is {found:#x}, not {expected:#x}")))
}

#[cfg(test)]
mod tests {
    use rxe_verbs::{Access, Device};

    use super::*;

    #[test]
    fn the_pieces_cover_every_byte_once() {
        for size in [1, 65536, 1 << 20] {
            let end = pieces(1 << 20, size)
                .try_fold(0, |at, piece| (piece.start == at).then_some(piece.end));
            assert_eq!(end, Some(1 << 20));
        }
    }

    #[test]
    fn one_wrong_bit_is_found_and_placed() {
        let pd = Device::options().embedded().open().unwrap().create_pd().unwrap();
        let region = pd.create_region(1001, Access::empty()).unwrap();
        fill(&region, 7).unwrap();
        check(&region, 7).unwrap();
        region.write(1000, &[pattern(7, 1001)[1000] ^ 1]).unwrap();
        assert!(
            matches!(check(&region, 7), Err(Error::WrongData(text)) if text.contains("byte 1000"))
        );
    }
}
