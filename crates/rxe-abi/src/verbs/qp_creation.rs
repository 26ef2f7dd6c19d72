//! Creating a queue pair, or opening one of an XRC domain.

use std::sync::{Arc, Mutex};

use rxe_check::ledger::NewQp;
use rxe_check::{Limit, checker};
use rxe_core::limits;
use rxe_core::qp::{QpKind, SendCapacity};
use rxe_core::work::Sge;
use rxe_runtime::{QpSpec, ReceiveSpec};

use super::watched::Watched;
use super::xrcd::NOT_SHARED;
use super::{Qp, lock, qp_ex, qp_kind};
use crate::call;
use crate::checking;
use crate::error::{Error, Result, offered, required};
use crate::handle::{Handle, Visible};
use crate::sys::*;

/// Wraps the runtime's queue pair. `made` has nothing in it that the queue pair does not use.
fn publish(
    inner: Arc<Watched<rxe_runtime::Qp>>,
    made: &ibv_qp_init_attr_ex,
) -> Result<Handle<ibv_qp>> {
    let &ibv_qp_init_attr_ex { qp_context, send_cq, recv_cq, srq, qp_type, pd, xrcd, .. } = made;
    let context = match xrcd.optional() {
        Some(xrcd) => Arc::clone(&xrcd.context),
        None => Arc::clone(&pd.get()?.context),
    };
    let qp_base = ibv_qp {
        context: Handle::to(&context),
        qp_context,
        pd,
        send_cq,
        recv_cq,
        srq,
        handle: inner.qpn().get(),
        qp_num: inner.qpn().get(),
        state: inner.state() as u32,
        qp_type,
        ..Default::default()
    };
    let extended = made.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS != 0;
    Ok(Handle::new(Qp {
        c: Visible::new(ibv_qp_ex { qp_base, ..qp_ex::operations() }),
        inner,
        batch: extended.then(Box::default),
        capacity: made.cap,
        signal_all: made.sq_sig_all,
        address: Mutex::default(),
        _uses: vec![
            pd.share_optional().map(|it| it as _),
            xrcd.share_optional().map(|it| it as _),
            send_cq.share_optional().map(|it| it as _),
            recv_cq.share_optional().map(|it| it as _),
            srq.share_optional().map(|it| it as _),
        ],
        context,
    }))
}

/// Creates a queue pair, and writes its real capacity back to `wanted`.
fn create(wanted: &mut ibv_qp_init_attr_ex) -> Result<Handle<ibv_qp>> {
    let has = |bit| wanted.comp_mask & bit != 0;
    let domains = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD;
    let flags = IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    offered(wanted.comp_mask, domains | flags)?;
    let flags = if has(IBV_QP_INIT_ATTR_CREATE_FLAGS) { wanted.create_flags } else { 0 };
    // Padding is only permitted, never required.
    offered(flags, IBV_QP_CREATE_BLOCK_SELF_MCAST_LB | IBV_QP_CREATE_PCI_WRITE_END_PADDING)?;
    let kind = qp_kind(wanted.qp_type)?;
    if has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) {
        offered(wanted.send_ops_flags, qp_ex::offered_on(kind))?;
    }

    checking::limits::qp(wanted)?;

    let (inner, made) = match kind {
        QpKind::XrcReceive if has(IBV_QP_INIT_ATTR_XRCD) => {
            let domain = &wanted.xrcd.get()?.domain;
            let inner = Arc::new(Watched::new(|token| domain.inner.create_qp(token))?);
            let mut qps = lock(&domain.qps);
            qps.retain(|qp| qp.strong_count() > 0);
            qps.push(Arc::downgrade(&inner));
            (inner, receiving_end(wanted.xrcd, wanted.qp_context))
        }
        QpKind::XrcReceive => return Err(Error::invalid("comp_mask lacks the XRC domain")),
        _ if has(IBV_QP_INIT_ATTR_PD) => {
            let made = settle(kind, *wanted)?;
            (Arc::new(create_in_pd(kind, &made)?), made)
        }
        _ => return Err(Error::invalid("comp_mask lacks the protection domain")),
    };
    if flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB != 0 {
        inner.block_own_multicast()?;
    }
    wanted.cap = made.cap;
    let qp = publish(inner, &made)?;
    qp.get()?.inner.announce(qp);
    tell_checker(qp.get()?, &made);
    Ok(qp)
}

fn tell_checker(qp: &Qp, made: &ibv_qp_init_attr_ex) {
    let Some(checker) = checker() else { return };
    let cqs = [made.send_cq, made.recv_cq];
    let new = NewQp {
        qpn: qp.inner.qpn(),
        kind: qp.inner.kind(),
        pd: made.pd.optional().map(|pd| pd.inner.id()).unwrap_or_default(),
        depth: made.cap.max_send_wr,
        signal_all: made.sq_sig_all != 0,
        cqs: cqs.iter().filter_map(|cq| Some(cq.optional()?.inner.token())).collect(),
        srq: made.srq.optional().map(|srq| srq.inner.token()),
    };
    checker.ledger.qp_created(qp.inner.token(), new);
}

fn receiving_end(xrcd: Handle<ibv_xrcd>, qp_context: *mut std::ffi::c_void) -> ibv_qp_init_attr_ex {
    ibv_qp_init_attr_ex { qp_context, qp_type: IBV_QPT_XRC_RECV, xrcd, ..Default::default() }
}

