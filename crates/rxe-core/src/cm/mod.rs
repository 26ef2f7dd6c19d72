//! The connection manager: InfiniBand's CM protocol with the IP addressing of Linux's `rdma_cm`.
//!
//! A [`Manager`] serves every device of a host. Applications' calls and received MADs go in;
//! [`Manager::poll_transmit`], [`Manager::poll_event`] and [`Manager::poll_timeout`] say what
//! follows from them.
//!
//! ```text
//!  active                              passive
//!  connect     --- REQ  -->  Requested
//!  Accepted    <-- REP  ---  accept          (or reject: REJ, and Rejected)
//!  establish   --- RTU  -->  Established
//!  disconnect  --- DREQ -->  Disconnected    (either side may start)
//!  Disconnected <- DREP ---  disconnect
//! ```

pub mod mad;
pub mod with_scope;

mod active;
mod backlog;
mod connection;
mod early;
mod ended;
mod ids;
mod manager;
mod outline;
mod passive;
mod ports;
mod teardown;
#[cfg(test)]
mod tests;
mod types;

pub use manager::{MAX_BACKLOG, Manager, Transmit};
pub use outline::Outline;
pub use types::{
    Binding, Device, Error, Event, Id, Offer, Path, PortSpace, RejectReason, Terms, Transport,
};

/// The Q_Key of QP 1.
pub const QKEY: u32 = 0x8001_0000;
/// The Q_Key of datagram services and multicast groups that choose no other.
pub const DATAGRAM_QKEY: u32 = 0x0123_4567;
