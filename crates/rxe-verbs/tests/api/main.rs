//! The public API, on embedded devices: real sockets and threads, with no privileges.

mod rig;

mod devices;
mod mappings;
mod memory;
mod ownership;
mod queues;
mod threads;
mod transfers;
