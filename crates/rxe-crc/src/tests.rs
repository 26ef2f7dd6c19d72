//! Every kernel that this processor has, against a CRC computed bit by bit.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::{iter, thread};

use super::*;

const SEED: u32 = 0x1234_5678;
/// The length of the widest vector.
const ALIGNMENTS: usize = if cfg!(target_arch = "x86_64") { 64 } else { 16 };
const UNTOUCHED: u8 = 0xee;

fn every_kernel() -> impl Iterator<Item = Crc> {
    arch::kernels().chain([portable as Kernel]).map(Crc)
}

fn reference(crc: u32, bytes: &[u8]) -> u32 {
    !bytes.iter().fold(!crc, |register, &byte| field::shift(register ^ u32::from(byte), 1))
}

/// A message that is longer than any with weights, and the CRC of each of its beginnings.
fn sample() -> (Vec<u8>, Vec<u32>) {
    let mut random = fastrand::Rng::with_seed(1);
    let message: Vec<u8> = iter::repeat_with(|| random.u8(..)).take(MAX_LEN + 16).collect();
    let mut crcs = vec![SEED];
    message.iter().for_each(|&byte| crcs.push(reference(crcs[crcs.len() - 1], &[byte])));
    (message, crcs)
}

/// Has `crc` complete a copy of `message` that lacks all from `split` on, at those offsets.
fn copy(crc: Crc, message: &[u8], split: usize, (from, to): (usize, usize)) -> u32 {
    let (head, tail) = message.split_at(split);
    let source = [&[0; ALIGNMENTS][..from], tail].concat();
    let margins = (&[UNTOUCHED; ALIGNMENTS][..to], &[UNTOUCHED; ALIGNMENTS][..]);
    let mut buffer = [margins.0, head, &vec![UNTOUCHED; tail.len()], margins.1].concat();
    // SAFETY: the source is a live buffer of its own.
    let result =
        unsafe { crc.copy_and_extend(SEED, &mut buffer[to..][..message.len()], &source[from..]) };
    assert!(buffer == [margins.0, message, margins.1].concat(), "a wrong copy");
    result
}

#[test]
fn the_reference_gives_the_standard_check_value() {
    assert_eq!(reference(0, b"123456789"), 0xcbf4_3926);
}

#[test]
fn every_kernel_agrees_with_the_reference_at_every_length_and_alignment() {
    let (message, crcs) = sample();
    for offset in 0..ALIGNMENTS {
        let buffer = [&[0; ALIGNMENTS][..offset], &message].concat();
        for (kernel, crc) in every_kernel().enumerate() {
            for (len, &expected) in crcs.iter().enumerate() {
                let result = crc.extend(SEED, &buffer[offset..][..len]);
                assert_eq!(result, expected, "kernel {kernel}, {len} bytes at {offset}");
            }
        }
    }
}

#[test]
fn every_kernel_copies_just_the_tail_at_every_length() {
    let (message, crcs) = sample();
    for (kernel, crc) in every_kernel().enumerate() {
        for (len, &expected) in crcs.iter().enumerate() {
            for split in [0, 12, 13, 28, 68, len].into_iter().filter(|&split| split <= len) {
                let result = copy(
                    crc,
                    &message[..len],
                    split,
                    (len % 61 % ALIGNMENTS, len % 59 % ALIGNMENTS),
                );
                assert_eq!(result, expected, "kernel {kernel}, {split} of {len} bytes in place");
            }
        }
    }
}

#[test]
fn every_kernel_copies_between_any_two_alignments() {
    let (message, crcs) = sample();
    for (kernel, crc) in every_kernel().enumerate() {
        for pair in 0..ALIGNMENTS * ALIGNMENTS {
            let offsets = (pair / ALIGNMENTS, pair % ALIGNMENTS);
            let result = copy(crc, &message[..296], 12, offsets);
            assert_eq!(result, crcs[296], "kernel {kernel}, {offsets:?}");
        }
    }
}

#[test]
fn the_crc_is_that_of_the_copy_while_the_original_changes() {
    let original = [const { AtomicU8::new(0) }; 284];
    let done = AtomicBool::new(false);
    let agrees = |crc: Crc| {
        let (mut message, tail) = ([0; 296], ptr::from_ref(&original[..]) as *const [u8]);
        // SAFETY: the original outlives the call.
        let result = unsafe { crc.copy_and_extend(0, &mut message, tail) };
        result == crc32fast::hash(&message)
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            for byte in original.iter().cycle().take_while(|_| !done.load(Relaxed)) {
                byte.fetch_add(1, Relaxed);
            }
        });
        let faulty = every_kernel().position(|crc| !(0..20_000).all(|_| agrees(crc)));
        done.store(true, Relaxed);
        assert_eq!(faulty, None, "the kernel in this place reads twice");
    });
}
