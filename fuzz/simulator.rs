//! The simulator, and the entry points that `cargo test` also runs on random input.

#[path = "../crates/rxe-core/tests/simulation/arbitrary/mod.rs"]
pub mod arbitrary;
#[path = "../crates/rxe-core/tests/simulation/rig/mod.rs"]
pub mod rig;
