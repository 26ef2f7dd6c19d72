//! Opening a device, and the operations that the header's inline functions find in its context.

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use super::device::{self, Device};
use super::{Context, cq, cq_ex, dm, mr, mw, pd, post, qp_creation, query, srq, xrcd};
use crate::call;
use crate::checking;
use crate::error::{Error, Result};
use crate::handle::{Handle, Visible};
use crate::sys::*;

pub fn open_context(inner: rxe_runtime::Context) -> Result<Arc<Context>> {
    let async_fd = inner.events().as_fd().as_raw_fd();
    let context = ibv_context {
        device: Device::of(&inner.info()?),
        ops: basic_operations(),
        // There is no command descriptor, but programs duplicate this one to try an import.
        cmd_fd: async_fd,
        async_fd,
        num_comp_vectors: checking::limits::lowered(rxe_check::Limit::Vectors, cq::VECTORS)
            as c_int,
        // All ones says that the extended operations are there.
        abi_compat: usize::MAX,
        ..Default::default()
    };
    Ok(Arc::new(Context { c: Visible::new(extended_operations(context)), inner }))
}

fn basic_operations() -> ibv_context_ops {
    ibv_context_ops {
        _compat_query_device: query::ibv_query_device as Op,
        _compat_query_port: query::ibv_query_port as Op,
        alloc_mw: mw::alloc_mw as Op,
        bind_mw: post::bind_mw as Op,
        dealloc_mw: mw::dealloc_mw as Op,
        poll_cq: cq::poll_cq as Op,
        req_notify_cq: cq::req_notify_cq as Op,
        post_send: post::post_send as Op,
        post_recv: post::post_recv as Op,
        post_srq_recv: post::post_srq_recv as Op,
        ..Default::default()
    }
}

fn extended_operations(context: ibv_context) -> verbs_context {
    verbs_context {
        query_device_ex: query::query_device_ex as Op,
        query_port: query::query_port as Op,
        query_rt_values: query::query_rt_values as Op,
        alloc_td: pd::alloc_td as Op,
        dealloc_td: pd::dealloc_td as Op,
        alloc_parent_domain: pd::alloc_parent_domain as Op,
        advise_mr: mr::advise_mr as Op,
        alloc_dm: dm::alloc_dm as Op,
        free_dm: dm::free_dm as Op,
        reg_dm_mr: dm::reg_dm_mr as Op,
        create_cq_ex: cq_ex::create_cq_ex as Op,
        create_srq_ex: srq::create_srq_ex as Op,
        get_srq_num: srq::get_srq_num as Op,
        create_qp_ex: qp_creation::create_qp_ex as Op,
        open_qp: qp_creation::open_qp as Op,
        open_xrcd: xrcd::open_xrcd as Op,
        close_xrcd: xrcd::close_xrcd as Op,
        sz: size_of::<verbs_context>(),
        context,
        ..Default::default()
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_open_device(device: Handle<ibv_device>) -> Handle<ibv_context> {
    call::null("ibv_open_device", || {
        // By name, because the list may be from before a fork or a restart of the daemon.
        let name = &device.get()?.name;
        let engine = device::engine()?;
        let info = engine.devices()?.into_iter().find(|info| info.name == *name);
        let info = info.ok_or_else(|| Error::new(libc::ENODEV, format!("{name} has gone")))?;
        open_context(engine.open(info.id)?).map(Handle::own)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_close_device(context: Handle<ibv_context>) -> c_int {
    call::minus_one("ibv_close_device", || context.release().map(|_| 0))
}
