//! An id's queue pair and shared receive queue, and the completion queues made for them.

use std::ffi::c_int;
use std::sync::Arc;

use super::devices::made;
use super::id::Id;
use super::sys::rdma_cm_id;
use crate::call;
use crate::error::{Error, Result, required};
use crate::handle::{Handle, field};
use crate::lifetimes;
use crate::sys::*;
use crate::verbs::{self};

impl Id {
    pub fn create_plain_qp(&self, pd: Handle<ibv_pd>, attr: &mut ibv_qp_init_attr) -> Result {
        let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all } =
            *attr;
        let comp_mask = IBV_QP_INIT_ATTR_PD;
        let mut full = ibv_qp_init_attr_ex {
            qp_context,
            send_cq,
            recv_cq,
            srq,
            cap,
            qp_type,
            sq_sig_all,
            comp_mask,
            pd,
            ..Default::default()
        };
        self.create_qp(&mut full)?;
        (attr.send_cq, attr.recv_cq) = (full.send_cq, full.recv_cq);
        (attr.srq, attr.cap) = (full.srq, full.cap);
        Ok(())
    }

    fn create_qp(&self, attr: &mut ibv_qp_init_attr_ex) -> Result {
        let context = Handle::to(&self.device()?.context);
        if self.qp().is_some() {
            return Err(Error::invalid("the id has a queue pair already"));
        }
        let mut full = *attr;
        full.pd = self.domain(attr.comp_mask & IBV_QP_INIT_ATTR_PD != 0, attr.pd)?;
        full.comp_mask |= IBV_QP_INIT_ATTR_PD;
        let differs = |own: Handle<ibv_cq>, given| {
            !own.is_null() && ![own, Handle::default()].contains(&given)
        };
        if differs(field!(self.c => send_cq), attr.send_cq)
            || differs(field!(self.c => recv_cq), attr.recv_cq)
        {
            return Err(Error::invalid("the id has other completion queues already"));
        }
        if attr.qp_type == IBV_QPT_XRC_RECV {
            full.xrcd = self.xrc_domain(attr.comp_mask & IBV_QP_INIT_ATTR_XRCD != 0, attr.xrcd)?;
            full.comp_mask |= IBV_QP_INIT_ATTR_XRCD;
        }
        let xrc = matches!(attr.qp_type, IBV_QPT_XRC_SEND | IBV_QPT_XRC_RECV);
        let mut build = || {
            if full.send_cq.is_null() && full.qp_type != IBV_QPT_XRC_RECV {
                full.send_cq = self.own_send_cq(full.cap.max_send_wr)?;
            }
            if full.recv_cq.is_null() && !xrc {
                full.recv_cq = self.own_recv_cq(full.cap.max_recv_wr)?;
            }
            if full.srq.is_null() && !xrc {
                full.srq = field!(self.c => srq);
            }
            let qp = made(verbs::create_qp_ex(context, Some(&mut full)))?.share()?;
            field!(self.c => qp = Handle::to(&qp));
            self.held().qp = Arc::downgrade(&qp);
            self.with_qp(|_| self.inner.prepare(&qp.inner)).map_err(Error::from)
        };
        build().inspect_err(|_| _ = self.drop_qp())?;
        field!(self.c => pd = full.pd);
        *attr = full;
        Ok(())
    }

    fn create_srq(&self, attr: &mut ibv_srq_init_attr_ex) -> Result {
        let context = Handle::to(&self.device()?.context);
        if !field!(self.c => srq).is_null() {
            return Err(Error::invalid("the id has a shared receive queue already"));
        }
        let mut full = *attr;
        full.pd = self.domain(attr.comp_mask & IBV_SRQ_INIT_ATTR_PD != 0, attr.pd)?;
        full.comp_mask |= IBV_SRQ_INIT_ATTR_PD;
        let xrc = attr.comp_mask & IBV_SRQ_INIT_ATTR_TYPE != 0 && attr.srq_type == IBV_SRQT_XRC;
        if xrc {
            full.xrcd = self.xrc_domain(attr.comp_mask & IBV_SRQ_INIT_ATTR_XRCD != 0, attr.xrcd)?;
            full.comp_mask |= IBV_SRQ_INIT_ATTR_XRCD;
        }
        if xrc && (attr.comp_mask & IBV_SRQ_INIT_ATTR_CQ == 0 || attr.cq.is_null()) {
            full.cq = self.own_recv_cq(attr.attr.max_wr)?;
            full.comp_mask |= IBV_SRQ_INIT_ATTR_CQ;
        }
        let srq = made(verbs::create_srq_ex(context, Some(&mut full)));
        field!(self.c => srq = srq.inspect_err(|_| self.destroy_unused_cqs())?);
        *attr = full;
        Ok(())
    }

    pub fn destroy_qp(&self) -> Result {
        // rdma-core would destroy again what `ibv_destroy_qp` has left in `id->qp`.
        lifetimes::is_dead(field!(self.c => qp).address());
        self.drop_qp()
    }

    fn drop_qp(&self) -> Result {
        if let Some(qp) = self.qp() {
            // A forked child has nothing to detach.
            _ = self.inner.detach(&qp.inner);
            drop(qp);
            done(verbs::ibv_destroy_qp(field!(self.c => qp)))?;
        }
        field!(self.c => qp = Handle::default());
        self.destroy_unused_cqs();
        Ok(())
    }

    pub fn destroy_srq(&self) -> Result {
        if !field!(self.c => srq).is_null() {
            done(verbs::ibv_destroy_srq(field!(self.c => srq)))?;
            field!(self.c => srq = Handle::default());
            self.destroy_unused_cqs();
        }
        Ok(())
    }

    /// The protection domain that was asked for, or else the id's.
    fn domain(&self, given: bool, pd: Handle<ibv_pd>) -> Result<Handle<ibv_pd>> {
        let device = self.device()?;
        let pd = if given && !pd.is_null() { pd } else { field!(self.c => pd) };
        match pd.optional() {
            None => Ok(Handle::to(&device.pd)),
            Some(own) if Arc::ptr_eq(&own.context, &device.context) => Ok(pd),
            Some(_) => Err(Error::invalid("the protection domain is not of the context id->verbs")),
        }
    }

    /// The XRC domain that was asked for, or else the one that the device's ids share.
    fn xrc_domain(&self, given: bool, xrcd: Handle<ibv_xrcd>) -> Result<Handle<ibv_xrcd>> {
        if given && !xrcd.is_null() { Ok(xrcd) } else { self.device()?.xrc_domain() }
    }

    fn own_send_cq(&self, entries: u32) -> Result<Handle<ibv_cq>> {
        if field!(self.c => send_cq).is_null() {
            let (channel, cq) = self.create_cq(entries)?;
            field!(self.c => send_cq_channel = channel);
            field!(self.c => send_cq = cq);
        }
        Ok(field!(self.c => send_cq))
    }

    fn own_recv_cq(&self, entries: u32) -> Result<Handle<ibv_cq>> {
        if field!(self.c => recv_cq).is_null() {
            let (channel, cq) = self.create_cq(entries)?;
            field!(self.c => recv_cq_channel = channel);
            field!(self.c => recv_cq = cq);
        }
        Ok(field!(self.c => recv_cq))
    }

    /// The inline helpers of `<rdma/rdma_verbs.h>` expect a channel, and the id as the CQ's context.
    fn create_cq(&self, entries: u32) -> Result<(Handle<ibv_comp_channel>, Handle<ibv_cq>)> {
        let context = field!(self.c => verbs);
        let channel = made(verbs::ibv_create_comp_channel(context))?;
        let entries = entries.max(1);
        let cq = made(verbs::ibv_create_cq(context, entries, self.c.as_ptr().cast(), channel, 0));
        Ok((channel, cq.inspect_err(|_| _ = verbs::ibv_destroy_comp_channel(channel))?))
    }

    fn destroy_unused_cqs(&self) {
        let destroy = |cq: Handle<ibv_cq>, channel| {
            !cq.is_null()
                && verbs::ibv_destroy_cq(cq) == 0
                && verbs::ibv_destroy_comp_channel(channel) == 0
        };
        if self.qp().is_some() {
            return;
        }
        if destroy(field!(self.c => send_cq), field!(self.c => send_cq_channel)) {
            field!(self.c => send_cq = Handle::default());
            field!(self.c => send_cq_channel = Handle::default());
        }
        let receives_end = field!(self.c => srq).is_null();
        if receives_end && destroy(field!(self.c => recv_cq), field!(self.c => recv_cq_channel)) {
            field!(self.c => recv_cq = Handle::default());
            field!(self.c => recv_cq_channel = Handle::default());
        }
    }
}

