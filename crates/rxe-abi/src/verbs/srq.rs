//! Shared receive queues.

use std::ffi::c_int;
use std::sync::Arc;

use rxe_check::{Limit, checker};
use rxe_core::limits::QUEUE_DEPTH;
use rxe_runtime::SrqSpec;

use super::cq::round_up;
use super::watched::Watched;
use super::{Cq, Pd, Xrcd};
use crate::call;
use crate::checking;
use crate::error::{Error, Result, offered, required};
use crate::handle::{Handle, Out, Visible, fresh_number, object};
use crate::kind::Kind;
use crate::sys::*;

#[repr(C)]
pub struct Srq {
    pub c: Visible<ibv_srq>,
    pub inner: Watched<rxe_runtime::Srq>,
    xrc: Option<(Arc<Xrcd>, Arc<Cq>)>,
    pd: Arc<Pd>,
    number: u32,
}
object!(Srq, ibv_srq, |srq| handle == srq.number);

/// Creates a queue, and writes its real size back to `wanted`.
fn create(
    pd: Handle<ibv_pd>,
    srq_context: *mut std::ffi::c_void,
    wanted: &mut ibv_srq_attr,
    xrc: Option<(Arc<Xrcd>, Arc<Cq>)>,
) -> Result<Handle<ibv_srq>> {
    let domain = pd.share()?;
    checking::limits::one_more(Kind::Srq, Limit::Srqs)?;
    checking::limits::size(Limit::SrqSges, "max_sge", wanted.max_sge)?;
    let (depth, sges) =
        (round_up(wanted.max_wr, QUEUE_DEPTH, Limit::SrqDepth)?, wanted.max_sge.max(1));
    let inner = Watched::new(|token| {
        let xrc = xrc.as_ref().map(|(xrcd, cq)| (&xrcd.domain.inner, &*cq.inner));
        domain.inner.create_srq(SrqSpec { depth, sges, xrc, accounted: false, token })
    })?;
    (wanted.max_wr, wanted.max_sge) = (inner.depth(), inner.sges());
    let (context, handle) = (Handle::to(&domain.context), fresh_number());
    let c = Visible::new(ibv_srq { context, srq_context, pd, handle, ..Default::default() });
    let plain = xrc.is_none().then(|| (inner.token(), domain.inner.id()));
    let srq = Handle::new(Srq { c, inner, xrc, pd: domain, number: handle });
    srq.get()?.inner.announce(srq);
    checker()
        .zip(plain)
        .inspect(|(checker, (token, pd))| checker.ledger.srq_created(*token, *pd, srq.address()));
    Ok(srq)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_create_srq(
    pd: Handle<ibv_pd>,
    wanted: Option<&mut ibv_srq_init_attr>,
) -> Handle<ibv_srq> {
    call::null("ibv_create_srq", || {
        let wanted = required(wanted, "srq_init_attr")?;
        create(pd, wanted.srq_context, &mut wanted.attr, None)
    })
}

pub extern "C" fn create_srq_ex(
    _: Handle<ibv_context>,
    wanted: Option<&mut ibv_srq_init_attr_ex>,
) -> Handle<ibv_srq> {
    const XRC: u32 = IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
    call::null("ibv_create_srq_ex", || {
        let wanted = required(wanted, "srq_init_attr_ex")?;
        offered(wanted.comp_mask, IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | XRC)?;
        let has = |bits| wanted.comp_mask & bits == bits;
        let xrc = match if has(IBV_SRQ_INIT_ATTR_TYPE) { wanted.srq_type } else { IBV_SRQT_BASIC } {
            _ if !has(IBV_SRQ_INIT_ATTR_PD) => {
                return Err(Error::invalid("comp_mask lacks the PD"));
            }
            IBV_SRQT_BASIC => None,
            IBV_SRQT_XRC if has(XRC) => Some((wanted.xrcd.share()?, wanted.cq.share()?)),
            IBV_SRQT_XRC => return Err(Error::invalid("comp_mask lacks the XRC domain or the CQ")),
            _ => return Err(Error::NOT_OFFERED),
        };
        create(wanted.pd, wanted.srq_context, &mut wanted.attr, xrc)
    })
}

/// After a resize, `wanted` has the real size.
#[unsafe(no_mangle)]
extern "C" fn ibv_modify_srq(
    srq: Handle<ibv_srq>,
    wanted: Option<&mut ibv_srq_attr>,
    mask: u32,
) -> c_int {
    call::errno("ibv_modify_srq", || {
        let wanted = required(wanted, "srq_attr")?;
        offered(mask, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT)?;
        let depth = (mask & IBV_SRQ_MAX_WR != 0).then_some(wanted.max_wr);
        let low_water = (mask & IBV_SRQ_LIMIT != 0).then_some(wanted.srq_limit);
        if depth.is_some() {
            checking::limits::feature(Limit::Capabilities, "SRQ_RESIZE", IBV_DEVICE_SRQ_RESIZE)?;
        }
        let depth = depth.map(|depth| round_up(depth, QUEUE_DEPTH, Limit::SrqDepth)).transpose()?;
        srq.named()?.inner.modify(depth, low_water)?;
        // Otherwise the structure may be read-only.
        depth.into_iter().for_each(|depth| wanted.max_wr = depth);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_srq(srq: Handle<ibv_srq>, out: Out<ibv_srq_attr>) -> c_int {
    call::errno("ibv_query_srq", || {
        let srq = &srq.named()?.inner;
        let (max_wr, max_sge, srq_limit) = (srq.depth(), srq.sges(), srq.low_water());
        required(out, "srq_attr")?.write(ibv_srq_attr { max_wr, max_sge, srq_limit });
        Ok(())
    })
}

pub extern "C" fn get_srq_num(srq: Handle<ibv_srq>, out: Out<u32>) -> c_int {
    call::errno("ibv_get_srq_num", || {
        // Only XRC queues have numbers.
        let number = srq.get()?.inner.number().ok_or(Error::NOT_OFFERED)?;
        required(out, "srq_num")?.write(number.0);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn ibv_destroy_srq(srq: Handle<ibv_srq>) -> c_int {
    let destroy = |patience| {
        let Srq { inner, pd, .. } = srq.get()?;
        Ok(inner.retire(srq, &pd.context, patience)? && srq.destroy().map(|()| true)?)
    };
    call::until("ibv_destroy_srq", destroy).err().unwrap_or(0)
}
