//! Multicast groups.

use std::ffi::{c_int, c_void};

use libc::sockaddr;
use rxe_core::Gid;

use super::address;
use super::id::Id;
use super::sys::*;
use crate::call;
use crate::error::{Error, Result, offered, required};
use crate::handle::Handle;

unsafe fn group(address: *const sockaddr) -> Result<Gid> {
    // SAFETY: the program passes a whole address.
    Ok(required(unsafe { address::read(address) }?, "addr")?.ip().into())
}

fn join(id: &Id, group: Gid, send_only: bool, context: *mut c_void) -> Result<bool> {
    id.inner.join(group, send_only, context as usize)?;
    Ok(true)
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_join_multicast(
    id: Handle<rdma_cm_id>,
    address: *const sockaddr,
    context: *mut c_void,
) -> c_int {
    Id::step("rdma_join_multicast", id, |id| {
        // SAFETY: the address is the caller's.
        join(id, unsafe { group(address) }?, false, context)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_join_multicast_ex(
    id: Handle<rdma_cm_id>,
    attr: Option<&rdma_cm_join_mc_attr_ex>,
    context: *mut c_void,
) -> c_int {
    const BOTH: u32 = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;
    Id::step("rdma_join_multicast_ex", id, |id| {
        let attr = required(attr, "mc_join_attr")?;
        offered(attr.comp_mask, BOTH)?;
        let send_only = match (attr.comp_mask, attr.join_flags) {
            (BOTH, RDMA_MC_JOIN_FLAG_FULLMEMBER) => false,
            (BOTH, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER) => true,
            _ => return Err(Error::invalid("it needs both an address and one join flag")),
        };
        // SAFETY: the address is the caller's.
        join(id, unsafe { group(attr.addr) }?, send_only, context)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_leave_multicast(
    id: Handle<rdma_cm_id>,
    address: *const sockaddr,
) -> c_int {
    call::minus_one("rdma_leave_multicast", || {
        // SAFETY: the address is the caller's.
        let (id, group) = (id.get()?, unsafe { group(address) }?);
        match id.with_qp(|qp| id.inner.leave(group, qp))? {
            true => Ok(0),
            false => Err(Error::new(libc::EADDRNOTAVAIL, format!("{group} has not been joined"))),
        }
    })
}
