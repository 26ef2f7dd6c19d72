//! Memory windows: keys that work requests point at parts of regions.

use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use crossbeam_utils::atomic::AtomicCell;

use super::visit::Visitors;
use super::{Access, Accessor, Denied, Grant, KeyTable, Pd};
use crate::{Lkey, Rkey};

/// The two types of window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowKind {
    /// Type 1: serves the whole protection domain, and can be rebound at any time.
    Type1 = 1,
    /// Type 2: serves only the queue pair that bound it, until it is invalidated.
    Type2 = 2,
}

/// A request to bind a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bind {
    /// The window's new key. Only the low eight bits may differ from its old one.
    pub rkey: Rkey,
    /// The type that the caller takes the window for.
    pub kind: WindowKind,
    /// The region.
    pub region: Lkey,
    /// Where the window starts, in the region's addresses.
    pub address: u64,
    /// Its length. For type 1, 0 unbinds it.
    pub length: u64,
    /// What peers may do through it.
    pub access: Access,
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
    pd: Pd,
    kind: WindowKind,
    binding: AtomicCell<Option<Binding>>,
    pub(super) visitors: Visitors,
}

#[derive(Clone, Copy)]
struct Binding {
    rkey: Rkey,
    grant: Grant,
    region: Lkey,
    /// The region's address for the window's first byte.
    address: u64,
    qp: u64,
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

    /// Releases the region that the window is bound to, if any.
    pub fn unbind(&self, keys: &KeyTable) {
        self.replace(None, keys);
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

    /// It is pending while another shard may be using the old key, which admits nothing new.
    pub(super) fn bind(
        &self,
        by: Accessor,
        bind: &Bind,
        keys: &KeyTable,
    ) -> Result<Poll<()>, BindError> {
        let zero_based = bind.access.contains(Access::ZERO_BASED);
        match self.kind {
            kind if kind != bind.kind || self.pd != by.pd => {
                return Err(BindError::NoWindow(bind.rkey));
            }
            WindowKind::Type1 if zero_based => return Err(BindError::ZeroBased),
            WindowKind::Type1 if bind.length == 0 => return Ok(self.vacate(keys)),
            WindowKind::Type2 if bind.length == 0 => return Err(BindError::Empty),
            WindowKind::Type2 if self.binding.load().is_some() => {
                return Err(BindError::AlreadyBound);
            }
            _ => {}
        }
        let region = keys.region(bind.region)?;
        let mut needed = Access::WINDOW_BIND;
        needed.set(Access::LOCAL_WRITE, bind.access.lets_peers_write());
        region.grant().admit(by.pd, bind.address, bind.length, needed)?;
        if region.grant().access.contains(Access::ZERO_BASED) {
            return Err(BindError::ZeroBased);
        }

        let start = if zero_based { 0 } else { bind.address };
        let grant = Grant { pd: self.pd, start, length: bind.length, access: bind.access };
        let Bind { rkey, address, .. } = *bind;
        if self.kind == WindowKind::Type1 && !keys.is_alone_in(self) {
            return Ok(Poll::Pending);
        }
        region.windows.fetch_add(1, Relaxed);
        self.replace(Some(Binding { rkey, grant, region: bind.region, address, qp: by.qp }), keys);
        Ok(Poll::Ready(()))
    }

    /// A peer may invalidate only what its own queue pair bound; the application, anything in the
    /// protection domain. Only the latter can be pending, as a [`bind`](Self::bind) can.
    pub(super) fn invalidate(
        &self,
        by: Accessor,
        rkey: Rkey,
        remotely: bool,
        keys: &KeyTable,
    ) -> Result<Poll<()>, BindError> {
        if self.kind != WindowKind::Type2 || self.pd != by.pd {
            return Err(BindError::NoWindow(rkey));
        }
        match self.bound(rkey) {
            // No other queue pair, and so no other shard, can be using it.
            Some(bound) if bound.qp == by.qp => self.unbind(keys),
            Some(_) if !remotely => return Ok(self.vacate(keys)),
            _ => return Err(BindError::NotBound),
        }
        Ok(Poll::Ready(()))
    }

    fn vacate(&self, keys: &KeyTable) -> Poll<()> {
        if !keys.is_alone_in(self) {
            return Poll::Pending;
        }
        self.unbind(keys);
        Poll::Ready(())
    }

    fn bound(&self, rkey: Rkey) -> Option<Binding> {
        self.binding.load().filter(|binding| binding.rkey == rkey)
    }

    fn replace(&self, binding: Option<Binding>, keys: &KeyTable) {
        if let Some(region) =
            self.binding.swap(binding).and_then(|old| keys.region(old.region).ok())
        {
            region.windows.fetch_sub(1, Relaxed);
        }
        self.visitors.admit();
    }
}
