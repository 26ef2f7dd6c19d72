//! Parsing, encoding and the ICRC.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rxe_fuzz::arbitrary::packet(bytes));
