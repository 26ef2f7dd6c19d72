//! The program's memory: addresses and values that come with a length, and lists of buffers.

use std::ffi::{c_int, c_void};
use std::net::SocketAddr;
use std::{ptr, slice};

use libc::{iovec, sockaddr, sockaddr_in, sockaddr_in6, socklen_t};

use crate::cm::address;
use crate::error::{Error, Result};

const FAULT: Error = Error::quiet(libc::EFAULT);

/// Reads an address. Null and `AF_UNSPEC` are none.
///
/// # Safety
///
/// Unless null, `from` must have `len` bytes.
pub unsafe fn read_address(from: *const sockaddr, len: socklen_t) -> Result<Option<SocketAddr>> {
    if from.is_null() {
        return Ok(None);
    }
    // SAFETY: the caller's promise.
    let needed = match unsafe { read::<libc::sa_family_t>(from.cast(), len) }?.into() {
        libc::AF_INET => size_of::<sockaddr_in>(),
        libc::AF_INET6 => size_of::<sockaddr_in6>(),
        _ => 0,
    };
    if (len as usize) < needed {
        return Err(Error::quiet(libc::EINVAL));
    }
    // SAFETY: the whole address is there.
    unsafe { address::read(from) }
}

/// Writes what fits of an address, as a socket of that family shows it, and sets its whole length.
///
/// # Safety
///
/// Unless one is null, `to` must have `*len` bytes.
pub unsafe fn write_address(
    address: SocketAddr,
    ipv6: bool,
    to: *mut sockaddr,
    len: *mut socklen_t,
) {
    let address = match address {
        SocketAddr::V4(v4) if ipv6 => (v4.ip().to_ipv6_mapped(), v4.port()).into(),
        SocketAddr::V6(v6) if !ipv6 => (address.ip().to_canonical(), v6.port()).into(),
        _ => address,
    };
    let whole =
        if address.is_ipv4() { size_of::<sockaddr_in>() } else { size_of::<sockaddr_in6>() };
    let storage = address::write(Some(address));
    // SAFETY: the caller's promise, and the storage is longer than any address.
    unsafe {
        if let Some(len) = len.as_mut().filter(|_| !to.is_null()) {
            ptr::copy(ptr::from_ref(&storage).cast::<u8>(), to.cast(), whole.min(*len as usize));
            *len = whole as socklen_t;
        }
    }
}

/// Reads an option's value.
///
/// # Safety
///
/// Unless null, `from` must have `len` bytes, and any bytes must make a `T`.
pub unsafe fn read<T>(from: *const c_void, len: socklen_t) -> Result<T> {
    match from.is_null() {
        _ if (len as usize) < size_of::<T>() => Err(Error::quiet(libc::EINVAL)),
        true => Err(FAULT),
        // SAFETY: the caller's promise.
        false => Ok(unsafe { from.cast::<T>().read_unaligned() }),
    }
}

/// Writes what fits of an option's value, and sets `len` to that.
///
/// # Safety
///
/// Unless one is null, `to` must have `*len` bytes.
pub unsafe fn write<T>(value: T, to: *mut c_void, len: *mut socklen_t) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        let len = len.as_mut().filter(|_| !to.is_null()).ok_or(FAULT)?;
        *len = (*len).min(size_of::<T>() as socklen_t);
        ptr::copy(ptr::from_ref(&value).cast::<u8>(), to.cast(), *len as usize);
    }
    Ok(())
}

/// The buffers of one call.
#[derive(Clone, Copy)]
pub enum Buffers {
    One(iovec),
    Many(*const iovec, c_int),
}

impl Buffers {
    pub fn one(start: *const c_void, len: usize) -> Self {
        Self::One(iovec { iov_base: start.cast_mut(), iov_len: len })
    }

    /// Gives `act` the buffers, each as `wrap` makes it, and their length together.
    ///
    /// # Safety
    ///
    /// They must be as a system call needs them.
    pub unsafe fn lend<S, T>(
        self,
        wrap: impl Fn(*mut [u8]) -> S,
        act: impl FnOnce(&mut [S], usize) -> Result<T>,
    ) -> Result<T> {
        let list = match &self {
            Self::One(one) => slice::from_ref(one),
            Self::Many(_, 0) => &[],
            Self::Many(list, _) if list.is_null() => return Err(FAULT),
            // SAFETY: the caller's promise.
            Self::Many(list, count @ 1..=libc::UIO_MAXIOV) => unsafe {
                slice::from_raw_parts(*list, *count as usize)
            },
            Self::Many(..) => return Err(Error::quiet(libc::EINVAL)),
        };
        let total = list.iter().fold(0, |sum: usize, part| sum.saturating_add(part.iov_len));
        isize::try_from(total).map_err(|_| Error::quiet(libc::EINVAL))?;
        let filled = list.iter().filter(|part| part.iov_len > 0);
        if filled.clone().any(|part| part.iov_base.is_null()) {
            return Err(FAULT);
        }
        let mut parts = filled
            .map(|part| wrap(ptr::slice_from_raw_parts_mut(part.iov_base.cast(), part.iov_len)));
        match list.len() {
            1 => act(parts.next().as_mut_slice(), total),
            _ => act(&mut parts.collect::<Vec<_>>(), total),
        }
    }
}
