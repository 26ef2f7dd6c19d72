//! What `getifaddrs` leaves out.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

/// The index and MTU of the interface called `name`.
pub(super) fn index_and_mtu(name: &str) -> io::Result<(u32, u32)> {
    let socket = UnixDatagram::unbound()?;
    let ask = |question: libc::c_ulong| {
        // SAFETY: `ifreq` is plain data, for which zeros are valid.
        let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
        for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
            *to = from as libc::c_char;
        }
        // SAFETY: both questions take an `ifreq` with a terminated name, and write only to it.
        if unsafe { libc::ioctl(socket.as_raw_fd(), question as _, &mut request) } < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: both answers are the `int` at the start of the union.
        Ok(unsafe { request.ifr_ifru.ifru_mtu } as u32)
    };
    Ok((ask(libc::SIOCGIFINDEX)?, ask(libc::SIOCGIFMTU)?))
}