/// Rounds the sizes up, and clears what this kind of queue pair ignores.
fn settle(kind: QpKind, mut made: ibv_qp_init_attr_ex) -> Result<ibv_qp_init_attr_ex> {
    let cap = &mut made.cap;
    // No attribute states this limit, so programs search for it.
    limits::INLINE_BYTES.check(cap.max_inline_data).map_err(|_| Error::quiet(libc::EINVAL))?;
    (cap.max_send_wr, cap.max_send_sge) = (cap.max_send_wr.max(1), cap.max_send_sge.max(1));
    let exact = checking::work::sizes_are_exact();
    // Inline bytes take the place of the buffer list, so this many are free.
    let free = if exact { 0 } else { cap.max_send_sge.saturating_mul(size_of::<Sge>() as u32) };
    cap.max_inline_data = cap.max_inline_data.max(free.min(limits::INLINE_BYTES.max));
    (cap.max_recv_wr, cap.max_recv_sge) = match kind == QpKind::XrcSend || !made.srq.is_null() {
        true => (0, 0),
        false
            if exact
                || limits::QUEUE_DEPTH.check(cap.max_recv_wr).is_err()
                || cap.max_recv_wr == 0 =>
        {
            (cap.max_recv_wr, cap.max_recv_sge.max(1))
        }
        // As on adapters. The queue's ring has that many cells anyway.
        false => {
            let depth =
                checking::limits::lowered(Limit::QpDepth, cap.max_recv_wr.next_power_of_two());
            (depth, cap.max_recv_sge.max(1))
        }
    };
    if kind == QpKind::XrcSend {
        (made.recv_cq, made.srq) = Default::default();
    }
    made.xrcd = Handle::default();
    Ok(made)
}

fn create_in_pd(kind: QpKind, made: &ibv_qp_init_attr_ex) -> Result<Watched<rxe_runtime::Qp>> {
    let (pd, send_cq, cap) = (made.pd.named()?, &*made.send_cq.named()?.inner, made.cap);
    let receives = match made.srq.optional() {
        _ if kind == QpKind::XrcSend => ReceiveSpec::None,
        Some(_) => {
            ReceiveSpec::Shared { srq: &made.srq.named()?.inner, cq: &made.recv_cq.named()?.inner }
        }
        None => {
            let cq = &made.recv_cq.named()?.inner;
            ReceiveSpec::Own { depth: cap.max_recv_wr, sges: cap.max_recv_sge, cq }
        }
    };
    let capacity = SendCapacity {
        depth: cap.max_send_wr,
        sges: cap.max_send_sge,
        inline_bytes: cap.max_inline_data,
    };
    let (signal_all, shard) = (made.sq_sig_all != 0, pd.thread.as_ref().map(|td| td.shard));
    Watched::new(|token| {
        pd.inner.create_qp(QpSpec { kind, capacity, send_cq, signal_all, receives, shard, token })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_create_qp(
    pd: Handle<ibv_pd>,
    wanted: Option<&mut ibv_qp_init_attr>,
) -> Handle<ibv_qp> {
    call::null("ibv_create_qp", || {
        let wanted = required(wanted, "qp_init_attr")?;
        let mut extended = ibv_qp_init_attr_ex {
            qp_context: wanted.qp_context,
            send_cq: wanted.send_cq,
            recv_cq: wanted.recv_cq,
            srq: wanted.srq,
            cap: wanted.cap,
            qp_type: wanted.qp_type,
            sq_sig_all: wanted.sq_sig_all,
            comp_mask: IBV_QP_INIT_ATTR_PD,
            pd,
            ..Default::default()
        };
        create(&mut extended).inspect(|_| wanted.cap = extended.cap)
    })
}

pub extern "C" fn create_qp_ex(
    _: Handle<ibv_context>,
    wanted: Option<&mut ibv_qp_init_attr_ex>,
) -> Handle<ibv_qp> {
    call::null("ibv_create_qp_ex", || create(required(wanted, "qp_init_attr_ex")?))
}

pub extern "C" fn open_qp(
    _: Handle<ibv_context>,
    wanted: Option<&ibv_qp_open_attr>,
) -> Handle<ibv_qp> {
    const NEEDED: u32 = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    call::null("ibv_open_qp", || {
        let &ibv_qp_open_attr { comp_mask, qp_num, xrcd, qp_context, qp_type } =
            required(wanted, "qp_open_attr")?;
        offered(comp_mask, NEEDED | IBV_QP_OPEN_ATTR_CONTEXT)?;
        if comp_mask & NEEDED != NEEDED || qp_type != IBV_QPT_XRC_RECV {
            return Err(Error::invalid("it takes an XRC domain, a number and IBV_QPT_XRC_RECV"));
        }
        let qps = lock(&xrcd.get()?.domain.qps);
        let found = qps.iter().filter_map(|qp| qp.upgrade()).find(|qp| qp.qpn().get() == qp_num);
        let inner = found.ok_or_else(|| {
            Error::invalid(format!("this process has no queue pair {qp_num:#x}, and {NOT_SHARED}"))
        })?;
        let has_context = comp_mask & IBV_QP_OPEN_ATTR_CONTEXT != 0;
        publish(
            inner,
            &receiving_end(xrcd, if has_context { qp_context } else { Default::default() }),
        )
    })
}
