//! Protection domains, and the parent and thread domains built on them.

use std::ffi::c_int;
use std::sync::Arc;

use super::Context;
use crate::call;
use crate::checking;
use crate::error::{offered, required};
use crate::handle::{Handle, Visible, fresh_number, object};
use crate::kind::Kind;
use crate::sys::*;

#[repr(C)]
pub struct Pd {
    pub c: Visible<ibv_pd>,
    pub inner: Arc<rxe_runtime::Pd>,
    /// For a parent domain, the protection domain that it stands for.
    base: Option<Arc<Pd>>,
    pub(super) thread: Option<Arc<Td>>,
    pub context: Arc<Context>,
    number: u32,
}
object!(Pd, ibv_pd, |pd| handle == pd.number);

/// A thread domain. Its queue pairs are on a shard of their own, while there are shards to spare.
#[repr(C)]
pub struct Td {
    c: Visible<ibv_td>,
    pub(super) shard: usize,
    context: Arc<Context>,
}
object!(Td, ibv_td);

#[unsafe(no_mangle)]
pub extern "C" fn ibv_alloc_pd(context: Handle<ibv_context>) -> Handle<ibv_pd> {
    call::null("ibv_alloc_pd", || {
        checking::limits::one_more(Kind::Pd, rxe_check::Limit::Pds)?;
        let number = fresh_number();
        Ok(Handle::new(Pd {
            c: Visible::new(ibv_pd { context, handle: number }),
            number,
            inner: Arc::new(context.get()?.inner.alloc_pd()?),
            base: None,
            thread: None,
            context: context.share()?,
        }))
    })
}

/// The man page leaves it to the provider which buffers come from a domain's allocator. None does.
pub extern "C" fn alloc_parent_domain(
    context: Handle<ibv_context>,
    attributes: Option<&ibv_parent_domain_init_attr>,
) -> Handle<ibv_pd> {
    call::null("ibv_alloc_parent_domain", || {
        let &ibv_parent_domain_init_attr { pd, td, comp_mask, .. } = required(attributes, "attr")?;
        let known = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
        offered(comp_mask, known | IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC)?;
        rxe_runtime::Error::unless_room(0, "a parent domain")?;
        let number = fresh_number();
        Ok(Handle::new(Pd {
            c: Visible::new(ibv_pd { context, handle: number }),
            number,
            inner: Arc::clone(&pd.get()?.inner),
            base: Some(pd.share()?),
            thread: td.share_optional(),
            context: context.share()?,
        }))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_dealloc_pd(pd: Handle<ibv_pd>) -> c_int {
    call::errno("ibv_dealloc_pd", || pd.destroy())
}

pub extern "C" fn alloc_td(
    context: Handle<ibv_context>,
    attributes: Option<&ibv_td_init_attr>,
) -> Handle<ibv_td> {
    call::null("ibv_alloc_td", || {
        offered(required(attributes, "init_attr")?.comp_mask, 0_u32)?;
        rxe_runtime::Error::unless_room(0, "a thread domain")?;
        let (c, shard) = (Visible::new(ibv_td { context }), rxe_runtime::next_thread_shard());
        Ok(Handle::new(Td { c, shard, context: context.share()? }))
    })
}

pub extern "C" fn dealloc_td(td: Handle<ibv_td>) -> c_int {
    call::errno("ibv_dealloc_td", || td.destroy())
}
