//! Changing and reading a queue pair's attributes.

use std::ffi::c_int;

use rxe_core::memory::Access;
use rxe_core::qp::{Changes, Mask, QpKind, State};
use rxe_core::wire::RnrTimer;
use rxe_core::{Mtu, Psn, Qpn, limits};

use super::{Qp, ah, lock};
use crate::call;
use crate::checking;
use crate::error::{Error, Result, required};
use crate::handle::{Handle, Out, field};
use crate::sys::*;

fn changes(qp: &Qp, attr: &ibv_qp_attr, bits: u32) -> Result<Changes> {
    let mut known = IBV_QP_STATE;
    if bits & IBV_QP_PATH_MIG_STATE != 0 && attr.path_mig_state == IBV_MIG_MIGRATED {
        known |= IBV_QP_PATH_MIG_STATE;
    }
    let mask = Mask::from_bits(bits & !known).ok_or(Error::new(
        libc::EOPNOTSUPP,
        "alternate paths, rate limits and resizing are not offered",
    ))?;
    // Programs give both ends of an XRC connection RC's attributes, and Linux drops the surplus.
    let mask = match qp.inner.kind() {
        QpKind::XrcSend => mask - Mask::MAX_DEST_RD_ATOMIC - Mask::MIN_RNR_TIMER,
        QpKind::XrcReceive => mask - Mask::MAX_QP_RD_ATOMIC - Mask::RETRY_CNT - Mask::RNR_RETRY,
        _ => mask,
    };
    let has = |attribute| mask.contains(attribute);
    let state =
        |code| State::from_code(code).ok_or_else(|| Error::invalid(format!("no state is {code}")));
    let mtu = || {
        let mtu = attr.path_mtu.try_into().ok().and_then(Mtu::from_code);
        mtu.ok_or(Error::invalid("path_mtu must be one of IBV_MTU_256 to IBV_MTU_4096"))
    };
    let rnr_timer = || {
        let code = limits::TIMER_CODE.check(attr.min_rnr_timer);
        code.map(RnrTimer::new).map_err(rxe_runtime::Error::from)
    };
    Ok(Changes {
        state: (bits & IBV_QP_STATE != 0).then(|| state(attr.qp_state)).transpose()?,
        current_state: has(Mask::CUR_STATE).then(|| state(attr.cur_qp_state)).transpose()?,
        notify_drained: has(Mask::EN_SQD_ASYNC_NOTIFY).then_some(attr.en_sqd_async_notify != 0),
        access: has(Mask::ACCESS_FLAGS).then(|| Access::from_bits_truncate(attr.qp_access_flags)),
        pkey_index: has(Mask::PKEY_INDEX).then_some(attr.pkey_index),
        port: has(Mask::PORT).then_some(attr.port_num),
        qkey: has(Mask::QKEY).then_some(attr.qkey),
        route: has(Mask::AV).then(|| ah::route(&qp.context, &attr.ah_attr)).transpose()?,
        mtu: has(Mask::PATH_MTU).then(mtu).transpose()?,
        timeout: has(Mask::TIMEOUT).then_some(attr.timeout),
        retry_count: has(Mask::RETRY_CNT).then_some(attr.retry_cnt),
        rnr_retry: has(Mask::RNR_RETRY).then_some(attr.rnr_retry),
        receive_psn: has(Mask::RQ_PSN).then(|| Psn::new(attr.rq_psn)),
        max_reads: has(Mask::MAX_QP_RD_ATOMIC).then_some(attr.max_rd_atomic),
        rnr_timer: has(Mask::MIN_RNR_TIMER).then(rnr_timer).transpose()?,
        send_psn: has(Mask::SQ_PSN).then(|| Psn::new(attr.sq_psn)),
        max_peer_reads: has(Mask::MAX_DEST_RD_ATOMIC).then_some(attr.max_dest_rd_atomic),
        peer_qpn: has(Mask::DEST_QPN).then(|| Qpn::new(attr.dest_qp_num)),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_modify_qp(
    qp: Handle<ibv_qp>,
    attr: Option<&ibv_qp_attr>,
    mask: u32,
) -> c_int {
    call::errno("ibv_modify_qp", || {
        let (qp, attr) = (qp.named()?, required(attr, "attr")?);
        let changes = changes(qp, attr, mask)?;
        checking::limits::changes(&changes)?;
        qp.inner.modify(&changes)?;
        if changes.route.is_some() {
            *lock(&qp.address) = attr.ah_attr;
        }
        if let Some(state) = changes.state {
            field!(qp.c => qp_base.state = state as u32);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_query_qp(
    qp: Handle<ibv_qp>,
    out: Out<ibv_qp_attr>,
    _mask: u32,
    init_out: Out<ibv_qp_init_attr>,
) -> c_int {
    call::errno("ibv_query_qp", || {
        let qp = qp.named()?;
        let now = qp.inner.query()?;
        required(out, "attr")?.write(ibv_qp_attr {
            qp_state: now.state as u32,
            cur_qp_state: now.state as u32,
            path_mtu: now.mtu.code().into(),
            qkey: now.qkey,
            rq_psn: now.receive_psn.get(),
            sq_psn: now.send_psn.get(),
            dest_qp_num: now.peer_qpn.get(),
            qp_access_flags: now.access.bits(),
            cap: qp.capacity,
            ah_attr: *lock(&qp.address),
            pkey_index: now.pkey_index,
            en_sqd_async_notify: now.notify_drained.into(),
            sq_draining: now.draining.into(),
            max_rd_atomic: now.max_reads,
            max_dest_rd_atomic: now.max_peer_reads,
            min_rnr_timer: now.rnr_timer.code(),
            port_num: now.port,
            timeout: now.timeout,
            retry_cnt: now.retry_count,
            rnr_retry: now.rnr_retry,
            ..Default::default()
        });
        field!(qp.c => qp_base.state = now.state as u32);
        let ibv_qp { qp_context, send_cq, recv_cq, srq, qp_type, .. } = field!(qp.c => qp_base);
        let (cap, sq_sig_all) = (qp.capacity, qp.signal_all);
        let init = ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all };
        init_out.map(|out| out.write(init));
        Ok(())
    })
}

/// A message's last byte is placed last, but the others are not placed in any stated order.
#[unsafe(no_mangle)]
extern "C" fn ibv_query_qp_data_in_order(_: Handle<ibv_qp>, _opcode: u32, _flags: u32) -> c_int {
    0
}
