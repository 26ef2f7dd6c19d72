//! Socket options that `socket2` lacks.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;

use libc::c_int;
use socket2::Socket;

pub(super) const UDP_NO_CHECK6_RX: c_int = 102;

/// Turns on a boolean option.
pub(super) fn enable(socket: &Socket, level: c_int, option: c_int) -> io::Result<()> {
    set::<c_int>(socket, level, option, &1)
}

/// Sets an option whose value is a BPF program.
pub(super) fn attach(socket: &Socket, option: c_int, code: &[libc::sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_ptr().cast_mut() };
    set(socket, libc::SOL_SOCKET, option, &program)
}

fn set<T>(socket: &Socket, level: c_int, option: c_int, value: &T) -> io::Result<()> {
    let (value, len) = (std::ptr::from_ref(value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel only reads the value, and what it points to, during the call.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, value, len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
