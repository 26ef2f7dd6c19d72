//! Memory windows: keys that work requests point at parts of regions.

use crossbeam_utils::atomic::AtomicCell;

use super::visitors::Visitors;
use super::{Access, Accessor, Denied, Grant, Pd};
use crate::{Lkey, Rkey};

/// The two types of window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowKind {
    /// Type 1: serves the whole protection domain, and can be rebound at any time.
    Type1 = 1,
    /// Type 2: serves only the queue pair that bound it, until it is invalidated.
    Type2 = 2,
}

/// Why a window could not be bound or invalidated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum BindError {
    #[error("key {:#x} names no window of the right type in this protection domain", .0.0)]
    NoWindow(Rkey),
    #[error("a type 2 window must be invalidated before it is bound again")]
    AlreadyBound,
    #[error("the window to invalidate is not bound through this queue pair")]
    NotBound,
    #[error("a type 2 window cannot be empty")]
    Empty,
    #[error("only a type 2 window can be zero-based, and never its region")]
    ZeroBased,
    #[error("the window's region does not allow it: {0}")]
    Region(#[from] Denied),
}

/// A memory window, shared by every shard's key table.
pub struct Window {
    index: u32,
    pub(super) pd: Pd,
    pub(super) kind: WindowKind,
    pub(super) binding: AtomicCell<Option<Binding>>,
    pub(super) visitors: Visitors,
}

#[derive(Clone, Copy)]
pub(super) struct Binding {
    pub(super) rkey: Rkey,
    pub(super) grant: Grant,
    pub(super) region: Lkey,
    /// The region's address for the window's first byte.
    pub(super) address: u64,
    pub(super) qp: u64,
}

impl Window {
    /// An unbound window. The key's high 24 bits must be unique in its table.
    pub fn new(rkey: Rkey, pd: Pd, kind: WindowKind) -> Self {
        let (binding, visitors) = Default::default();
        Self { index: rkey.0 >> 8, pd, kind, binding, visitors }
    }

    pub(super) fn index(&self) -> u32 {
        self.index
    }

    /// Checks a peer's access, and returns the region and the address there.
    pub(super) fn translate(
        &self,
        by: Accessor,
        rkey: Rkey,
        address: u64,
        length: u64,
        needed: Access,
    ) -> Result<(Lkey, u64), Denied> {
        let binding = self.bound(rkey).ok_or(Denied::UnknownKey(rkey.0))?;
        if self.kind == WindowKind::Type2 && binding.qp != by.qp {
            return Err(Denied::WrongQp);
        }
        let offset = binding.grant.admit(by.pd, address, length, needed)?;
        Ok((binding.region, binding.address.wrapping_add(offset)))
    }

    /// The first address of the window, if `rkey` is its present key.
    pub(super) fn start(&self, rkey: Rkey) -> Option<u64> {
        Some(self.bound(rkey)?.grant.start)
    }

    pub(super) fn bound(&self, rkey: Rkey) -> Option<Binding> {
        self.binding.load().filter(|binding| binding.rkey == rkey)
    }
}
