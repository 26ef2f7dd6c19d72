//! `recvmmsg`, and the control messages that tell what the IP and UDP headers held.

use std::ffi::c_long;
use std::mem::{self, MaybeUninit};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsRawFd;
use std::{io, ptr, slice};

use rxe_core::Gid;
use socket2::Socket;

use super::{check, control_space};

/// Holds any UDP payload.
const BUFFER_LEN: usize = 1 << 16;
/// Buffers start a little out of step, so that their first lines fall in different cache sets.
const STRIDE: usize = BUFFER_LEN + 256;

/// One datagram, or several that the kernel coalesced. A field is `None` if it was not reported.
#[derive(Default)]
pub(crate) struct Arrival<'a> {
    pub bytes: &'a [u8],
    pub source: Gid,
    pub source_port: u16,
    pub destination: Option<Gid>,
    pub traffic_class: Option<u8>,
    pub hop_limit: Option<u8>,
    pub segment_len: Option<usize>,
    /// How many datagrams the socket has dropped in its life.
    pub drops: Option<u32>,
}

/// What the kernel fills in besides the payload.
#[repr(C)]
struct Details {
    data: libc::iovec,
    /// Made of words for the alignment of `cmsghdr`.
    control: [usize; 256 / size_of::<usize>()],
    /// Large enough for an IPv4 address too.
    source: libc::sockaddr_in6,
}

/// Room for arrivals. A page of it takes memory only once the kernel has written there.
pub(crate) struct Inbox {
    buffers: Box<[MaybeUninit<u8>]>,
    /// These two are too large for a caller's stack.
    headers: Box<[MaybeUninit<libc::mmsghdr>]>,
    details: Box<[MaybeUninit<Details>]>,
}

// SAFETY: the pointers in it are used only within the call that has written them.
unsafe impl Send for Inbox {}

impl Inbox {
    /// The most arrivals that one call takes.
    pub const CAPACITY: usize = 16;

    pub fn new() -> Self {
        Self {
            buffers: Box::new_uninit_slice(Self::CAPACITY * STRIDE),
            headers: Box::new_uninit_slice(Self::CAPACITY),
            details: Box::new_uninit_slice(Self::CAPACITY),
        }
    }

    /// Passes up to `most` waiting arrivals to `each`, and tells how many. It never blocks.
    #[inline]
    pub fn receive(
        &mut self,
        socket: &Socket,
        most: usize,
        mut each: impl FnMut(Arrival<'_>),
    ) -> io::Result<usize> {
        let most = most.clamp(1, Self::CAPACITY);
        let Self { buffers, headers, details } = self;
        let places = headers.iter_mut().zip(details).zip(buffers.chunks_exact_mut(STRIDE));
        for ((header, details), buffer) in places.take(most) {
            // SAFETY: these are C structures of integers and pointers, for which zero is valid.
            let (header, details) =
                unsafe { (&mut header.write(mem::zeroed()).msg_hdr, details.write(mem::zeroed())) };
            details.data =
                libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: BUFFER_LEN };
            header.msg_iov = &raw mut details.data;
            header.msg_iovlen = 1;
            header.msg_name = (&raw mut details.source).cast();
            header.msg_namelen = size_of_val(&details.source) as _;
            header.msg_control = (&raw mut details.control).cast();
            header.msg_controllen = size_of_val(&details.control) as _;
        }

        let fd = c_long::from(socket.as_raw_fd());
        let headers = headers.as_mut_ptr().cast::<libc::mmsghdr>();
        // SAFETY: the first `most` headers are filled in, and point to live memory of the sizes
        // that they state.
        let count = unsafe {
            let flags = libc::MSG_DONTWAIT as c_long;
            if most == 1 {
                let len = libc::syscall(libc::SYS_recvmsg, fd, &raw mut (*headers).msg_hdr, flags);
                (*headers).msg_len = check(len)? as _;
                1
            } else {
                let no_timeout = ptr::null::<libc::timespec>();
                check(libc::syscall(libc::SYS_recvmmsg, fd, headers, most, flags, no_timeout))?
            }
        };
        for index in 0..count {
            // SAFETY: the kernel has completed this header, and each has a buffer of its own.
            each(unsafe { Arrival::read(&*headers.add(index)) });
        }
        Ok(count)
    }
}

