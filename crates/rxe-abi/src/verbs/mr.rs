//! Memory regions.

use std::any::Any;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex};

use rxe_core::memory::Access;
use rxe_core::work::Sge;
use rxe_runtime::Registration;

use super::{Pd, buffer, lock};
use crate::call;
use crate::checking;
use crate::error::{Error, Result, offered, required};
use crate::handle::{self, Handle, Visible, field, object};
use crate::sys::*;

#[repr(C)]
pub struct Mr {
    pub c: Visible<ibv_mr>,
    /// Re-registration changes both.
    inner: Mutex<(rxe_runtime::Mr, Arc<Pd>)>,
    /// The device memory or buffer that it lies in.
    memory: Option<Arc<dyn Any + Send + Sync>>,
    number: u32,
}
object!(Mr, ibv_mr, |mr| handle == mr.number);

impl Mr {
    pub(super) fn publish(
        inner: rxe_runtime::Mr,
        pd: Arc<Pd>,
        addr: *mut c_void,
        memory: Option<Arc<dyn Any + Send + Sync>>,
    ) -> Handle<ibv_mr> {
        let c = Visible::new(ibv_mr {
            context: Handle::to(&pd.context),
            pd: Handle::to(&pd),
            addr,
            length: inner.registration().length,
            handle: inner.lkey().0,
            lkey: inner.lkey().0,
            rkey: inner.rkey().0,
        });
        Handle::new(Self { c, number: inner.lkey().0, inner: Mutex::new((inner, pd)), memory })
    }
}

/// The rights among a region's access flags.
pub(super) fn rights(flags: u32) -> Result<Access> {
    if flags & IBV_ACCESS_FLUSH_PERSISTENT != 0 {
        return Err(Error::NOT_OFFERED);
    }
    // These say how to register, or are hints that a device may ignore.
    let others = IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;
    Access::from_bits(flags & !others)
        .ok_or_else(|| Error::invalid(format!("unknown bits in the access flags {flags:#x}")))
}

