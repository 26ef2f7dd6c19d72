//! Carries packets between the processes of one host, through shared memory.
//!
//! The daemon gives two shards an [`Offer`] each: one sealed memory file with a [`ring`] each way,
//! and a bell to wake the other with. Each makes a [`Neighbour`] of it, and keeps that among its
//! [`Neighbours`]. Neither trusts the other: whatever one does to the memory or the bell, the
//! other loses at most the packets between them.
//!
//! This crate is internal to rxe; applications use `rxe-verbs`.

pub mod ring;

#[cfg(not(loom))]
mod bell;
#[cfg(not(loom))]
mod neighbour;
#[cfg(not(loom))]
mod neighbours;
#[cfg(not(loom))]
mod offer;
#[cfg(not(loom))]
mod trials;

#[cfg(not(loom))]
pub use {
    bell::Descriptor,
    neighbour::{MAX_STALL, Neighbour},
    neighbours::{Broker, Neighbours, Received},
    offer::{Offer, RING_LENS, Side},
};
