//! Making, refusing and ending connections.

use std::ffi::c_int;

use rxe_check::Limit;
use rxe_core::cm::{DATAGRAM_QKEY, Offer, RejectReason, Transport};
use rxe_core::limits::READ_DEPTH;
use rxe_core::qp::{QpKind, State};

use super::id::Id;
use super::sys::*;
use crate::error::{Error, Result, required};
use crate::handle::{Handle, Out, array, field};
use crate::sys::*;
use crate::{call, checking, verbs};

/// What a program that gives no parameters asks for.
const DEFAULTS: rdma_conn_param = rdma_conn_param {
    private_data: std::ptr::null(),
    private_data_len: 0,
    responder_resources: RDMA_MAX_RESP_RES,
    initiator_depth: RDMA_MAX_INIT_DEPTH,
    flow_control: 1,
    retry_count: 7,
    rnr_retry_count: 7,
    srq: 0,
    qp_num: 0,
};

impl Id {
    fn kind(&self) -> Result<QpKind> {
        self.qp()
            .map_or_else(|| verbs::qp_kind(field!(self.c => qp_type)), |qp| Ok(qp.inner.kind()))
    }

    /// # Safety
    ///
    /// The private data must be as long as `param` says.
    unsafe fn offer(&self, param: Option<&rdma_conn_param>) -> Result<Offer> {
        let qp = self.qp();
        if qp.is_none() && param.is_none() && self.kind()? != QpKind::Ud {
            return Err(Error::invalid("the id has no queue pair, and conn_param is null"));
        }
        let param = param.unwrap_or(&DEFAULTS);
        // The largest depth is as deep as the device goes, or as the peer has asked for.
        let asked = self.inner.terms()?.map(|terms| terms.peer);
        let depth = |limit, given, asked: Option<u8>| match given {
            RDMA_MAX_RESP_RES => Ok(asked
                .unwrap_or(u8::MAX)
                .min(checking::limits::lowered(limit, READ_DEPTH.max as u8))),
            given => checking::limits::size(limit, "a depth in conn_param", given).map(|()| given),
        };
        Ok(Offer {
            transport: match self.kind()? {
                QpKind::Uc => Transport::Uc,
                QpKind::Ud => Transport::Ud,
                QpKind::XrcSend | QpKind::XrcReceive => Transport::Xrc,
                _ => Transport::Rc,
            },
            qpn: qp.as_ref().map_or(param.qp_num.into(), |qp| qp.inner.qpn()),
            qkey: DATAGRAM_QKEY,
            responder_resources: depth(
                Limit::PeerReads,
                param.responder_resources,
                asked.as_ref().map(|peer| peer.initiator_depth),
            )?,
            initiator_depth: depth(
                Limit::Reads,
                param.initiator_depth,
                asked.map(|peer| peer.responder_resources),
            )?,
            flow_control: param.flow_control != 0,
            retry_count: param.retry_count,
            rnr_retry_count: param.rnr_retry_count,
            srq: qp.map_or(param.srq != 0, |qp| qp.inner.has_srq()),
            // SAFETY: the caller's promise.
            private_data: unsafe { private_data(param.private_data, param.private_data_len) }?
                .into(),
        })
    }
}

