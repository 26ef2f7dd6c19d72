//! Has the verbs library answer RDMA netlink, and makes its local sockets pass for netlink's.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::{sockaddr, socklen_t};

use crate::{from_verbs, redirect};

/// The length of a `sockaddr_nl`: a family, padding, a port and groups.
const ADDRESS_LEN: usize = 12;
/// How the name of the verbs library's end goes on after its family.
const PEER_NAME: &[u8] = b"\0r\0\0\0\0";

/// Until this is set, no call here does anything but go on to the C library.
static OPENED: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
unsafe extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    if (domain, protocol) == (libc::AF_NETLINK, libc::NETLINK_RDMA)
        && redirect::chosen_root().is_some()
        // SAFETY: that is the function's type.
        && let Some(open) = unsafe { from_verbs::<extern "C" fn(_) -> _>(c"verbs_rxe_netlink") }
    {
        OPENED.store(true, Relaxed);
        return open(kind);
    }
    real!(socket: extern "C" fn(c_int, c_int, c_int) -> c_int)(domain, kind, protocol)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bind(fd: c_int, address: *const sockaddr, len: socklen_t) -> c_int {
    let real = real!(bind: unsafe extern "C" fn(c_int, *const sockaddr, socklen_t) -> c_int);
    // SAFETY: the arguments are the caller's own.
    if is_ours(fd) { 0 } else { unsafe { real(fd, address, len) } }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getsockname(fd: c_int, out: *mut sockaddr, len: *mut socklen_t) -> c_int {
    let real =
        real!(getsockname: unsafe extern "C" fn(c_int, *mut sockaddr, *mut socklen_t) -> c_int);
    if out.is_null() || len.is_null() || !is_ours(fd) {
        // SAFETY: the arguments are the caller's own.
        return unsafe { real(fd, out, len) };
    }
    let mut name = [0; ADDRESS_LEN];
    name[..2].copy_from_slice(&(libc::AF_NETLINK as u16).to_ne_bytes());
    name[4..8].copy_from_slice(&std::process::id().to_ne_bytes());
    // SAFETY: the caller's buffer has `*len` bytes.
    unsafe {
        out.cast::<u8>().copy_from(name.as_ptr(), ADDRESS_LEN.min(*len as usize));
        *len = ADDRESS_LEN as socklen_t;
    }
    0
}

fn is_ours(fd: c_int) -> bool {
    let (mut peer, mut len) = ([0_u8; ADDRESS_LEN], ADDRESS_LEN as socklen_t);
    // SAFETY: the kernel writes at most `len` bytes.
    OPENED.load(Relaxed)
        && unsafe { libc::getpeername(fd, peer.as_mut_ptr().cast(), &mut len) } == 0
        && len as usize == ADDRESS_LEN
        && peer[..2] == (libc::AF_UNIX as u16).to_ne_bytes()
        && peer[2..].starts_with(PEER_NAME)
}
