//! The calls that move data.

use std::cell::Cell;
use std::ffi::{c_int, c_long, c_void};
use std::io::{IoSlice, IoSliceMut};
use std::ptr;
use std::sync::Arc;

use libc::{MSG_PEEK, MSG_TRUNC, MSG_WAITALL, iovec, msghdr, sockaddr, socklen_t};

use super::memory::{Buffers, read_address, write_address};
use super::socket::{Carrier, Socket};
use super::table;
use super::wait::on_socket;
use crate::call;
use crate::error::{Error, Result, offered};

/// The flags that may be given. Those with no meaning here are ignored, as Linux ignores them.
const FLAGS: u32 = !(libc::MSG_OOB | libc::MSG_ERRQUEUE) as u32;

/// Where the sender's address goes, and the flags that describe a message.
#[derive(Clone, Copy)]
struct Source(*mut sockaddr, *mut socklen_t, *mut c_int);

const NO_SOURCE: Source = Source(ptr::null_mut(), ptr::null_mut(), ptr::null_mut());

/// What has moved counts, whatever ends the call.
fn moved(outcome: std::result::Result<(), c_int>, done: usize) -> isize {
    if outcome.is_ok() || done > 0 { done as isize } else { -1 }
}

/// # Safety
///
/// The buffers and the address must be as `sendmsg` needs them.
unsafe fn send(
    name: &str,
    (descriptor, flags): (c_int, c_int),
    buffers: Buffers,
    (address, len): (*const sockaddr, socklen_t),
) -> isize {
    let done = Cell::new(0);
    let step = |socket: &Socket, parts: &[IoSlice<'_>], total| match socket.carrier()? {
        Carrier::Stream(stream) => loop {
            done.set(done.get() + stream.write(parts, done.get())?);
            if done.get() == total {
                return Ok(());
            }
        },
        Carrier::Datagram(datagram) => {
            // SAFETY: the caller's promise.
            let to = unsafe { read_address(address, len) }?;
            Ok(datagram.send(parts, to).map(|()| done.set(total))?)
        }
    };
    let attempt = |socket: &Arc<Socket>| {
        offered(flags as u32, FLAGS)?;
        // SAFETY: the caller's promise.
        unsafe { buffers.lend(|part| IoSlice::new(&*part), |parts, all| step(socket, parts, all)) }
    };
    moved(on_socket(name, (descriptor, flags), |it| it.send_timeout, attempt), done.get())
}

/// # Safety
///
/// The buffers and the source must be as `recvmsg` needs them.
unsafe fn receive(
    name: &str,
    (descriptor, flags): (c_int, c_int),
    buffers: Buffers,
    Source(address, len, described): Source,
) -> isize {
    let (done, peek) = (Cell::new(0), flags & MSG_PEEK != 0);
    let step = |socket: &Socket, parts: &mut [IoSliceMut<'_>], total| {
        let mut description = 0;
        match socket.carrier()? {
            Carrier::Stream(stream) => {
                // SAFETY: the caller's promise.
                unsafe { len.as_mut() }.into_iter().for_each(|len| *len = 0);
                while let more @ 1.. = stream.read(parts, done.get(), peek)? {
                    done.set(done.get() + more);
                    if flags & MSG_WAITALL == 0 || peek {
                        break;
                    }
                }
            }
            Carrier::Datagram(datagram) => {
                let (from, whole) = datagram.receive(parts, peek)?;
                done.set(if flags & MSG_TRUNC != 0 { whole } else { whole.min(total) });
                description = if whole > total { MSG_TRUNC } else { 0 };
                // SAFETY: the caller's promise.
                unsafe { write_address(from, socket.ipv6, address, len) };
            }
        }
        // SAFETY: the caller's promise.
        unsafe { described.as_mut() }.into_iter().for_each(|flags| *flags = description);
        Ok(())
    };
    let attempt = |socket: &Arc<Socket>| {
        offered(flags as u32, FLAGS)?;
        // SAFETY: the caller's promise.
        let wrap = |part: *mut [u8]| IoSliceMut::new(unsafe { &mut *part });
        // SAFETY: the caller's promise.
        unsafe { buffers.lend(wrap, |parts, total| step(socket, parts, total)) }
    };
    moved(on_socket(name, (descriptor, flags), |it| it.receive_timeout, attempt), done.get())
}

