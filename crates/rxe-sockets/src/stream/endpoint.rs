//! A stream socket that neither listens nor connects yet.

use std::net::SocketAddr;
use std::sync::Arc;

use rxe_core::cm::PortSpace;
use rxe_runtime::cm::Id;

use crate::{Result, Settings, Stack};

/// An address, or the lack of one, from which to listen or connect.
pub struct Endpoint {
    pub(crate) id: Id,
    pub(crate) stack: Arc<Stack>,
}

impl Endpoint {
    /// One that takes any address and port when it connects.
    pub fn new(stack: &Arc<Stack>) -> Result<Self> {
        Ok(Self { id: Id::new(stack.channel())?, stack: Arc::clone(stack) })
    }

    /// One that has claimed a port.
    pub fn bound(stack: &Arc<Stack>, address: SocketAddr, settings: &Settings) -> Result<Self> {
        let endpoint = Self::new(stack)?;
        endpoint.id.configure(|options| {
            (options.reuse, options.v6_only) = (settings.reuse, settings.v6_only);
        })?;
        endpoint.id.bind(PortSpace::Tcp, address)?;
        Ok(endpoint)
    }

    /// Its address, if it has one.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.id.addresses().ok()?.local
    }
}
