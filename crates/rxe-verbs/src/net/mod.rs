//! Byte streams over RDMA, used as [`std::net`]'s TCP types are.
//!
//! They speak the protocol of rdma-core's rsockets, so the other end may be a C program that calls
//! `rsocket`, or any TCP program under `librspreload`. Their ports are the connection manager's.
//!
//! ```
#![doc = include_str!("../../examples/stream.rs")]
//! ```
//!
//! With the feature `tokio`, a [`Stream`] is `AsyncRead` and `AsyncWrite` too.

#[cfg(feature = "tokio")]
mod asynchronous;
mod listener;
mod stream;

use std::io;
use std::sync::Arc;

pub use listener::StreamListener;
use rxe_sockets::Stack;
pub use stream::Stream;

use crate::{Device, Error, lock};

impl Device {
    fn stack(&self) -> io::Result<Arc<Stack>> {
        self.context.check_process().map_err(Error::runtime)?;
        let mut shared = lock(&self.sockets);
        let stack = shared.upgrade().map_or_else(|| Stack::new(self.context.engine()), Ok)?;
        *shared = Arc::downgrade(&stack);
        Ok(stack)
    }
}
