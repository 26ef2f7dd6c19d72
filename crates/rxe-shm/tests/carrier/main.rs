//! Rings in real shared memory, and neighbours with real bells.

#![cfg(not(loom))]

mod hostile;
mod neighbours;
mod ring;
