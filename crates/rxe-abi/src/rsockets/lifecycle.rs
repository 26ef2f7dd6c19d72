//! The calls that make, name, join and end sockets.

use std::ffi::c_int;
use std::net::{Shutdown, SocketAddr};
use std::ptr;
use std::sync::Arc;

use libc::{sockaddr, socklen_t};

use super::memory::{read_address, write_address};
use super::options::Options;
use super::socket::{Carrier, Role, Socket};
use super::table::{self, Entry};
use super::wait::on_socket;
use crate::call;
use crate::error::{Error, Result};

#[unsafe(no_mangle)]
extern "C" fn rsocket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    call::minus_one("rsocket", || {
        if !matches!(domain, libc::AF_INET | libc::AF_INET6) {
            return Err(Error::quiet(libc::EAFNOSUPPORT));
        }
        // The engine's own UDP sockets ask for `SOCK_CLOEXEC`, and must stay the kernel's.
        let is_stream = match (kind & !libc::SOCK_NONBLOCK, protocol) {
            (libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => false,
            (kind, 0 | libc::IPPROTO_TCP) if kind & !libc::SOCK_CLOEXEC == libc::SOCK_STREAM => {
                true
            }
            _ => return Err(Error::NOT_OFFERED),
        };
        let options =
            Options { nonblocking: kind & libc::SOCK_NONBLOCK != 0, ..Options::default() };
        let socket = Socket::new(table::stack()?, domain == libc::AF_INET6, is_stream, options);
        table::insert(table::placeholder(), Entry::Socket(Arc::new(socket)))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbind(descriptor: c_int, address: *const sockaddr, len: socklen_t) -> c_int {
    call::minus_one("rbind", || {
        let socket = table::socket(descriptor)?;
        // SAFETY: `rbind` asks of its caller what `bind` does.
        let address = suitable(&socket, unsafe { read_address(address, len) }?)?;
        socket.bind(&mut socket.state(), address).map(|()| 0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rlisten(descriptor: c_int, backlog: c_int) -> c_int {
    let backlog = usize::try_from(backlog).unwrap_or(usize::MAX);
    call::minus_one("rlisten", || table::socket(descriptor)?.listen(backlog).map(|()| 0))
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn raccept(
    descriptor: c_int,
    address: *mut sockaddr,
    len: *mut socklen_t,
) -> c_int {
    let accept = |listener: &Arc<Socket>| {
        let socket = listener.accept()?;
        // SAFETY: `raccept` asks of its caller what `accept` does.
        unsafe { write_address(socket.peer_addr()?, socket.ipv6, address, len) };
        table::insert(table::placeholder(), Entry::Socket(Arc::new(socket)))
    };
    on_socket("raccept", (descriptor, 0), |options| options.receive_timeout, accept).unwrap_or(-1)
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rconnect(
    descriptor: c_int,
    address: *const sockaddr,
    len: socklen_t,
) -> c_int {
    let begin = || {
        let socket = table::socket(descriptor)?;
        // SAFETY: `rconnect` asks of its caller what `connect` does.
        let peer = unsafe { read_address(address, len) }?;
        if !socket.is_stream {
            let Carrier::Datagram(datagram) = socket.carrier()? else { return Ok(None) };
            return Ok(datagram.connect(peer).map(|()| None)?);
        }
        let fresh = socket.connect(suitable(&socket, peer)?)?;
        // An answer that comes at once must not pass for the outcome of a call that does not wait.
        let at_once = fresh && socket.state().options.nonblocking;
        if at_once { Err(Error::quiet(libc::EINPROGRESS)) } else { Ok(Some(fresh)) }
    };
    let fresh = match call::run("rconnect", begin) {
        Ok(Some(fresh)) => fresh,
        outcome => return outcome.map_or(-1, |_| 0),
    };
    match on_socket("rconnect", (descriptor, 0), |it| it.send_timeout, |it| it.connected()) {
        Ok(()) => return 0,
        Err(libc::EAGAIN) => {
            call::set_errno(if fresh { libc::EINPROGRESS } else { libc::EALREADY })
        }
        Err(_) => {}
    }
    -1
}

#[unsafe(no_mangle)]
extern "C" fn rshutdown(descriptor: c_int, how: c_int) -> c_int {
    call::minus_one("rshutdown", || {
        let how = match how {
            libc::SHUT_RD => Shutdown::Read,
            libc::SHUT_WR => Shutdown::Write,
            libc::SHUT_RDWR => Shutdown::Both,
            _ => return Err(Error::quiet(libc::EINVAL)),
        };
        match &table::socket(descriptor)?.state().role {
            Role::Stream(stream) => stream.shutdown(how)?,
            Role::Listener(_) if how == Shutdown::Write => {}
            Role::Listener(listener) => listener.close(),
            _ => return Err(Error::quiet(libc::ENOTCONN)),
        }
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rclose(descriptor: c_int) -> c_int {
    call::minus_one("rclose", || table::close(descriptor).map(|()| 0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rgetsockname(
    descriptor: c_int,
    to: *mut sockaddr,
    len: *mut socklen_t,
) -> c_int {
    // SAFETY: `rgetsockname` asks of its caller what `getsockname` does.
    call::minus_one("rgetsockname", || unsafe { name(descriptor, Socket::local_addr, to, len) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rgetpeername(
    descriptor: c_int,
    to: *mut sockaddr,
    len: *mut socklen_t,
) -> c_int {
    // SAFETY: `rgetpeername` asks of its caller what `getpeername` does.
    call::minus_one("rgetpeername", || unsafe { name(descriptor, Socket::peer_addr, to, len) })
}

/// # Safety
///
/// As for [`write_address`].
unsafe fn name(
    descriptor: c_int,
    which: fn(&Socket) -> Result<SocketAddr>,
    to: *mut sockaddr,
    len: *mut socklen_t,
) -> Result<c_int> {
    let socket = table::socket(descriptor)?;
    // SAFETY: the caller's promise.
    let to = match unsafe { len.as_ref() } {
        // This asks for the length alone, as `librspreload` does before it falls back to TCP.
        Some(0) => ptr::dangling_mut(),
        Some(_) if !to.is_null() => to,
        _ => return Err(Error::quiet(libc::EFAULT)),
    };
    // SAFETY: the caller's promise.
    unsafe { write_address(which(&socket)?, socket.ipv6, to, len) };
    Ok(0)
}

fn suitable(socket: &Socket, address: Option<SocketAddr>) -> Result<SocketAddr> {
    let address = address.filter(|address| address.is_ipv6() == socket.ipv6);
    address.ok_or(Error::quiet(libc::EAFNOSUPPORT))
}
