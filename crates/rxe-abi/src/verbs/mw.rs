//! Memory windows.

use std::ffi::c_int;
use std::sync::Arc;

use rxe_core::memory::{Access, Bind, WindowKind};
use rxe_core::{Lkey, Rkey};

use super::Pd;
use crate::call;
use crate::checking;
use crate::error::{Error, Result};
use crate::handle::{Handle, Visible, field, object};
use crate::sys::*;

#[repr(C)]
pub struct Mw {
    pub(super) c: Visible<ibv_mw>,
    inner: rxe_runtime::Mw,
    pd: Arc<Pd>,
}
object!(Mw, ibv_mw, |mw| handle == mw.inner.rkey().0);

pub extern "C" fn alloc_mw(pd: Handle<ibv_pd>, r#type: u32) -> Handle<ibv_mw> {
    call::null("ibv_alloc_mw", || {
        let kind = match r#type {
            IBV_MW_TYPE_1 => WindowKind::Type1,
            IBV_MW_TYPE_2 => WindowKind::Type2,
            other => return Err(Error::invalid(format!("there are no windows of type {other}"))),
        };
        checking::limits::window(r#type)?;
        let inner = pd.get()?.inner.alloc_mw(kind)?;
        let (context, rkey) = (Handle::to(&pd.get()?.context), inner.rkey().0);
        let c = Visible::new(ibv_mw { context, pd, rkey, handle: rkey, r#type });
        Ok(Handle::new(Mw { c, inner, pd: pd.share()? }))
    })
}

pub extern "C" fn dealloc_mw(mw: Handle<ibv_mw>) -> c_int {
    call::errno("ibv_dealloc_mw", || mw.destroy())
}

/// The work that binds a window. Of `tag`, the low eight bits go into its new key. A type 2
/// window shows that key at once, for the programs that read it there.
pub(super) fn bind(
    mw: Handle<ibv_mw>,
    kind: WindowKind,
    tag: u32,
    to: &ibv_mw_bind_info,
) -> Result<Bind> {
    let window = mw.get()?;
    let rkey = Rkey(window.inner.rkey().0 & !0xff | tag & 0xff);
    if kind == WindowKind::Type2 && field!(window.c => r#type) == IBV_MW_TYPE_2 {
        field!(window.c => rkey = rkey.0);
    }
    Ok(Bind {
        rkey,
        kind,
        region: Lkey(to.mr.optional().map_or(0, |mr| field!(mr.c => lkey))),
        address: to.addr,
        length: to.length,
        access: Access::from_bits_truncate(to.mw_access_flags),
    })
}
