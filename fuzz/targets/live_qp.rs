//! A working queue pair, fed arbitrary packets.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rxe_fuzz::arbitrary::live_qp::run(bytes));
