//! System calls that have no safe wrapper.

#![allow(unsafe_code)]
#![cfg_attr(not(feature = "plane"), allow(dead_code))]

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::{io, mem};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};

/// Reads bytes and the descriptors that came with them. Those that did not fit in the process's
/// table are missing.
pub(crate) fn receive(socket: BorrowedFd, bytes: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut control = [0_usize; 8];
    let mut data = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: `msghdr` is plain data, for which zeros are valid.
    let mut header: libc::msghdr = unsafe { mem::zeroed() };
    (header.msg_iov, header.msg_iovlen) = (&mut data, 1);
    header.msg_control = control.as_mut_ptr().cast();
    header.msg_controllen = size_of_val(&control) as _;
    // SAFETY: the header points to live buffers of the lengths that it states.
    let len = unsafe { libc::recvmsg(socket.as_raw_fd(), &mut header, libc::MSG_CMSG_CLOEXEC) };
    let len = Errno::result(len)? as usize;

    let mut descriptors = Vec::new();
    // SAFETY: the kernel wrote the control message and its length within `control`. The
    // descriptors in it are new, so nothing else owns them.
    unsafe {
        let message = libc::CMSG_FIRSTHDR(&header);
        if !message.is_null() && (*message).cmsg_type == libc::SCM_RIGHTS {
            let bytes = (*message).cmsg_len as usize - libc::CMSG_LEN(0) as usize;
            let first = libc::CMSG_DATA(message).cast::<RawFd>();
            for i in 0..bytes / size_of::<RawFd>() {
                descriptors
                    .extend(rxe_guest::lift(OwnedFd::from_raw_fd(first.add(i).read_unaligned())));
            }
        }
    }
    Ok((len, descriptors))
}

/// Sparse shared memory whose size nobody can change. A low limit on file sizes cuts it short.
pub(crate) fn sealed_memory(name: &CStr, len: u64) -> io::Result<File> {
    let file = File::from(memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
    file.set_len(getrlimit(Resource::RLIMIT_FSIZE)?.0.min(len as _) as _)?;
    let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    Ok(file)
}

/// A descriptor that becomes readable when the process that connected `socket` has exited.
pub(crate) fn peer_pidfd(socket: BorrowedFd, pid: u32) -> io::Result<OwnedFd> {
    const SO_PEERPIDFD: libc::c_int = 77;
    let mut fd = [0];
    let fd = match socket_option(socket, SO_PEERPIDFD, &mut fd) {
        Ok(_) => fd[0] as RawFd,
        // Before Linux 6.5 only the number can be opened, and it may have just been reused.
        // SAFETY: the call takes no pointers.
        Err(Errno::ENOPROTOOPT) => unsafe {
            Errno::result(libc::syscall(libc::SYS_pidfd_open, pid, 0))? as RawFd
        },
        Err(errno) => return Err(errno.into()),
    };
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Lets tasks wait for `fd` to be readable.
#[cfg(feature = "plane")]
pub fn watch(fd: OwnedFd) -> io::Result<tokio::io::unix::AsyncFd<OwnedFd>> {
    use tokio::io::{Interest, unix::AsyncFd};
    // SAFETY: an `OwnedFd` keeps one descriptor open for as long as it lives.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

/// The supplementary groups of the process that connected `socket`, as they were then.
pub(crate) fn peer_groups(socket: BorrowedFd) -> Vec<u32> {
    const NGROUPS_MAX: usize = 65536;
    let mut groups = vec![0; NGROUPS_MAX];
    let count = socket_option(socket, libc::SO_PEERGROUPS, &mut groups).unwrap_or(0);
    groups.truncate(count);
    groups
}

/// Names the network namespace of `socket`.
pub(crate) fn network_cookie(socket: BorrowedFd) -> Option<[u32; 2]> {
    const SO_NETNS_COOKIE: libc::c_int = 71;
    let mut cookie = [0; 2];
    (socket_option(socket, SO_NETNS_COOKIE, &mut cookie) == Ok(2)).then_some(cookie)
}

fn socket_option(socket: BorrowedFd, option: libc::c_int, words: &mut [u32]) -> nix::Result<usize> {
    let (value, mut len) = (words.as_mut_ptr().cast(), size_of_val(words) as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes, and any bytes are valid words.
    Errno::result(unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, option, value, &mut len)
    })?;
    Ok(len as usize / size_of::<u32>())
}

/// Closes a descriptor whose owner will never be used or dropped in this process.
pub(crate) fn close_abandoned(fd: RawFd) {
    // SAFETY: the callers' owners are unreachable: they belong to the process that forked this one.
    unsafe { libc::close(fd) };
}

/// Closes every descriptor above standard error. The process must not have opened any itself.
pub(crate) fn close_inherited() -> io::Result<()> {
    let entries = std::fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<RawFd> = entries.filter_map(|e| e.file_name().to_str()?.parse().ok()).collect();
    open.into_iter().filter(|&fd| fd > libc::STDERR_FILENO).for_each(close_abandoned);
    Ok(())
}
