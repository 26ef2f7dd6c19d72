//! What the daemon makes for two shards that want to meet.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};
use serde::{Deserialize, Serialize};

/// The lengths that a ring may have, from the one that is quickest to the one for a crowded host.
pub const RING_LENS: [usize; 2] = [1 << 20, 128 << 10];

/// Which of its file's two rings a shard writes. It reads the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    /// The first.
    First,
    /// The second.
    Second,
    /// It is its own neighbour, and reads the ring that it writes.
    Both,
}

/// One shard's share.
#[derive(Debug)]
pub struct Offer {
    /// Its ring.
    pub side: Side,
    /// The memory file, and its end of the bell. [`Side::Both`] has the other end too.
    pub descriptors: Vec<OwnedFd>,
}

impl Offer {
    /// Makes rings of `ring_len` bytes for two shards. They take memory only as they are written,
    /// and nobody can change their size.
    pub fn pair(ring_len: usize) -> io::Result<[Self; 2]> {
        let (memory, (first, second)) = (memory(2 * ring_len)?, bell()?);
        Ok([
            Self { side: Side::First, descriptors: vec![memory.try_clone()?, first] },
            Self { side: Side::Second, descriptors: vec![memory, second] },
        ])
    }

    /// The same for a shard that sends to itself.
    pub fn solo(ring_len: usize) -> io::Result<Self> {
        let (first, second) = bell()?;
        Ok(Self { side: Side::Both, descriptors: vec![memory(2 * ring_len)?, first, second] })
    }
}

fn memory(len: usize) -> io::Result<OwnedFd> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let file = File::from(memfd_create(c"rxe-rings", flags)?);
    file.set_len(len as u64)?;
    let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    Ok(file.into())
}

fn bell() -> nix::Result<(OwnedFd, OwnedFd)> {
    socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)
}
