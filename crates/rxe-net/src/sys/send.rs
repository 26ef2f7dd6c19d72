//! `sendmmsg`, with segmentation offload.

use std::ffi::{c_int, c_long};
use std::io;
use std::mem::{self, MaybeUninit};
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use rxe_core::link::Route;
use rxe_guest::sanitizers::mark_defined;
use socket2::{SockAddr, Socket};

use super::{check, control_space};

/// The most messages that one call hands to the kernel.
pub(crate) const MAX_MESSAGES: usize = 32;
const NO_FLAGS: c_long = 0;

/// Where messages go.
pub(crate) struct Target {
    pub address: SockAddr,
    /// `None` if the socket is set to them.
    pub fields: Option<Fields>,
}

/// What a socket that serves many flows is told with each message.
pub(crate) struct Fields {
    pub route: Route,
    /// The index of the interface to leave by, or 0 for any.
    pub interface: u32,
}

/// Packets, end to end, that the kernel takes in one piece.
#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub bytes: &'a [u8],
    /// Where the kernel cuts `bytes`. A lone packet is no longer than this.
    pub segment_len: usize,
    pub to: &'a Target,
}

impl Message<'_> {
    pub fn is_lone(&self) -> bool {
        self.bytes.len() <= self.segment_len
    }

    /// Whether a socket that cuts at `preset` bytes, or with 0 nowhere, needs telling otherwise.
    fn differs_from(&self, preset: usize) -> bool {
        match self.is_lone() {
            true => preset != 0 && self.bytes.len() > preset,
            false => self.segment_len != preset,
        }
    }
}

/// Room for the headers of one call. They are too large for a caller's stack.
pub(crate) struct Outbox {
    headers: [MaybeUninit<libc::mmsghdr>; MAX_MESSAGES],
    parts: [MaybeUninit<(libc::iovec, Control)>; MAX_MESSAGES],
}

// SAFETY: the pointers in it are used only within the call that has written them.
unsafe impl Send for Outbox {}

impl Outbox {
    pub fn new() -> Box<Self> {
        // SAFETY: none of it needs a value.
        unsafe { Box::new_uninit().assume_init() }
    }
}

/// Sends the first few `messages` and tells how many. An error concerns the first.
///
/// `preset` is the value of the socket's own `UDP_SEGMENT` option.
#[inline]
pub(crate) fn send<'a>(
    socket: &Socket,
    outbox: &mut Outbox,
    preset: usize,
    messages: impl ExactSizeIterator<Item = Message<'a>>,
) -> io::Result<usize> {
    // An adapter sends bytes that the program has never written, and valgrind is none the wiser.
    let excuse = |Message { bytes, .. }: &Message| mark_defined(bytes.as_ptr(), bytes.len());
    let mut messages = messages.inspect(excuse).peekable();
    let only_one = messages.len() == 1;
    let is_plain = |message: &Message| message.to.fields.is_none() && !message.differs_from(preset);
    match messages.next_if(|message| only_one && is_plain(message)) {
        Some(plain) => send_one(socket, plain).map(|_| 1),
        None => send_many(socket, outbox, preset, messages),
    }
}

#[inline]
fn send_one(socket: &Socket, Message { bytes, to, .. }: Message<'_>) -> io::Result<usize> {
    let (fd, data, len) = (c_long::from(socket.as_raw_fd()), bytes.as_ptr(), bytes.len());
    let (to, to_len) = (to.address.as_ptr(), to.address.len() as usize);
    // SAFETY: the kernel only reads the bytes and the address, each for its own length.
    check(unsafe { libc::syscall(libc::SYS_sendto, fd, data, len, NO_FLAGS, to, to_len) })
}

fn send_many<'a>(
    socket: &Socket,
    Outbox { headers, parts }: &mut Outbox,
    preset: usize,
    messages: impl Iterator<Item = Message<'a>>,
) -> io::Result<usize> {
    let mut count = 0_usize;
    for ((header, parts), message) in headers.iter_mut().zip(parts).zip(messages) {
        // SAFETY: these are C structures of integers and pointers, for which zero is valid.
        let (header, (data, control)) =
            unsafe { (&mut header.write(mem::zeroed()).msg_hdr, parts.write(mem::zeroed())) };
        data.iov_base = message.bytes.as_ptr().cast_mut().cast();
        data.iov_len = message.bytes.len();
        header.msg_name = message.to.address.as_ptr().cast_mut().cast();
        header.msg_namelen = message.to.address.len();
        header.msg_iov = data;
        header.msg_iovlen = 1;
        if let Some(fields) = &message.to.fields {
            control.push_fields(fields);
        }
        if message.differs_from(preset) {
            let segment_len = if message.is_lone() { 0 } else { message.segment_len as u16 };
            control.push(libc::SOL_UDP, libc::UDP_SEGMENT, segment_len);
        }
        header.msg_controllen = control.len as _;
        header.msg_control = control.bytes.as_mut_ptr().cast();
        count += 1;
    }
    let fd = c_long::from(socket.as_raw_fd());
    // SAFETY: the first `count` headers are filled in, and all that they point to outlives the call.
    check(unsafe { libc::syscall(libc::SYS_sendmmsg, fd, headers.as_mut_ptr(), count, NO_FLAGS) })
}

/// The control messages of one message: its source, and up to three numbers.
#[repr(C)]
struct Control {
    len: usize,
    bytes: [u8; control_space(size_of::<libc::in6_pktinfo>()) + 3 * control_space(4)],
}

impl Control {
    fn push_fields(&mut self, &Fields { route, interface }: &Fields) {
        let (level, class, hops) = match (route.source.ip(), route.destination.is_ipv4()) {
            (IpAddr::V4(source), true) => {
                let source = libc::in_addr { s_addr: u32::from_ne_bytes(source.octets()) };
                let (ipi_ifindex, ipi_addr) = (interface as _, source);
                let from = libc::in_pktinfo { ipi_ifindex, ipi_spec_dst: source, ipi_addr };
                self.push(libc::SOL_IP, libc::IP_PKTINFO, from);
                (libc::SOL_IP, libc::IP_TOS, libc::IP_TTL)
            }
            _ => {
                let ipi6_addr = libc::in6_addr { s6_addr: route.source.0 };
                let from = libc::in6_pktinfo { ipi6_addr, ipi6_ifindex: interface as _ };
                self.push(libc::SOL_IPV6, libc::IPV6_PKTINFO, from);
                (libc::SOL_IPV6, libc::IPV6_TCLASS, libc::IPV6_HOPLIMIT)
            }
        };
        for (name, value) in [(class, route.traffic_class), (hops, route.hop_limit)] {
            if value != 0 {
                self.push(level, name, c_int::from(value));
            }
        }
    }

    /// `T` must have no padding.
    fn push<T: Copy>(&mut self, level: c_int, name: c_int, value: T) {
        let room = &mut self.bytes[self.len..][..control_space(size_of::<T>())];
        // SAFETY: zero is a valid header, and `room` is long enough for one and then the value.
        unsafe {
            let mut header: libc::cmsghdr = mem::zeroed();
            header.cmsg_len = (control_space(0) + size_of::<T>()) as _;
            (header.cmsg_level, header.cmsg_type) = (level, name);
            room.as_mut_ptr().cast::<libc::cmsghdr>().write_unaligned(header);
            room.as_mut_ptr().add(control_space(0)).cast::<T>().write_unaligned(value);
        }
        self.len += room.len();
    }
}
