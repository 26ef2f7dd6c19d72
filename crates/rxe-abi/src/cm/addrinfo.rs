//! `rdma_getaddrinfo`: the C library's name lookup, with a port space and a queue pair type added.

use std::ffi::{c_char, c_int};
use std::net::SocketAddr;
use std::ptr;

use libc::{sockaddr, sockaddr_storage, socklen_t};

use super::address;
use super::sys::*;
use crate::call;
use crate::error::{Error, Result, required};
use crate::handle::Out;
use crate::sys::{IBV_QPT_RC, IBV_QPT_UD};

unsafe extern "C-unwind" {
    fn getaddrinfo(
        node: *const c_char,
        service: *const c_char,
        hints: *const libc::addrinfo,
        list: *mut *mut libc::addrinfo,
    ) -> c_int;
}

/// An answer, with the addresses that it points to.
#[repr(C)]
struct Answer {
    c: rdma_addrinfo,
    source: sockaddr_storage,
    destination: sockaddr_storage,
}

/// Returns 0, or -1 with `errno`, or the `EAI_` code of a failed lookup.
///
/// The lookup is the program's own, as in librdmacm: the thread can be cancelled there, so nothing
/// that is held across it has a destructor.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_getaddrinfo(
    node: *const c_char,
    service: *const c_char,
    hints: Option<&rdma_addrinfo>,
    result: Out<'_, *mut rdma_addrinfo>,
) -> c_int {
    let (name, named) = ("rdma_getaddrinfo", !node.is_null() || !service.is_null());
    let given = call::run(name, || {
        let result = required(result, "res")?;
        if !named && hints.is_none() {
            return Err(Error::invalid("node, service and hints are all null"));
        }
        let hints = hints.copied().unwrap_or_default();
        // SAFETY: an address in the hints is as long as they say.
        let (source, destination) = unsafe {
            (
                hinted(hints.ai_src_addr, hints.ai_src_len)?,
                hinted(hints.ai_dst_addr, hints.ai_dst_len)?,
            )
        };
        Ok((result, hints, source, destination))
    });
    let Ok((result, hints, mut source, mut destination)) = given else { return -1 };
    if named {
        // SAFETY: both are null or C strings.
        match unsafe { look_up(node, service, &hints) } {
            Ok(found) if hints.ai_flags & RAI_PASSIVE != 0 => source = found,
            Ok(found) => destination = found,
            Err(code) => return code,
        }
    }
    rxe_check::Call::go_on();
    call::minus_one(name, || {
        result.write(answer(&hints, source, destination));
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_freeaddrinfo(mut list: *mut rdma_addrinfo) {
    while !list.is_null() {
        // SAFETY: each entry was made by `answer`, and the program is done with it.
        list = unsafe { Box::from_raw(list.cast::<Answer>()) }.c.ai_next;
    }
}

unsafe fn hinted(address: *const sockaddr, len: socklen_t) -> Result<Option<SocketAddr>> {
    // SAFETY: the caller's promise.
    if len == 0 { Ok(None) } else { unsafe { address::read(address) } }
}

/// The first address for a name, or the C library's code for why there is none.
unsafe fn look_up(
    node: *const c_char,
    service: *const c_char,
    hints: &rdma_addrinfo,
) -> std::result::Result<Option<SocketAddr>, c_int> {
    let flag = |ours, theirs| if hints.ai_flags & ours == 0 { 0 } else { theirs };
    // SAFETY: zeros are valid hints, the strings are the caller's, and the list is read only
    // between a successful lookup and freeing it.
    unsafe {
        let mut wanted: libc::addrinfo = std::mem::zeroed();
        wanted.ai_flags =
            flag(RAI_PASSIVE, libc::AI_PASSIVE) | flag(RAI_NUMERICHOST, libc::AI_NUMERICHOST);
        wanted.ai_family = hints.ai_family;
        wanted.ai_socktype = if is_datagram(hints) { libc::SOCK_DGRAM } else { libc::SOCK_STREAM };
        let mut list = ptr::null_mut();
        match getaddrinfo(node, service, &wanted, &mut list) {
            0 => {}
            code => return Err(code),
        }
        let found = address::read((*list).ai_addr).map_err(|_| libc::EAI_FAMILY);
        libc::freeaddrinfo(list);
        found
    }
}

fn is_datagram(hints: &rdma_addrinfo) -> bool {
    matches!(hints.ai_port_space, RDMA_PS_UDP | RDMA_PS_IPOIB) || hints.ai_qp_type == IBV_QPT_UD
}

fn answer(
    hints: &rdma_addrinfo,
    source: Option<SocketAddr>,
    destination: Option<SocketAddr>,
) -> *mut rdma_addrinfo {
    let (qp_type, space) =
        if is_datagram(hints) { (IBV_QPT_UD, RDMA_PS_UDP) } else { (IBV_QPT_RC, RDMA_PS_TCP) };
    let or_default = |hinted, default| if hinted == 0 { default } else { hinted };
    let answer = Box::leak(Box::new(Answer {
        c: rdma_addrinfo::default(),
        source: address::write(source),
        destination: address::write(destination),
    }));
    let place = |address, storage: *mut sockaddr_storage| match address {
        Some(SocketAddr::V4(_)) => (storage.cast(), size_of::<libc::sockaddr_in>() as socklen_t),
        Some(SocketAddr::V6(_)) => (storage.cast(), size_of::<libc::sockaddr_in6>() as socklen_t),
        None => (ptr::null_mut(), 0),
    };
    let c = &mut answer.c;
    c.ai_flags = hints.ai_flags;
    c.ai_family = match destination.or(source) {
        Some(SocketAddr::V4(_)) => libc::AF_INET,
        Some(SocketAddr::V6(_)) => libc::AF_INET6,
        None => hints.ai_family,
    };
    c.ai_qp_type = or_default(hints.ai_qp_type, qp_type);
    c.ai_port_space = or_default(hints.ai_port_space, space);
    (c.ai_src_addr, c.ai_src_len) = place(source, &raw mut answer.source);
    (c.ai_dst_addr, c.ai_dst_len) = place(destination, &raw mut answer.destination);
    ptr::from_mut(answer).cast()
}
