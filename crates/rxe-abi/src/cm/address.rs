//! Socket addresses between C and Rust.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};

use libc::{sockaddr, sockaddr_in, sockaddr_in6, sockaddr_storage};

use crate::error::{Error, Result};

/// Reads an address. Null and `AF_UNSPEC` are none.
///
/// # Safety
///
/// Unless null, `address` must point to a whole address of the family that it names.
pub unsafe fn read(address: *const sockaddr) -> Result<Option<SocketAddr>> {
    if address.is_null() {
        return Ok(None);
    }
    // SAFETY: the caller's promise. Every address starts with its family.
    unsafe {
        match address.cast::<libc::sa_family_t>().read_unaligned().into() {
            libc::AF_UNSPEC => Ok(None),
            libc::AF_INET => {
                let c = address.cast::<sockaddr_in>().read_unaligned();
                let ip = Ipv4Addr::from(u32::from_be(c.sin_addr.s_addr));
                Ok(Some((ip, u16::from_be(c.sin_port)).into()))
            }
            libc::AF_INET6 => {
                let c = address.cast::<sockaddr_in6>().read_unaligned();
                let (ip, port) = (c.sin6_addr.s6_addr.into(), u16::from_be(c.sin6_port));
                Ok(Some(SocketAddrV6::new(ip, port, 0, c.sin6_scope_id).into()))
            }
            family => Err(Error::new(
                libc::EAFNOSUPPORT,
                format!("RoCE addresses are IPv4 or IPv6, and this one is of family {family}"),
            )),
        }
    }
}

/// The C form of an address, or zeros for none.
pub fn write(address: Option<SocketAddr>) -> sockaddr_storage {
    // SAFETY: zeros are a valid `sockaddr_storage`, which has room and alignment for any family.
    unsafe {
        let mut storage: sockaddr_storage = std::mem::zeroed();
        match address {
            Some(SocketAddr::V4(address)) => {
                let c = &mut *(&raw mut storage).cast::<sockaddr_in>();
                c.sin_family = libc::AF_INET as _;
                c.sin_port = address.port().to_be();
                c.sin_addr.s_addr = address.ip().to_bits().to_be();
            }
            Some(SocketAddr::V6(address)) => {
                let c = &mut *(&raw mut storage).cast::<sockaddr_in6>();
                c.sin6_family = libc::AF_INET6 as _;
                c.sin6_port = address.port().to_be();
                c.sin6_addr.s6_addr = address.ip().octets();
                c.sin6_scope_id = address.scope_id();
            }
            None => {}
        }
        storage
    }
}
