//! System calls that have no safe wrapper.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::libc::{self, c_ulong};
use nix::unistd::{ForkResult, Pid};

/// Returns the child's ID to the parent, and nothing to the child.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: `rxe lab` has started no thread yet, so the child may call anything.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(Some(child)),
        ForkResult::Child => Ok(None),
    }
}

/// Makes these capabilities, which are among the first 32, last through `exec`.
pub fn bequeath(capabilities: &[u8]) -> io::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    const INHERITABLE: usize = 2;
    let (mut header, mut sets) = ([VERSION_3, 0], [[0u32; 3]; 2]);
    // SAFETY: the arrays have the layouts of the header, and of the two words of each of three sets.
    Errno::result(unsafe { libc::syscall(libc::SYS_capget, &raw mut header, &raw mut sets) })?;
    capabilities.iter().for_each(|capability| sets[0][INHERITABLE] |= 1 << capability);
    // SAFETY: the same.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, &raw mut header, &raw const sets) })?;
    for &capability in capabilities {
        let (raise, unused) = (libc::PR_CAP_AMBIENT_RAISE as c_ulong, 0 as c_ulong);
        // SAFETY: the call takes no pointers.
        Errno::result(unsafe {
            libc::prctl(libc::PR_CAP_AMBIENT, raise, c_ulong::from(capability), unused, unused)
        })?;
    }
    Ok(())
}

/// Makes a tap interface, whose frames are read from and written to `tun` with no header.
pub fn make_tap(tun: &File, name: &str) -> io::Result<()> {
    // SAFETY: all zeros are a valid request.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    let room = &mut request.ifr_name[..libc::IFNAMSIZ - 1];
    room.iter_mut().zip(name.bytes()).for_each(|(to, from)| *to = from as _);
    request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI) as _;
    // SAFETY: the kernel reads and writes one `ifreq`.
    Errno::result(unsafe { libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, &raw mut request) })?;
    Ok(())
}