/// Defines entry points, each of which asks of its caller what the system call of that name does.
macro_rules! calls {
    ($($name:ident($($argument:ident: $type:ty),*) => $inner:ident($($passed:expr),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> isize {
            // SAFETY: the caller's promise.
            unsafe { $inner(stringify!($name), $($passed),*) }
        }
    )*};
}

calls! {
    rwrite(fd: c_int, from: *const c_void, len: usize)
        => send((fd, 0), Buffers::one(from, len), (ptr::null(), 0));
    rwritev(fd: c_int, list: *const iovec, count: c_int)
        => send((fd, 0), Buffers::Many(list, count), (ptr::null(), 0));
    rsend(fd: c_int, from: *const c_void, len: usize, flags: c_int)
        => send((fd, flags), Buffers::one(from, len), (ptr::null(), 0));
    rsendto(fd: c_int, from: *const c_void, len: usize, flags: c_int, to: *const sockaddr, size: socklen_t)
        => send((fd, flags), Buffers::one(from, len), (to, size));
    rsendmsg(fd: c_int, message: *const msghdr, flags: c_int) => send_message((fd, flags), message);
    rread(fd: c_int, into: *mut c_void, len: usize)
        => receive((fd, 0), Buffers::one(into, len), NO_SOURCE);
    rreadv(fd: c_int, list: *const iovec, count: c_int)
        => receive((fd, 0), Buffers::Many(list, count), NO_SOURCE);
    rrecv(fd: c_int, into: *mut c_void, len: usize, flags: c_int)
        => receive((fd, flags), Buffers::one(into, len), NO_SOURCE);
    rrecvfrom(fd: c_int, into: *mut c_void, len: usize, flags: c_int, from: *mut sockaddr, size: *mut socklen_t)
        => receive((fd, flags), Buffers::one(into, len), Source(from, size, ptr::null_mut()));
    rrecvmsg(fd: c_int, message: *mut msghdr, flags: c_int) => receive_message((fd, flags), message);
}

/// # Safety
///
/// As for `sendmsg`.
unsafe fn send_message(name: &str, socket: (c_int, c_int), message: *const msghdr) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        match message.as_ref() {
            None => refuse(libc::EFAULT),
            Some(message) if message.msg_controllen > 0 => refuse(libc::EOPNOTSUPP),
            Some(it) => send(name, socket, listed(it), (it.msg_name.cast(), it.msg_namelen)),
        }
    }
}

/// # Safety
///
/// As for `recvmsg`.
unsafe fn receive_message(name: &str, socket: (c_int, c_int), message: *mut msghdr) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(it) = message.as_mut() else { return refuse(libc::EFAULT) };
        (it.msg_controllen, it.msg_flags) = (0, 0);
        let buffers = listed(it);
        let source = Source(it.msg_name.cast(), &raw mut it.msg_namelen, &raw mut it.msg_flags);
        receive(name, socket, buffers, source)
    }
}

fn listed(message: &msghdr) -> Buffers {
    Buffers::Many(message.msg_iov, message.msg_iovlen.try_into().unwrap_or(-1))
}

fn refuse(errno: c_int) -> isize {
    call::set_errno(errno);
    -1
}

/// `off_t` is a `long` in the library that this one stands in for.
#[unsafe(no_mangle)]
unsafe extern "C" fn riomap(
    descriptor: c_int,
    buffer: *mut c_void,
    len: usize,
    protection: c_int,
    _flags: c_int,
    offset: c_long,
) -> c_long {
    let map = || {
        if protection & !libc::PROT_WRITE != 0 {
            return Err(Error::invalid("a buffer is mapped with PROT_WRITE or PROT_NONE"));
        }
        let address = buffer.expose_provenance();
        let offset = if offset == -1 { address as c_long } else { offset };
        let shown = (protection == libc::PROT_WRITE).then_some(offset as usize as u64);
        // SAFETY: a program keeps what it maps, and leaves it to the peer.
        unsafe { table::socket(descriptor)?.stream()?.map(address, len, shown) }?;
        Ok(offset)
    };
    call::run("riomap", map).unwrap_or(-1)
}

#[unsafe(no_mangle)]
extern "C" fn riounmap(descriptor: c_int, buffer: *mut c_void, len: usize) -> c_int {
    call::minus_one("riounmap", || {
        Ok(table::socket(descriptor)?.stream()?.unmap(buffer.addr(), len).map(|()| 0)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn riowrite(
    descriptor: c_int,
    from: *const c_void,
    len: usize,
    offset: c_long,
    flags: c_int,
) -> isize {
    let done = Cell::new(0);
    let step = |socket: &Socket, bytes: &[u8]| -> Result {
        let stream = socket.stream()?;
        while done.get() < len {
            let offset = (offset as usize as u64).wrapping_add(done.get() as u64);
            done.set(done.get() + stream.write_at(&bytes[done.get()..], offset)?);
        }
        Ok(())
    };
    let attempt = |socket: &Arc<Socket>| {
        offered(flags as u32, FLAGS)?;
        // SAFETY: `riowrite` asks of its caller what `write` does.
        unsafe {
            Buffers::one(from, len)
                .lend(|part| &*part, |parts, _| step(socket, parts.first().unwrap_or(&&[][..])))
        }
    };
    moved(on_socket("riowrite", (descriptor, flags), |it| it.send_timeout, attempt), done.get())
}
