//! Binding and invalidating windows, which needs both the window and a key table.

use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use super::window::Binding;
use super::{Access, Accessor, BindError, Grant, KeyTable, Window, WindowKind};
use crate::{Lkey, Rkey};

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

impl KeyTable {
    pub(crate) fn bind(&self, by: Accessor, bind: &Bind) -> Result<Poll<()>, BindError> {
        self.window(bind.rkey)?.bind(by, bind, self)
    }

    pub(crate) fn invalidate(
        &self,
        by: Accessor,
        rkey: Rkey,
        remotely: bool,
    ) -> Result<Poll<()>, BindError> {
        self.window(rkey)?.invalidate(by, rkey, remotely, self)
    }
}

impl Window {
    /// Releases the region that the window is bound to, if any.
    pub fn unbind(&self, keys: &KeyTable) {
        self.replace(None, keys);
    }

    /// It is pending while another shard may be using the old key, which admits nothing new.
    fn bind(&self, by: Accessor, bind: &Bind, keys: &KeyTable) -> Result<Poll<()>, BindError> {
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
    fn invalidate(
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

    fn replace(&self, binding: Option<Binding>, keys: &KeyTable) {
        if let Some(region) =
            self.binding.swap(binding).and_then(|old| keys.region(old.region).ok())
        {
            region.windows.fetch_sub(1, Relaxed);
        }
        self.visitors.admit();
    }
}