/// Programs leave the length unset beside a null pointer.
unsafe fn private_data<'a>(start: *const u8, len: u8) -> Result<&'a [u8]> {
    // SAFETY: the caller's promise.
    unsafe { array(start, if start.is_null() { 0 } else { len }) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_connect(
    id: Handle<rdma_cm_id>,
    param: Option<&rdma_conn_param>,
) -> c_int {
    Id::step("rdma_connect", id, |id| {
        // SAFETY: the program states its private data's length.
        id.inner.connect(unsafe { id.offer(param) }?)?;
        Ok(true)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_accept(
    id: Handle<rdma_cm_id>,
    param: Option<&rdma_conn_param>,
) -> c_int {
    Id::step("rdma_accept", id, |id| {
        // SAFETY: the program states its private data's length.
        let offer = unsafe { id.offer(param) }?;
        let datagram = offer.transport == Transport::Ud;
        id.with_qp(|qp| id.inner.accept(offer, qp))?;
        Ok(!datagram)
    })
}

unsafe fn reject(
    name: &str,
    id: Handle<rdma_cm_id>,
    why: RejectReason,
    data: *const u8,
    len: u8,
) -> c_int {
    call::minus_one(name, || {
        // SAFETY: the program states its private data's length.
        id.get()?.inner.reject(why, unsafe { private_data(data, len) }?)?;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_reject(id: Handle<rdma_cm_id>, data: *const u8, len: u8) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe { reject("rdma_reject", id, RejectReason::APPLICATION, data, len) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_reject_ece(id: Handle<rdma_cm_id>, data: *const u8, len: u8) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe { reject("rdma_reject_ece", id, RejectReason::VENDOR_OPTION, data, len) }
}

/// rxe agrees to no vendor's options, so there are never any to report.
#[unsafe(no_mangle)]
extern "C" fn rdma_get_remote_ece(id: Handle<rdma_cm_id>, ece: Out<'_, ibv_ece>) -> c_int {
    call::minus_one("rdma_get_remote_ece", || {
        id.get()?;
        required(ece, "ece")?.write(ibv_ece::default());
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_establish(id: Handle<rdma_cm_id>) -> c_int {
    call::minus_one("rdma_establish", || match id.get()?.qp() {
        Some(_) => Err(Error::invalid("an id with a queue pair establishes itself")),
        None => Ok(id.get()?.inner.establish().map(|()| 0)?),
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_notify(id: Handle<rdma_cm_id>, event: u32) -> c_int {
    call::minus_one("rdma_notify", || match event {
        IBV_EVENT_COMM_EST => Ok(id.get()?.inner.establish().map(|()| 0)?),
        _ => Err(Error::invalid("only IBV_EVENT_COMM_EST concerns the connection manager")),
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_disconnect(id: Handle<rdma_cm_id>) -> c_int {
    Id::step("rdma_disconnect", id, |id| {
        // Programs call this on every id as they clean up, and ignore the outcome.
        if id.kind()? == QpKind::Ud {
            return Err(Error::quiet(libc::EINVAL));
        }
        id.with_qp(|qp| id.inner.disconnect(qp)).map_err(|error| Error::quiet(error.errno()))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_init_qp_attr(
    id: Handle<rdma_cm_id>,
    attr: *mut ibv_qp_attr,
    mask: Out<'_, u32>,
) -> c_int {
    call::minus_one("rdma_init_qp_attr", || {
        let (id, mask) = (id.get()?, required(mask, "qp_attr_mask")?);
        let attr = required(std::ptr::NonNull::new(attr), "qp_attr")?.as_ptr();
        // SAFETY: the program has set this field, if no other.
        let qp_state = unsafe { (*attr).qp_state };
        let state = State::from_code(qp_state).ok_or_else(|| Error::invalid("no such state"))?;
        let (device, to) = (id.device()?, id.inner.changes(id.kind()?, state)?);
        checking::limits::note_suggested_mtu();
        let filled = ibv_qp_attr {
            qp_state,
            port_num: 1,
            qkey: to.qkey.unwrap_or(0),
            qp_access_flags: to.access.map_or(0, |access| access.bits()),
            ah_attr: to.route.map(|route| device.ah_attr(&route)).transpose()?.unwrap_or_default(),
            path_mtu: to.mtu.map_or(0, |mtu| mtu.code().into()),
            dest_qp_num: to.peer_qpn.map_or(0, Into::into),
            rq_psn: to.receive_psn.map_or(0, Into::into),
            sq_psn: to.send_psn.map_or(0, Into::into),
            max_dest_rd_atomic: to.max_peer_reads.unwrap_or(0),
            max_rd_atomic: to.max_reads.unwrap_or(0),
            min_rnr_timer: to.rnr_timer.map_or(0, |timer| timer.code()),
            timeout: to.timeout.unwrap_or(0),
            retry_cnt: to.retry_count.unwrap_or(0),
            rnr_retry: to.rnr_retry.unwrap_or(0),
            ..Default::default()
        };
        // SAFETY: the program gives the structure to be filled in.
        unsafe { attr.write(filled) };
        mask.write(IBV_QP_STATE | to.mask().bits());
        Ok(0)
    })
}
