//! The system calls of the data path that neither `std` nor `socket2` wraps without allocating.
//!
//! Those that move packets are made directly. The C library's are cancellation points, which costs
//! two atomic operations a call.

#![allow(unsafe_code)]

mod receive;
mod send;

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

pub(crate) use receive::{Inbox, take_errors};
pub(crate) use send::{Fields, MAX_MESSAGES, Message, Outbox, Target, send};

/// Sets a socket option whose value is an integer.
pub(crate) fn set_option(
    socket: &impl AsFd,
    level: c_int,
    name: c_int,
    value: c_int,
) -> io::Result<()> {
    let (fd, len) = (socket.as_fd().as_raw_fd(), size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the kernel reads `len` bytes, which is the size of `value`.
    check(unsafe { libc::setsockopt(fd, level, name, (&raw const value).cast(), len) }).map(drop)
}

/// Sets a socket option whose value is a classic BPF program.
pub(crate) fn attach_program(
    socket: &impl AsFd,
    name: c_int,
    code: &[libc::sock_filter],
) -> io::Result<()> {
    let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_ptr().cast_mut() };
    let (fd, len) = (socket.as_fd().as_raw_fd(), size_of_val(&program) as libc::socklen_t);
    // SAFETY: the kernel only reads `program`, and the `code` that it describes, during the call.
    check(unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, name, (&raw const program).cast(), len) })
        .map(drop)
}

/// Reads a socket option whose value is `N` integers.
pub(crate) fn option<const N: usize>(
    socket: &impl AsFd,
    level: c_int,
    name: c_int,
) -> io::Result<[u32; N]> {
    let mut value = [0; N];
    let (fd, mut len) = (socket.as_fd().as_raw_fd(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes, and any bytes are valid integers.
    check(unsafe { libc::getsockopt(fd, level, name, value.as_mut_ptr().cast(), &raw mut len) })?;
    Ok(value)
}

/// How much of a socket's send buffer is taken by packets that have not left this host.
pub(crate) fn queued(socket: &impl AsFd) -> io::Result<usize> {
    let mut bytes: c_int = 0;
    // SAFETY: the kernel writes one integer.
    check(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) })?;
    Ok(bytes as usize)
}

/// Makes a UDP socket give up its interface, and a port that the kernel chose for it, so that it
/// can be bound again.
pub(crate) fn unbind(socket: &impl AsFd) -> io::Result<()> {
    let nowhere = libc::sockaddr { sa_family: libc::AF_UNSPEC as _, sa_data: [0; 14] };
    let (fd, len) = (socket.as_fd().as_raw_fd(), size_of_val(&nowhere) as libc::socklen_t);
    // SAFETY: the kernel reads `len` bytes, which is the size of `nowhere`.
    check(unsafe { libc::connect(fd, &raw const nowhere, len) }).map(drop)
}

/// Turns the C convention for results into Rust's.
#[inline]
fn check(result: impl TryInto<usize>) -> io::Result<usize> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}

/// The bytes that a control message with `len` bytes of data takes, padding included.
const fn control_space(len: usize) -> usize {
    // SAFETY: this is arithmetic alone.
    unsafe { libc::CMSG_SPACE(len as u32) as usize }
}
