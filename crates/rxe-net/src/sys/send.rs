//! `sendmmsg`, with segmentation offload.

use std::ffi::c_long;
use std::io;
use std::mem::{self, MaybeUninit};
use std::os::fd::AsRawFd;

use socket2::{SockAddr, Socket};

use super::{check, control_space};

/// The most messages that one call hands to the kernel.
pub(crate) const MAX_MESSAGES: usize = 32;
const NO_FLAGS: c_long = 0;

/// Packets, end to end, that the kernel takes in one piece.
#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub bytes: &'a [u8],
    /// Where the kernel cuts `bytes`. A lone packet is no longer than this.
    pub segment_len: usize,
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

/// The `UDP_SEGMENT` control message.
#[repr(C)]
struct Segmentation {
    header: libc::cmsghdr,
    segment_len: u16,
}

const _: () = assert!(size_of::<Segmentation>() == control_space(size_of::<u16>()));

/// Sends the first few `messages` and tells how many. An error concerns the first.
///
/// `preset` is the value of the socket's own `UDP_SEGMENT` option.
#[inline]
pub(crate) fn send<'a>(
    socket: &Socket,
    to: &SockAddr,
    preset: usize,
    messages: impl ExactSizeIterator<Item = Message<'a>>,
) -> io::Result<usize> {
    let mut messages = messages.peekable();
    let only_one = messages.len() == 1;
    match messages.next_if(|message| only_one && !message.differs_from(preset)) {
        Some(plain) => send_one(socket, to, plain.bytes).map(|_| 1),
        None => send_many(socket, to, preset, messages),
    }
}

#[inline]
fn send_one(socket: &Socket, to: &SockAddr, bytes: &[u8]) -> io::Result<usize> {
    let (fd, data, len) = (c_long::from(socket.as_raw_fd()), bytes.as_ptr(), bytes.len());
    let (to, to_len) = (to.as_ptr(), to.len() as usize);
    // SAFETY: the kernel only reads the bytes and the address, each for its own length.
    check(unsafe { libc::syscall(libc::SYS_sendto, fd, data, len, NO_FLAGS, to, to_len) })
}

fn send_many<'a>(
    socket: &Socket,
    to: &SockAddr,
    preset: usize,
    messages: impl Iterator<Item = Message<'a>>,
) -> io::Result<usize> {
    let mut headers = [const { MaybeUninit::<libc::mmsghdr>::uninit() }; MAX_MESSAGES];
    let mut parts = [const { MaybeUninit::<(libc::iovec, Segmentation)>::uninit() }; MAX_MESSAGES];
    let mut count = 0_usize;
    for ((header, parts), message) in headers.iter_mut().zip(&mut parts).zip(messages) {
        // SAFETY: these are C structures of integers and pointers, for which zero is valid.
        let (header, (data, control)) =
            unsafe { (&mut header.write(mem::zeroed()).msg_hdr, parts.write(mem::zeroed())) };
        data.iov_base = message.bytes.as_ptr().cast_mut().cast();
        data.iov_len = message.bytes.len();
        header.msg_name = to.as_ptr().cast_mut().cast();
        header.msg_namelen = to.len();
        header.msg_iov = data;
        header.msg_iovlen = 1;
        if message.differs_from(preset) {
            control.header.cmsg_len = (control_space(0) + size_of::<u16>()) as _;
            control.header.cmsg_level = libc::SOL_UDP;
            control.header.cmsg_type = libc::UDP_SEGMENT;
            control.segment_len = if message.is_lone() { 0 } else { message.segment_len as u16 };
            header.msg_control = (&raw mut *control).cast();
            header.msg_controllen = size_of::<Segmentation>() as _;
        }
        count += 1;
    }
    let fd = c_long::from(socket.as_raw_fd());
    // SAFETY: the first `count` headers are filled in, and all that they point to outlives the call.
    check(unsafe { libc::syscall(libc::SYS_sendmmsg, fd, headers.as_mut_ptr(), count, NO_FLAGS) })
}
