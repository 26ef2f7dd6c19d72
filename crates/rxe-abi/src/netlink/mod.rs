//! RDMA netlink, as iproute2's `rdma` speaks it.
//!
//! In place of a netlink socket the program gets one end of a local socket pair, and a thread
//! answers at the other. So no call that sends or receives has to be stood in for.

mod devices;
mod message;
mod resources;
mod sys;

use std::ffi::c_int;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::os::fd::IntoRawFd;

use socket2::{Domain, SockAddr, Socket, Type};

use self::message::{DATAGRAM_LEN, Request};
use crate::call;
use crate::error::Error;

/// `rxe-preload` calls this for `socket(AF_NETLINK, kind, NETLINK_RDMA)`.
#[unsafe(no_mangle)]
extern "C" fn verbs_rxe_netlink(kind: c_int) -> c_int {
    call::minus_one("socket", || {
        let socket = open(kind).map_err(|e| Error::quiet(e.raw_os_error().unwrap_or(libc::EIO)))?;
        Ok(socket.into_raw_fd())
    })
}

fn open(kind: c_int) -> io::Result<Socket> {
    let (theirs, ours) = Socket::pair(Domain::UNIX, Type::SEQPACKET, None)?;
    let ours = Socket::from(rxe_guest::lift(ours.into())?);
    theirs.set_cloexec(kind & libc::SOCK_CLOEXEC != 0)?;
    theirs.set_nonblocking(kind & libc::SOCK_NONBLOCK != 0)?;
    while let Err(error) = ours.bind(&kernel_like_name()?) {
        if error.kind() != io::ErrorKind::AddrInUse {
            return Err(error);
        }
    }
    rxe_guest::spawn_thread("rxe-netlink", move || drop(serve(&ours)))?;
    Ok(theirs)
}

/// Programs check that a reply's sender is as long as a `sockaddr_nl`, and has the kernel's port,
/// 0. `rxe-preload` knows our sockets by the same bytes.
fn kernel_like_name() -> io::Result<SockAddr> {
    let unique = (RandomState::new().hash_one(()) as u32).to_ne_bytes();
    let name = [&b"\0r\0\0\0\0"[..], &unique].concat();
    SockAddr::unix(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(&name))
}

/// Returns once the program has closed its end.
fn serve(mut socket: &Socket) -> io::Result<()> {
    let mut bytes = vec![0; DATAGRAM_LEN];
    while let len @ 1.. = socket.read(&mut bytes)? {
        for request in Request::all_in(&bytes[..len]) {
            for datagram in request.reply(devices::answer(&request)) {
                socket.send_with_flags(&datagram, libc::MSG_NOSIGNAL)?;
            }
        }
    }
    Ok(())
}
