//! Device memory.

use std::ffi::c_int;
use std::sync::Arc;

use super::{Context, Mr, mr};
use crate::call;
use crate::checking;
use crate::error::{Error, offered, required};
use crate::handle::{self, Handle, Visible, object};
use crate::sys::*;

#[repr(C)]
pub struct Dm {
    c: Visible<ibv_dm>,
    inner: rxe_runtime::DeviceMemory,
    context: Arc<Context>,
}
object!(Dm, ibv_dm);

/// Device memory is known only by offsets from its start, so any alignment holds.
pub extern "C" fn alloc_dm(
    context: Handle<ibv_context>,
    attributes: Option<&ibv_alloc_dm_attr>,
) -> Handle<ibv_dm> {
    call::null("ibv_alloc_dm", || {
        let attributes = required(attributes, "attr")?;
        offered(attributes.comp_mask, 0_u32)?;
        checking::limits::size(
            rxe_check::Limit::DeviceMemory,
            "the length",
            attributes.length as u64,
        )?;
        let c = Visible::new(ibv_dm {
            context,
            memcpy_to_dm: memcpy_to_dm as Op,
            memcpy_from_dm: memcpy_from_dm as Op,
            ..Default::default()
        });
        let inner = context.get()?.inner.alloc_device_memory(attributes.length)?;
        Ok(Handle::new(Dm { c, inner, context: context.share()? }))
    })
}

pub extern "C" fn free_dm(dm: Handle<ibv_dm>) -> c_int {
    call::errno("ibv_free_dm", || dm.destroy())
}

/// An offset that does not fit is out of range either way.
fn narrow(offset: u64) -> usize {
    usize::try_from(offset).unwrap_or(usize::MAX)
}

unsafe extern "C" fn memcpy_to_dm(
    dm: Handle<ibv_dm>,
    offset: u64,
    from: *const u8,
    length: usize,
) -> c_int {
    call::errno("ibv_memcpy_to_dm", || {
        // SAFETY: the buffer has that many bytes.
        Ok(dm.get()?.inner.write(narrow(offset), unsafe { handle::array(from, length) }?)?)
    })
}

unsafe extern "C" fn memcpy_from_dm(
    into: *mut u8,
    dm: Handle<ibv_dm>,
    offset: u64,
    length: usize,
) -> c_int {
    call::errno("ibv_memcpy_from_dm", || {
        let dm = &dm.get()?.inner;
        if into.is_null() || length > dm.length() {
            return Err(Error::invalid("the buffer is null, or longer than the device memory"));
        }
        // SAFETY: the buffer has that many bytes, which are only written.
        Ok(dm.read(narrow(offset), unsafe { std::slice::from_raw_parts_mut(into, length) })?)
    })
}

pub extern "C" fn reg_dm_mr(
    pd: Handle<ibv_pd>,
    dm: Handle<ibv_dm>,
    offset: u64,
    length: usize,
    flags: u32,
) -> Handle<ibv_mr> {
    call::null("ibv_reg_dm_mr", || {
        let (pd, dm) = (pd.share()?, dm.share()?);
        let inner = dm.inner.register(&pd.inner, narrow(offset), length, mr::rights(flags)?)?;
        Ok(Mr::publish(inner, pd, std::ptr::null_mut(), Some(dm)))
    })
}
