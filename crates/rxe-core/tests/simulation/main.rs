//! The engine in a deterministic simulator.
//!
//! `rig` is the simulator, and `model` checks random work in it. The rest are the tests.

#![allow(dead_code, unused_imports)]

mod arbitrary;
mod model;
mod rig;
mod seeds;
