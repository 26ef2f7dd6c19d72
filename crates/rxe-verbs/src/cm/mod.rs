//! Connections by address and port, as with [`std::net`].
//!
//! The connection manager exchanges what two queue pairs must know of each other, in the way that
//! Linux's `rdma_cm` does, so the other end may be any librdmacm program. Its ports are separate
//! from the host's TCP ports.
//!
//! ```
#![doc = include_str!("../../examples/echo.rs")]
//! ```

mod connection;
mod handshake;
mod listener;

pub use connection::Connection;
#[cfg(feature = "tokio")]
pub(crate) use handshake::Handshake;
pub use handshake::Options;
pub use listener::{ConnectRequest, Listener};

use std::net::{SocketAddr, ToSocketAddrs};

use crate::{Error, Result};

/// The first success of `attempt` on the addresses that a name stands for, or its last error.
pub(crate) fn first_that_works<T, E: From<Error>>(
    addresses: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> Result<T, E>,
) -> Result<T, E> {
    let addresses = addresses.to_socket_addrs();
    let mut outcome = Err(Error::invalid("the name stands for no address").into());
    for address in addresses.map_err(|error| Error::invalid(error.to_string()))? {
        outcome = attempt(address);
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}
