//! Binding, listening, and finding the way to a peer.

use std::ffi::c_int;
use std::net::{Ipv4Addr, SocketAddr};

use libc::sockaddr;
use rxe_core::wire::DEFAULT_PKEY;
use rxe_runtime::cm::{Addresses, Event};

use super::address;
use super::devices::Shared;
use super::id::Id;
use super::sys::*;
use crate::call;
use crate::error::{Error, Result, required};
use crate::handle::{Handle, field};
use crate::sys::ibv_gid;

/// The selector for "exactly this value" in a path record.
const EXACTLY: u8 = 2;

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

    /// Brings the addresses and the device in the C structure up to date.
    pub fn show_addresses(&self) -> Result {
        let Addresses { local, peer, path } = self.inner.addresses()?;
        field!(self.c => route.addr.src_storage = address::write(local));
        field!(self.c => route.addr.dst_storage = address::write(peer));
        let Some(path) = path else { return Ok(()) };
        let device = Shared::open(self.inner.engine(), path.device.into())?;
        let sgid = ibv_gid { raw: path.route.source.0 };
        let dgid =
            peer.map_or_else(ibv_gid::default, |_| ibv_gid { raw: path.route.destination.0 });
        field!(self.c => route.addr.addr = rdma_ib_addr { sgid, dgid, pkey: DEFAULT_PKEY });
        // The program may have put a domain of its own there since the id got its device.
        if field!(self.c => verbs) != Handle::to(&device.context) {
            field!(self.c => verbs = Handle::to(&device.context));
            field!(self.c => pd = Handle::to(&device.pd));
        }
        field!(self.c => port_num = 1);
        self.held().device = Some(device);
        Ok(())
    }

    pub fn show_path(&self) -> Result {
        let Addresses { peer: Some(_), path: Some(path), .. } = self.inner.addresses()? else {
            return Err(Error::invalid("the peer's address has not been resolved"));
        };
        let record = ibv_sa_path_rec {
            dgid: ibv_gid { raw: path.route.destination.0 },
            sgid: ibv_gid { raw: path.route.source.0 },
            hop_limit: path.route.hop_limit,
            traffic_class: path.route.traffic_class,
            reversible: 1,
            numb_path: 1,
            pkey: DEFAULT_PKEY,
            mtu_selector: EXACTLY,
            mtu: path.mtu.code(),
            packet_life_time_selector: EXACTLY,
            packet_life_time: path.ack_timeout.saturating_sub(1),
            ..Default::default()
        };
        // SAFETY: the record is the id's own, and the C API forbids reading it during this call.
        unsafe { self.path.as_ptr().write(record) };
        field!(self.c => route.path_rec = self.path.as_ptr());
        field!(self.c => route.num_paths = 1);
        Ok(())
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_bind_addr(id: Handle<Id>, local: *const sockaddr) -> c_int {
    call::minus_one("rdma_bind_addr", || {
        // SAFETY: the program passes a whole address.
        id.get()?.bind(required(unsafe { address::read(local) }?, "addr")?).map(|()| 0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_listen(id: Handle<Id>, backlog: c_int) -> c_int {
    call::minus_one("rdma_listen", || {
        let id = id.get()?;
        id.ensure_bound((Ipv4Addr::UNSPECIFIED, 0).into())?;
        id.inner.listen(backlog.try_into().unwrap_or(0))?;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_resolve_addr(
    id: Handle<Id>,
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
pub extern "C-unwind" fn rdma_resolve_route(id: Handle<Id>, _timeout_ms: c_int) -> c_int {
    Id::step("rdma_resolve_route", id, |id| {
        id.show_path()?;
        id.inner.raise(Event::RouteResolved);
        Ok(true)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_get_src_port(id: Handle<Id>) -> u16 {
    call::null("rdma_get_src_port", || Ok(port(id.get()?.inner.addresses()?.local)))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_get_dst_port(id: Handle<Id>) -> u16 {
    call::null("rdma_get_dst_port", || Ok(port(id.get()?.inner.addresses()?.peer)))
}

fn port(address: Option<SocketAddr>) -> u16 {
    address.map_or(0, |address| address.port().to_be())
}
