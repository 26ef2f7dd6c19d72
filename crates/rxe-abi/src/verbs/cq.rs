//! Completion queues.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use rxe_check::Limit;
use rxe_core::Time;
use rxe_core::completion::{Completion, Notice};
use rxe_core::limits::{CQ_ENTRIES, Range};
use rxe_core::queue::Arm;
use rxe_runtime::CqSpec;

use super::critical::Critical;
use super::watched::Watched;
use super::{CompChannel, Context};
use crate::call;
use crate::checking;
use crate::error::{Error, Result};
use crate::handle::{Handle, Visible, field, fresh_number, object};
use crate::kind::Kind;
use crate::sys::*;

/// On an adapter a vector picks an interrupt. Here there is none, and all are alike.
pub(super) const VECTORS: u32 = 16;

#[repr(C)]
pub struct Cq {
    pub c: Visible<ibv_cq_ex>,
    pub inner: Watched<rxe_runtime::Cq>,
    /// The completion that the extended interface is reading.
    pub(super) current: Critical<(ibv_wc, Time)>,
    channel: Option<Arc<CompChannel>>,
    context: Arc<Context>,
    number: u32,
}
object!(Cq, ibv_cq, |cq| handle == cq.number);

impl Drop for Cq {
    fn drop(&mut self) {
        self.channel.as_ref().inspect(|channel| channel.count_queues(-1));
    }
}

/// Adapters round a queue's size up like this, and some programs count on the slack.
pub(super) fn round_up(entries: u32, allowed: Range, limit: Limit) -> Result<u32> {
    checking::limits::size(limit, "the queue's size", entries)?;
    Ok(match allowed.check(entries) {
        Ok(_) if !checking::work::sizes_are_exact() => checking::limits::lowered(
            limit,
            ((entries + 1).next_power_of_two() - 1).min(allowed.max),
        ),
        _ => entries,
    })
}

/// `operations` has the functions of the extended interface, if the queue is to have that.
pub(super) fn create(
    context: Handle<ibv_context>,
    wanted: &ibv_cq_init_attr_ex,
    operations: ibv_cq_ex,
) -> Result<Handle<ibv_cq>> {
    let &ibv_cq_init_attr_ex { cqe, cq_context, channel, comp_vector, .. } = wanted;
    let opened = context.get()?;
    if comp_vector >= VECTORS {
        return Err(Error::invalid(format!("the completion vector must be below {VECTORS}")));
    }
    checking::limits::size(Limit::Vectors, "comp_vector + 1", comp_vector + 1)?;
    checking::limits::one_more(Kind::Cq, Limit::Cqs)?;
    let capacity = round_up(cqe, CQ_ENTRIES, Limit::CqEntries)?;
    let inner = Watched::new(|token| {
        let channel = channel.optional().map(|channel| &channel.inner);
        opened.inner.create_cq(CqSpec { capacity, channel, token })
    })?;
    let (cqe, handle) = (inner.capacity() as c_int, fresh_number());
    channel.optional().inspect(|channel| channel.count_queues(1));
    let cq = Handle::new(Cq {
        c: Visible::new(ibv_cq_ex { context, channel, cq_context, handle, cqe, ..operations }),
        inner,
        current: Critical::default(),
        channel: channel.share_optional(),
        context: context.share()?,
        number: handle,
    });
    cq.get()?.inner.announce(cq);
    checking::work::cq_sized(cq.get()?.inner.token(), cq.address(), cqe as u32);
    Ok(cq)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_create_cq(
    context: Handle<ibv_context>,
    cqe: u32,
    cq_context: *mut c_void,
    channel: Handle<ibv_comp_channel>,
    comp_vector: u32,
) -> Handle<ibv_cq> {
    let wanted =
        ibv_cq_init_attr_ex { cqe, cq_context, channel, comp_vector, ..Default::default() };
    call::null("ibv_create_cq", || create(context, &wanted, ibv_cq_ex::default()))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_resize_cq(cq: Handle<ibv_cq>, entries: u32) -> c_int {
    call::errno("ibv_resize_cq", || {
        let (address, cq) = (cq.address(), cq.named()?);
        cq.inner.resize(round_up(entries, CQ_ENTRIES, Limit::CqEntries)?)?;
        checking::work::cq_sized(cq.inner.token(), address, cq.inner.capacity());
        field!(cq.c => cqe = cq.inner.capacity() as c_int);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn ibv_destroy_cq(cq: Handle<ibv_cq>) -> c_int {
    let destroy = |patience| {
        let Cq { inner, context, .. } = cq.get()?;
        Ok(inner.retire(cq, context, patience)? && cq.destroy().map(|()| true)?)
    };
    call::until("ibv_destroy_cq", destroy).err().unwrap_or(0)
}

#[inline]
pub(super) fn translate(completion: &Completion) -> ibv_wc {
    let (imm_data, notice_flag) = match completion.notice {
        Notice::None => (0, 0),
        Notice::Immediate(data) => (data.to_be(), IBV_WC_WITH_IMM),
        Notice::Invalidate(rkey) => (rkey.0, IBV_WC_WITH_INV),
    };
    let sender = completion.sender;
    ibv_wc {
        wr_id: completion.id,
        status: completion.status as u32,
        opcode: completion.kind as u32,
        vendor_err: 0,
        byte_len: completion.byte_len,
        imm_data,
        qp_num: completion.qpn.get(),
        src_qp: sender.map_or(0, |sender| sender.qpn.get()),
        wc_flags: notice_flag | sender.map_or(0, |_| IBV_WC_GRH),
        pkey_index: 0,
        slid: 0,
        // RoCE has no service level. Adapters report a datagram's IP version in its place, and
        // UCX reads it there.
        sl: sender.map_or(0, |sender| if sender.ipv4 { 2 } else { 1 }),
        dlid_path_bits: 0,
    }
}

pub unsafe extern "C" fn poll_cq(cq: Handle<ibv_cq>, room: c_int, mut out: *mut ibv_wc) -> c_int {
    let outcome = call::briskly("ibv_poll_cq", || {
        if room < 0 || room > 0 && out.is_null() {
            return Err(Error::invalid("wc is null, or num_entries is negative"));
        }
        let cq = cq.get()?;
        // SAFETY: the array has `room` entries, and no more are taken.
        let count = cq.inner.poll(room as usize, |completion| unsafe {
            checking::work::polled(cq.inner.token(), &completion);
            out.write(translate(&completion));
            out = out.add(1);
        })?;
        if count > 0 {
            call::taken();
        }
        Ok(count as c_int)
    });
    outcome.unwrap_or(-1)
}

pub extern "C" fn req_notify_cq(cq: Handle<ibv_cq>, solicited_only: c_int) -> c_int {
    let arm = if solicited_only == 0 { Arm::Any } else { Arm::Solicited };
    call::briskly("ibv_req_notify_cq", || Ok(cq.get()?.inner.arm(arm)?)).err().unwrap_or(0)
}
