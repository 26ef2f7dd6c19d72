//! Both ends of a ring of shared memory, whose peer writes anything.

#![no_main]

#[path = "../../crates/rxe-shm/tests/carrier/hostile.rs"]
mod hostile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| hostile::run(bytes));
