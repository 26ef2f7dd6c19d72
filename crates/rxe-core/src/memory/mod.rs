//! Registered memory, and the keys that grant it.

mod bind;
mod holes;
mod keys;
mod lifeline;
mod region;
mod sge;
mod stores;
mod visit;
mod visitors;
mod window;

use bitflags::bitflags;

pub use bind::Bind;
pub use keys::KeyTable;
pub use lifeline::{Fault, Landing, rescue};
pub(crate) use region::Span;
pub use region::{Guard, Mapping, Region};
pub use rxe_crc::Fingerprint;
pub use sge::Sge;
pub use stores::Stores;
pub use window::{BindError, Window, WindowKind};

/// A protection domain: keys work only for queues of the same one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pd(pub u64);

/// The queue pair through which memory is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Accessor {
    pub(crate) pd: Pd,
    /// Unlike its number, this is never used for another.
    pub(crate) qp: u64,
}

bitflags! {
    /// What may be done to memory. The bits are those of `ibv_access_flags`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Access: u32 {
        /// Receives, READs and atomics may put their results there.
        const LOCAL_WRITE = 1;
        /// Peers may write it.
        const REMOTE_WRITE = 1 << 1;
        /// Peers may read it.
        const REMOTE_READ = 1 << 2;
        /// Peers may run atomic operations on it.
        const REMOTE_ATOMIC = 1 << 3;
        /// Windows may be bound to it.
        const WINDOW_BIND = 1 << 4;
        /// Its addresses count from 0.
        const ZERO_BASED = 1 << 5;
        /// Peers may flush it to global visibility.
        const FLUSH_GLOBAL = 1 << 8;
    }
}

impl Access {
    /// Whether these rights let a peer change memory.
    pub const fn lets_peers_write(self) -> bool {
        self.intersects(Self::REMOTE_WRITE.union(Self::REMOTE_ATOMIC))
    }
}

/// Why a key does not grant an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Denied {
    #[error("key {0:#x} names no registered memory")]
    UnknownKey(u32),
    #[error("the key belongs to another protection domain")]
    WrongPd,
    #[error("the window was bound through another queue pair")]
    WrongQp,
    #[error("the key lacks the right {0:?}")]
    Rights(Access),
    #[error("{length} bytes at {address:#x} are outside the key's range")]
    Range { address: u64, length: u64 },
    #[error("the memory is not persistent")]
    NotPersistent,
    #[error("the memory is not mapped, or not with the protection needed")]
    Unmapped,
    #[error("the program has unmapped or freed the memory, while it was still registered")]
    Released,
}

impl From<Fault> for Denied {
    fn from(_: Fault) -> Self {
        Self::Unmapped
    }
}

/// The addresses and rights that a key grants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    /// The domain whose queues may use the key.
    pub pd: Pd,
    /// The address by which the first byte is known.
    pub start: u64,
    /// How many bytes there are.
    pub length: u64,
    /// What may be done to them.
    pub access: Access,
}

impl Grant {
    /// Checks an access, and returns its offset from the start.
    #[inline]
    pub fn admit(&self, pd: Pd, address: u64, length: u64, needed: Access) -> Result<u64, Denied> {
        if pd != self.pd {
            return Err(Denied::WrongPd);
        }
        if !self.access.contains(needed) {
            return Err(Denied::Rights(needed - self.access));
        }
        let inside =
            |offset: &u64| offset.checked_add(length).is_some_and(|end| end <= self.length);
        address.checked_sub(self.start).filter(inside).ok_or(Denied::Range { address, length })
    }
}
