//! `librdmacm`. What is not offered is marked in `exports`.

pub mod address;
mod addrinfo;
mod channel;
mod connection;
mod delivery;
pub mod devices;
mod endpoint;
mod event;
mod id;
mod multicast;
mod options;
mod queues;
mod resolve;
mod sys;

pub use devices::Shared;
