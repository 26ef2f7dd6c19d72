//! Binding, listening, and finding the way to a peer.

use std::ffi::c_int;
use std::net::{Ipv4Addr, SocketAddr};

use libc::sockaddr;
use rxe_runtime::cm::Event;

use super::address;
use super::id::Id;
use super::sys::*;
use crate::call;
use crate::error::{Result, required};
use crate::handle::Handle;

impl Id {
    pub fn bind(&self, address: SocketAddr) -> Result {
        self.inner.bind(self.space, address)?;
        self.show_addresses()
    }

    fn ensure_bound(&self, address: SocketAddr) -> Result {
        self.inner.addresses()?.local.map_or_else(|| self.bind(address), |_| Ok(()))
    }

    fn resolve_address(
        &self,
        source: Option<SocketAddr>,
        peer: SocketAddr,
        timeout: c_int,
    ) -> Result {
        source.map_or(Ok(()), |source| self.ensure_bound(source))?;
        match self.inner.resolve(self.space, peer) {
            Ok(_) => {
                self.show_addresses()?;
                self.inner.seek(timeout.try_into().unwrap_or(0))?;
            }
            Err(error) if error.errno() == libc::EINVAL => return Err(error.into()),
            Err(error) => self.inner.raise(Event::AddressError(error)),
        }
        Ok(())
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_bind_addr(id: Handle<rdma_cm_id>, local: *const sockaddr) -> c_int {
    call::minus_one("rdma_bind_addr", || {
        // SAFETY: the program passes a whole address.
        id.get()?.bind(required(unsafe { address::read(local) }?, "addr")?).map(|()| 0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_listen(id: Handle<rdma_cm_id>, backlog: c_int) -> c_int {
    call::minus_one("rdma_listen", || {
        let id = id.get()?;
        id.ensure_bound((Ipv4Addr::UNSPECIFIED, 0).into())?;
        id.inner.listen(backlog.try_into().unwrap_or(0))?;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_resolve_addr(
    id: Handle<rdma_cm_id>,
    source: *const sockaddr,
    peer: *const sockaddr,
    timeout_ms: c_int,
) -> c_int {
    Id::step("rdma_resolve_addr", id, |id| {
        // SAFETY: the program passes whole addresses.
        let (source, peer) = unsafe { (address::read(source)?, address::read(peer)?) };
        id.resolve_address(source, required(peer, "dst_addr")?, timeout_ms).map(|()| true)
    })
}

/// The route is known with the address, so there is no timeout to keep.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn rdma_resolve_route(id: Handle<rdma_cm_id>, _timeout_ms: c_int) -> c_int {
    Id::step("rdma_resolve_route", id, |id| {
        id.show_path()?;
        id.inner.raise(Event::RouteResolved);
        Ok(true)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_get_src_port(id: Handle<rdma_cm_id>) -> u16 {
    call::null("rdma_get_src_port", || Ok(port(id.get()?.inner.addresses()?.local)))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_get_dst_port(id: Handle<rdma_cm_id>) -> u16 {
    call::null("rdma_get_dst_port", || Ok(port(id.get()?.inner.addresses()?.peer)))
}

fn port(address: Option<SocketAddr>) -> u16 {
    address.map_or(0, |address| address.port().to_be())
}
