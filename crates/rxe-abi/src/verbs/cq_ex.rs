//! The extended polling interface: `ibv_start_poll` and the `ibv_wc_read_*` calls.

use std::ffi::c_int;

use rxe_core::Time;

use super::{Cq, cq, wall_clock};
use crate::call;
use crate::checking;
use crate::error::{Result, offered, required};
use crate::handle::{Handle, field};
use crate::sys::*;

pub extern "C" fn create_cq_ex(
    context: Handle<ibv_context>,
    wanted: Option<&ibv_cq_init_attr_ex>,
) -> Handle<ibv_cq> {
    call::null("ibv_create_cq_ex", || {
        let wanted = required(wanted, "cq_attr")?;
        let stamps =
            IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
        offered(wanted.wc_flags, IBV_WC_STANDARD_FLAGS | stamps)?;
        offered(wanted.comp_mask, IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)?;
        if wanted.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS != 0 {
            offered(wanted.flags, IBV_CREATE_CQ_ATTR_SINGLE_THREADED)?;
        }
        cq::create(context, wanted, operations())
    })
}

/// Makes a function that reads something from the current completion and its time.
macro_rules! reader {
    (|$wc:pat_param, $time:pat_param| -> $type:ty $value:block) => {{
        unsafe extern "C" fn read(cq: Handle<ibv_cq>) -> $type {
            let pick = |&mut ($wc, $time): &mut (ibv_wc, Time)| $value;
            // SAFETY: these calls come between `ibv_start_poll` and `ibv_end_poll`.
            cq.optional().map_or(0, |cq| unsafe { cq.current.with(pick) })
        }
        read as Op
    }};
}

fn operations() -> ibv_cq_ex {
    ibv_cq_ex {
        start_poll: start_poll as Op,
        next_poll: next_poll as Op,
        end_poll: end_poll as Op,
        read_opcode: reader!(|wc, _| -> u32 { wc.opcode }),
        read_vendor_err: reader!(|wc, _| -> u32 { wc.vendor_err }),
        read_byte_len: reader!(|wc, _| -> u32 { wc.byte_len }),
        read_imm_data: reader!(|wc, _| -> u32 { wc.imm_data }),
        read_qp_num: reader!(|wc, _| -> u32 { wc.qp_num }),
        read_src_qp: reader!(|wc, _| -> u32 { wc.src_qp }),
        read_wc_flags: reader!(|wc, _| -> u32 { wc.wc_flags }),
        read_slid: reader!(|wc, _| -> u32 { wc.slid.into() }),
        read_sl: reader!(|wc, _| -> u8 { wc.sl }),
        read_dlid_path_bits: reader!(|wc, _| -> u8 { wc.dlid_path_bits }),
        read_completion_ts: reader!(|_, time| -> u64 { time.0 }),
        read_completion_wallclock_ns: reader!(|_, time| -> u64 { wall_clock::at(time) }),
        ..Default::default()
    }
}

/// Makes the next completion the current one, and returns zero, or `ENOENT` if there is none.
///
/// # Safety
///
/// The calling thread must have entered `cq.current`.
#[inline]
unsafe fn advance(cq: &Cq) -> Result<c_int> {
    let count = cq.inner.poll(1, |completion| {
        checking::work::polled(cq.inner.token(), &completion);
        let wc = cq::translate(&completion);
        call::taken();
        field!(cq.c => wr_id = wc.wr_id);
        field!(cq.c => status = wc.status);
        // SAFETY: the caller's promise.
        unsafe { cq.current.with(|current| *current = (wc, completion.time)) };
    })?;
    Ok(if count == 0 { libc::ENOENT } else { 0 })
}

extern "C" fn start_poll(cq: Handle<ibv_cq>, attributes: Option<&ibv_poll_cq_attr>) -> c_int {
    let outcome = call::briskly("ibv_start_poll", || {
        offered(attributes.map_or(0, |attributes| attributes.comp_mask), 0_u32)?;
        let cq = cq.get()?;
        // The protocol runs out here, so that polling an empty queue keeps no other thread waiting.
        if !cq.inner.is_ready()? {
            return Ok(libc::ENOENT);
        }
        cq.current.enter();
        // SAFETY: just entered.
        let outcome = unsafe { advance(cq) };
        // Only a poll that found something is ended by the program.
        if !matches!(outcome, Ok(0)) {
            cq.current.leave();
        }
        outcome
    });
    outcome.unwrap_or_else(|errno| errno)
}

unsafe extern "C" fn next_poll(cq: Handle<ibv_cq>) -> c_int {
    // SAFETY: this call comes between `ibv_start_poll` and `ibv_end_poll`.
    call::briskly("ibv_next_poll", || unsafe { advance(cq.get()?) }).unwrap_or_else(|errno| errno)
}

extern "C" fn end_poll(cq: Handle<ibv_cq>) {
    cq.optional().inspect(|cq| cq.current.leave());
}