/// # Safety
///
/// The memory is lent to the device on the terms of `ibv_reg_mr`.
unsafe fn register(pd: Handle<ibv_pd>, wanted: &ibv_mr_init_attr) -> Result<Handle<ibv_mr>> {
    let &ibv_mr_init_attr { length, access: flags, comp_mask, addr, .. } = wanted;
    offered(comp_mask, IBV_REG_MR_MASK_ADDR | IBV_REG_MR_MASK_IOVA | IBV_REG_MR_MASK_BUF)?;
    let has = |bit: u32| comp_mask & u64::from(bit) != 0;
    if !has(IBV_REG_MR_MASK_ADDR) {
        return Err(Error::invalid("comp_mask lacks IBV_REG_MR_MASK_ADDR"));
    }
    let buffer = has(IBV_REG_MR_MASK_BUF).then(|| buffer::backing(wanted.buf, pd, addr, length));
    let (pd, buffer, address) = (pd.share()?, buffer.transpose()?, addr.expose_provenance());
    let iova = if has(IBV_REG_MR_MASK_IOVA) { wanted.iova } else { address as u64 };
    let (access, on_demand) = (rights(flags)?, flags & IBV_ACCESS_ON_DEMAND != 0);
    let registration = Registration { address, length, iova, access, on_demand, in_words: false };
    let pinned = checking::limits::region(&registration, None)?;
    // SAFETY: the caller's promise.
    let inner = unsafe { pd.inner.register(registration) }?;
    let mr = Mr::publish(inner, pd, addr, buffer.map(|buffer| buffer as _));
    checking::limits::pin(mr.address(), pinned);
    Ok(mr)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova2(
    pd: Handle<ibv_pd>,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: u32,
) -> Handle<ibv_mr> {
    let comp_mask = (IBV_REG_MR_MASK_ADDR | IBV_REG_MR_MASK_IOVA).into();
    let wanted = ibv_mr_init_attr { length, access, comp_mask, iova, addr, ..Default::default() };
    // SAFETY: the program means to lend the memory.
    call::null("ibv_reg_mr", || unsafe { register(pd, &wanted) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_buf_mr(
    pd: Handle<ibv_pd>,
    buf: Handle<ibv_buf>,
    addr: *mut c_void,
    length: usize,
    access: u32,
) -> Handle<ibv_mr> {
    let comp_mask = (IBV_REG_MR_MASK_ADDR | IBV_REG_MR_MASK_BUF).into();
    let wanted = ibv_mr_init_attr { length, access, comp_mask, addr, buf, ..Default::default() };
    // SAFETY: the program means to lend the memory.
    call::null("ibv_reg_buf_mr", || unsafe { register(pd, &wanted) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova(
    pd: Handle<ibv_pd>,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    flags: u32,
) -> Handle<ibv_mr> {
    // SAFETY: the same call under an older name.
    unsafe { ibv_reg_mr_iova2(pd, addr, length, iova, flags) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr(
    pd: Handle<ibv_pd>,
    addr: *mut c_void,
    length: usize,
    flags: u32,
) -> Handle<ibv_mr> {
    // SAFETY: the same call, with the memory known by its own address.
    unsafe { ibv_reg_mr_iova2(pd, addr, length, addr.addr() as u64, flags) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_ex(
    pd: Handle<ibv_pd>,
    attributes: Option<&ibv_mr_init_attr>,
) -> Handle<ibv_mr> {
    // SAFETY: the program means to lend the memory.
    call::null("ibv_reg_mr_ex", || unsafe { register(pd, required(attributes, "mr_init_attr")?) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_rereg_mr(
    mr: Handle<ibv_mr>,
    changes: u32,
    pd: Handle<ibv_pd>,
    addr: *mut c_void,
    length: usize,
    flags: u32,
) -> c_int {
    let outcome = call::run("ibv_rereg_mr", || {
        let (address, mr) = (mr.address(), mr.named()?);
        if changes & !IBV_REREG_MR_FLAGS_SUPPORTED != 0 || mr.memory.is_some() {
            return Err(Error::invalid("unknown flags, or a region in memory of the library's"));
        }
        if changes & IBV_REREG_MR_CHANGE_TRANSLATION != 0 && (addr.is_null() || length == 0)
            || changes & IBV_REREG_MR_CHANGE_ACCESS == 0 && flags != 0
        {
            return Err(Error::invalid(
                "the new range is empty, or access is set without its flag",
            ));
        }
        let (inner, domain) = &mut *lock(&mr.inner);
        let mut new = inner.registration();
        if changes & IBV_REREG_MR_CHANGE_TRANSLATION != 0 {
            (new.address, new.iova, new.length) =
                (addr.expose_provenance(), addr.addr() as u64, length);
        }
        if changes & IBV_REREG_MR_CHANGE_ACCESS != 0 {
            (new.access, new.on_demand) = (rights(flags)?, flags & IBV_ACCESS_ON_DEMAND != 0);
        }
        let pd = if changes & IBV_REREG_MR_CHANGE_PD != 0 { pd } else { Handle::to(domain) };
        let pinned = checking::limits::region(&new, Some(address))?;
        // SAFETY: as for registration.
        unsafe { inner.reregister(Some(&pd.get()?.inner), new) }?;
        checking::limits::pin(address, pinned);
        *domain = pd.share()?;
        field!(mr.c => context = Handle::to(&domain.context));
        field!(mr.c => pd = pd);
        field!(mr.c => addr = std::ptr::with_exposed_provenance_mut(new.address));
        field!(mr.c => length = new.length);
        Ok(0)
    });
    // The code that tells the program that the old region is still good, as it always is.
    outcome.unwrap_or(IBV_REREG_MR_ERR_INPUT)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dereg_mr(mr: Handle<ibv_mr>) -> c_int {
    call::errno("ibv_dereg_mr", || {
        if lock(&mr.get()?.inner).0.has_windows() {
            return Err(rxe_runtime::Error::WindowBound.into());
        }
        mr.destroy()
    })
}

pub unsafe extern "C" fn advise_mr(
    pd: Handle<ibv_pd>,
    advice: u32,
    flags: u32,
    sges: *const Sge,
    count: u32,
) -> c_int {
    call::errno("ibv_advise_mr", || {
        // SAFETY: the list has that many entries.
        let (pd, sges) = (&pd.get()?.inner, unsafe { handle::array(sges, count) }?);
        offered(flags, IBV_ADVISE_MR_FLAG_FLUSH)?;
        match advice {
            IBV_ADVISE_MR_ADVICE_PREFETCH => Ok(pd.prefetch(sges, false)?),
            IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE => Ok(pd.prefetch(sges, true)?),
            // Pages that are present need nothing more, so only the keys are checked.
            IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT => sges
                .iter()
                .try_for_each(|&sge| Ok(pd.prefetch(&[Sge { length: 0, ..sge }], false)?)),
            _ => Err(Error::NOT_OFFERED),
        }
    })
}
