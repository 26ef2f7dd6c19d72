//! Memory windows.

use rxe_core::memory::Bind;
use rxe_runtime::Mw;

use crate::{Access, Error, ObjectId, Pd, Remote, Result, Rkey, Span, WindowKind};

/// A key that [work requests](crate::Request::bind) point at part of a region, to lend it to a peer
/// for a while. Dropping it revokes the key.
pub struct Window {
    _mw: Mw,
    pd: ObjectId,
    kind: WindowKind,
    remote: Remote,
}

crate::debug_with!(Window: remote);

impl Pd {
    /// Makes a window that is not yet bound.
    pub fn create_window(&self, kind: WindowKind) -> Result<Window> {
        let mw = self.inner.alloc_mw(kind).map_err(Error::runtime)?;
        Ok(Window { remote: Remote { address: 0, rkey: mw.rkey() }, _mw: mw, pd: self.id, kind })
    }
}

impl Window {
    /// What a peer must know to reach the first byte of its latest binding.
    pub fn remote(&self) -> Remote {
        self.remote
    }

    pub(crate) fn suits(&self, span: Span) -> bool {
        span.pd == self.pd
    }

    pub(crate) fn rebind(&mut self, span: Span, access: Access) -> Bind {
        // Only the low eight bits are ours to choose.
        let old = self.remote.rkey.0;
        let (rkey, address) = (Rkey(old & !0xff | old.wrapping_add(1) & 0xff), span.address);
        self.remote = Remote { address, rkey };
        let (length, access) = (span.len as u64, access.raw());
        Bind { rkey, kind: self.kind, region: span.lkey, address, length, access }
    }
}
