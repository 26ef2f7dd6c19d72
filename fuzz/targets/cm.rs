//! Connection managers, fed arbitrary messages.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rxe_fuzz::arbitrary::managers::run(bytes));
