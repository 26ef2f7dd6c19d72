//! The side of a stream that waits.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use rxe_sockets::{Endpoint, Listener, Settings};

use super::Stream;
use crate::Device;
use crate::cm::first_that_works;

/// How many connections are completed ahead of the program. Up to 1,024 more wait their turn.
const BACKLOG: usize = 16;

/// Listens for [`Stream`]s. Dropping it resets those that were not accepted.
pub struct StreamListener(pub(super) Arc<Listener>);

crate::debug_with!(StreamListener: local_addr);

impl StreamListener {
    /// Listens on an address of `device`. Port 0 asks for a free one.
    ///
    /// An unspecified address covers every device of the same daemon, and `[::]` covers IPv4 too.
    pub fn bind(device: &Device, address: impl ToSocketAddrs) -> io::Result<Self> {
        let (stack, settings) = (device.stack()?, Settings { reuse: true, ..Settings::default() });
        first_that_works(address, |address| {
            let endpoint = Endpoint::bound(&stack, address, &settings)?;
            Ok(Self(endpoint.listen(BACKLOG, settings, Arc::default())?))
        })
    }

    /// The address and port that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.local_addr()
    }

    /// Waits for a connection.
    pub fn accept(&self) -> io::Result<Stream> {
        Ok(Stream::new(self.0.signal().wait(None, || self.0.accept())?))
    }

    /// The connections, without end, each waited for in turn.
    pub fn incoming(&self) -> impl Iterator<Item = io::Result<Stream>> {
        std::iter::repeat_with(|| self.accept())
    }
}

impl Drop for StreamListener {
    fn drop(&mut self) {
        self.0.close();
    }
}