/// The outcome of a verbs call that has said why if it failed.
fn done(errno: c_int) -> Result {
    if errno == 0 { Ok(()) } else { Err(Error::quiet(errno)) }
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_qp(
    id: Handle<rdma_cm_id>,
    pd: Handle<ibv_pd>,
    attr: Option<&mut ibv_qp_init_attr>,
) -> c_int {
    call::minus_one("rdma_create_qp", || {
        id.get()?.create_plain_qp(pd, required(attr, "qp_init_attr")?).map(|()| 0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_qp_ex(
    id: Handle<rdma_cm_id>,
    attr: Option<&mut ibv_qp_init_attr_ex>,
) -> c_int {
    call::minus_one("rdma_create_qp_ex", || {
        id.get()?.create_qp(required(attr, "qp_init_attr")?).map(|()| 0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_qp(id: Handle<rdma_cm_id>) {
    _ = call::run("rdma_destroy_qp", || id.get()?.destroy_qp());
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_srq(
    id: Handle<rdma_cm_id>,
    pd: Handle<ibv_pd>,
    attr: Option<&mut ibv_srq_init_attr>,
) -> c_int {
    call::minus_one("rdma_create_srq", || {
        let plain = required(attr, "attr")?;
        let ibv_srq_init_attr { srq_context, attr } = *plain;
        let comp_mask = IBV_SRQ_INIT_ATTR_PD;
        let mut full =
            ibv_srq_init_attr_ex { srq_context, attr, comp_mask, pd, ..Default::default() };
        id.get()?.create_srq(&mut full)?;
        plain.attr = full.attr;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_srq_ex(
    id: Handle<rdma_cm_id>,
    attr: Option<&mut ibv_srq_init_attr_ex>,
) -> c_int {
    call::minus_one("rdma_create_srq_ex", || {
        id.get()?.create_srq(required(attr, "attr")?).map(|()| 0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_srq(id: Handle<rdma_cm_id>) {
    _ = call::run("rdma_destroy_srq", || id.get()?.destroy_srq());
}