impl<'a> Arrival<'a> {
    /// # Safety
    ///
    /// `message` was prepared by [`Inbox::receive`] and completed by the kernel, and nothing else
    /// refers to its buffer.
    #[inline]
    unsafe fn read(message: &'a libc::mmsghdr) -> Self {
        let header = &message.msg_hdr;
        // SAFETY: the pointers lead to a `Details` and a buffer, and the kernel has set each length
        // to what it wrote.
        let (bytes, control, source) = unsafe {
            (
                slice::from_raw_parts((*header.msg_iov).iov_base.cast(), message.msg_len as _),
                slice::from_raw_parts(header.msg_control.cast(), header.msg_controllen as _),
                &*header.msg_name.cast::<libc::sockaddr_in6>(),
            )
        };
        let mut arrival = Self {
            bytes,
            source: match i32::from(source.sin6_family) {
                // An IPv4 address lies where an IPv6 one has its flow information.
                libc::AF_INET => ipv4(source.sin6_flowinfo.to_ne_bytes()),
                _ => Gid(source.sin6_addr.s6_addr),
            },
            source_port: u16::from_be(source.sin6_port),
            ..Self::default()
        };
        for (header, data) in control_messages(control) {
            arrival.note(&header, data);
        }
        arrival
    }

    #[inline]
    fn note(&mut self, header: &libc::cmsghdr, data: &[u8]) {
        let integer = data.first_chunk().copied().map(u32::from_ne_bytes);
        match (header.cmsg_level, header.cmsg_type) {
            (libc::SOL_UDP, libc::UDP_GRO) => self.segment_len = integer.map(|len| len as usize),
            (libc::SOL_SOCKET, libc::SO_RXQ_OVFL) => self.drops = integer,
            // The header's address is the last field of `in_pktinfo`, and the first of `in6_pktinfo`.
            (libc::SOL_IP, libc::IP_PKTINFO) => {
                self.destination = data.last_chunk().copied().map(ipv4);
            }
            (libc::SOL_IPV6, libc::IPV6_PKTINFO) => {
                self.destination = data.first_chunk().copied().map(Gid);
            }
            (libc::SOL_IP, libc::IP_TTL) | (libc::SOL_IPV6, libc::IPV6_HOPLIMIT) => {
                self.hop_limit = integer.map(|limit| limit as u8);
            }
            (libc::SOL_IP, libc::IP_TOS) => self.traffic_class = data.first().copied(),
            (libc::SOL_IPV6, libc::IPV6_TCLASS) => {
                self.traffic_class = integer.map(|class| class as u8);
            }
            _ => {}
        }
    }
}

/// Empties a socket's queue of errors, and tells whether any was an ICMP message.
pub(crate) fn take_errors(socket: &Socket) -> bool {
    // More than a minimal buffer holds. A flood must not keep the caller for ever.
    const MOST: usize = 16;
    let (fd, flags) = (c_long::from(socket.as_raw_fd()), libc::MSG_ERRQUEUE as c_long);
    let mut from_network = false;
    for _ in 0..MOST {
        let mut control = [0_u8; 128];
        // SAFETY: this is a C structure of integers and pointers, for which zero is valid.
        let mut header: libc::msghdr = unsafe { mem::zeroed() };
        header.msg_control = control.as_mut_ptr().cast();
        header.msg_controllen = control.len() as _;
        // SAFETY: the header points only to `control`, and states its size.
        if unsafe { libc::syscall(libc::SYS_recvmsg, fd, &raw mut header, flags) } < 0 {
            break;
        }
        let origin = control_messages(&control)
            .next()
            .and_then(|(_, error)| error.get(mem::offset_of!(libc::sock_extended_err, ee_origin)));
        from_network |=
            matches!(origin, Some(&(libc::SO_EE_ORIGIN_ICMP | libc::SO_EE_ORIGIN_ICMP6)));
    }
    from_network
}

fn ipv4(octets: [u8; 4]) -> Gid {
    IpAddr::V4(Ipv4Addr::from(octets)).into()
}

#[inline]
fn control_messages(mut control: &[u8]) -> impl Iterator<Item = (libc::cmsghdr, &[u8])> {
    std::iter::from_fn(move || {
        let header = control.get(..size_of::<libc::cmsghdr>())?;
        // SAFETY: there are enough bytes, and any bytes are a valid header.
        let header = unsafe { header.as_ptr().cast::<libc::cmsghdr>().read_unaligned() };
        let data = control.get(control_space(0)..header.cmsg_len as _)?;
        control = control.get(control_space(data.len())..).unwrap_or_default();
        Some((header, data))
    })
}
