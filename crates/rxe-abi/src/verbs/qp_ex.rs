//! The extended posting interface: the `ibv_wr_*` calls, which build a batch piece by piece.
//!
//! These calls come between `ibv_wr_start` and `ibv_wr_complete`, by one thread. Every `unsafe`
//! block here relies on that, and on pointers being as the man page asks.

use std::ffi::c_int;

use rxe_core::completion::Notice;
use rxe_core::memory::WindowKind;
use rxe_core::qp::QpKind;
use rxe_core::work::{Sge, Target, Work};
use rxe_core::{Lkey, Rkey, Srqn};

use super::batch::Batch;
use super::post::{self, remote};
use super::{Qp, mw};
use crate::call;
use crate::error::{Error, Result, required};
use crate::handle::{Handle, array, field};
use crate::sys::*;

/// The `IBV_QP_EX_WITH_*` flags that a kind of queue pair can be created with.
pub(super) fn offered_on(kind: QpKind) -> u32 {
    let ud = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    let uc = ud
        | IBV_QP_EX_WITH_RDMA_WRITE
        | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM
        | IBV_QP_EX_WITH_BIND_MW
        | IBV_QP_EX_WITH_LOCAL_INV;
    match kind {
        QpKind::Ud => ud,
        QpKind::Uc => uc,
        _ => {
            uc | IBV_QP_EX_WITH_RDMA_READ
                | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP
                | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD
                | IBV_QP_EX_WITH_SEND_WITH_INV
                | IBV_QP_EX_WITH_FLUSH
                | IBV_QP_EX_WITH_ATOMIC_WRITE
        }
    }
}

/// Makes a function that changes the batch. It cannot fail: an error waits for `ibv_wr_complete`.
macro_rules! setter {
    (|$batch:ident, $qp:pat_param $(, $argument:ident: $type:ty)*| $body:expr) => {{
        unsafe extern "C" fn call(qp: Handle<ibv_qp>, $($argument: $type),*) {
            let Some(qp @ Qp { batch: Some(batch), .. }) = qp.optional() else { return };
            let change = |$batch: &mut Batch, $qp: &Qp| -> Result { $body };
            // SAFETY: see the head of the file.
            unsafe { batch.with(|batch| batch.attempt(|batch| change(batch, qp))) }
        }
        call as Op
    }};
}

/// Makes a function that begins a request.
macro_rules! builder {
    ($($argument:ident: $type:ty),* => $work:expr) => {
        setter!(|batch, qp $(, $argument: $type)*| {
            let flags = post::flags(field!(qp.c => wr_flags));
            batch.begin(field!(qp.c => wr_id), flags, $work, qp.capacity.max_send_wr)
        })
    };
}

pub(super) fn operations() -> ibv_qp_ex {
    ibv_qp_ex {
        wr_start: start as Op,
        wr_complete: complete as Op,
        wr_abort: abort as Op,

        wr_send: builder!(=> Work::Send(Notice::None)),
        wr_send_imm: builder!(data: u32 => Work::Send(Notice::Immediate(u32::from_be(data)))),
        wr_send_inv: builder!(rkey: u32 => Work::Send(Notice::Invalidate(Rkey(rkey)))),
        wr_send_tso: setter!(|_batch, _| Err(Error::NOT_OFFERED)),
        wr_rdma_write: builder!(rkey: u32, at: u64 => {
            Work::Write { remote: remote(rkey, at), immediate: None }
        }),
        wr_rdma_write_imm: builder!(rkey: u32, at: u64, data: u32 => {
            Work::Write { remote: remote(rkey, at), immediate: Some(u32::from_be(data)) }
        }),
        wr_rdma_read: builder!(rkey: u32, at: u64 => Work::Read { remote: remote(rkey, at) }),
        wr_atomic_cmp_swp: builder!(rkey: u32, at: u64, compare: u64, swap: u64 => {
            Work::CompareSwap { remote: remote(rkey, at), compare, swap }
        }),
        wr_atomic_fetch_add: builder!(rkey: u32, at: u64, add: u64 => {
            Work::FetchAdd { remote: remote(rkey, at), add }
        }),
        wr_atomic_write: builder!(rkey: u32, at: u64, value: Option<&[u8; 8]> => {
            Work::AtomicWrite { remote: remote(rkey, at), value: *required(value, "atomic_wr")? }
        }),
        wr_flush: builder!(rkey: u32, at: u64, length: usize, placement: u8, level: u8 => {
            let length = length.try_into().or(Err(Error::invalid("a flush is under 4 GiB")))?;
            Work::Flush { remote: remote(rkey, at), length, whole_region: level != 0, placement }
        }),
        wr_bind_mw: builder!(window: Handle<ibv_mw>, rkey: u32, to: Option<&ibv_mw_bind_info> => {
            Work::Bind(mw::bind(window, WindowKind::Type2, rkey, required(to, "bind_info")?)?)
        }),
        wr_local_inv: builder!(rkey: u32 => Work::Invalidate(Rkey(rkey))),

        wr_set_ud_addr: setter!(|batch, _, ah: Handle<ibv_ah>, qpn: u32, qkey: u32| {
            batch.set_target(post::datagram(ah, qpn, qkey)?)
        }),
        wr_set_xrc_srqn: setter!(|batch, _, srqn: u32| batch.set_target(Target::Xrc(Srqn(srqn)))),
        wr_set_sge: setter!(|batch, _, lkey: u32, address: u64, length: u32| {
            batch.set_sges(&[Sge { address, length, lkey: Lkey(lkey) }])
        }),
        wr_set_sge_list: setter!(|batch, _, count: usize, sges: *const Sge| {
            // SAFETY: see the head of the file.
            batch.set_sges(unsafe { array(sges, count) }?)
        }),
        wr_set_inline_data: setter!(|batch, _, addr: *const u8, length: usize| {
            // SAFETY: see the head of the file.
            batch.add_inline(unsafe { array(addr, length) }?)
        }),
        wr_set_inline_data_list: setter!(|batch, _, count: usize, list: *const ibv_data_buf| {
            // SAFETY: see the head of the file.
            unsafe {
                array(list, count)?
                    .iter()
                    .try_for_each(|it| batch.add_inline(array(it.addr, it.length)?))
            }
        }),
        ..Default::default()
    }
}

extern "C" fn start(qp: Handle<ibv_qp>) {
    if let Some(Qp { batch: Some(batch), .. }) = qp.optional() {
        batch.enter();
    }
}

unsafe extern "C" fn complete(qp: Handle<ibv_qp>) -> c_int {
    let errno = call::giving("ibv_wr_complete", || {
        let qp = qp.get()?;
        let batch = qp.batch.as_ref().ok_or(Error::NOT_OFFERED)?;
        // SAFETY: see the head of the file.
        unsafe { batch.with(|batch| batch.post(&qp.inner)) }
    })
    .err()
    .unwrap_or(0);
    // SAFETY: see the head of the file.
    unsafe { abort(qp) };
    errno
}

unsafe extern "C" fn abort(qp: Handle<ibv_qp>) {
    if let Some(Qp { batch: Some(batch), .. }) = qp.optional() {
        // SAFETY: see the head of the file.
        unsafe { batch.with(Batch::clear) };
        batch.leave();
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_qp_to_qp_ex(qp: Handle<ibv_qp>) -> Handle<ibv_qp> {
    call::null("ibv_qp_to_qp_ex", || qp.get()?.batch.as_ref().map(|_| qp).ok_or(Error::NOT_OFFERED))
}
