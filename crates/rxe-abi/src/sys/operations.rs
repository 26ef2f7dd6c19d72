//! The tables of function pointers through which the header's inline functions call.

use std::ffi::{c_int, c_void};

use libc::{pthread_cond_t, pthread_mutex_t};

use super::{ibv_context, ibv_qp};
use crate::handle::Handle;
use crate::verbs::{CompChannel, Context};

/// An entry point's address, or null for an operation that the header reports as unsupported.
pub type Op = *const ();

c_types! {
    "infiniband/verbs.h";

    struct ibv_context_ops {
        _compat_query_device: Op, _compat_query_port: Op, _compat_alloc_pd: Op,
        _compat_dealloc_pd: Op, _compat_reg_mr: Op, _compat_rereg_mr: Op, _compat_dereg_mr: Op,
        alloc_mw: Op, bind_mw: Op, dealloc_mw: Op,
        _compat_create_cq: Op, poll_cq: Op, req_notify_cq: Op, _compat_cq_event: Op,
        _compat_resize_cq: Op, _compat_destroy_cq: Op,
        _compat_create_srq: Op, _compat_modify_srq: Op, _compat_query_srq: Op,
        _compat_destroy_srq: Op, post_srq_recv: Op,
        _compat_create_qp: Op, _compat_query_qp: Op, _compat_modify_qp: Op, _compat_destroy_qp: Op,
        post_send: Op, post_recv: Op,
        _compat_create_ah: Op, _compat_destroy_ah: Op,
        _compat_attach_mcast: Op, _compat_detach_mcast: Op, _compat_async_event: Op,
    }

    /// The extended operations. They lie before the `ibv_context`, so the table grows at the front.
    struct verbs_context {
        @newer free_buf: Op, @newer alloc_buf: Op, @newer dm_export_dmabuf_fd: Op,
        @newer reg_mr_ex: Op, @newer dealloc_dmah: Op, @newer alloc_dmah: Op,
        query_port: Op, advise_mr: Op, alloc_null_mr: Op,
        read_counters: Op, attach_counters_point_flow: Op, create_counters: Op,
        destroy_counters: Op,
        reg_dm_mr: Op, alloc_dm: Op, free_dm: Op,
        modify_flow_action_esp: Op, destroy_flow_action: Op, create_flow_action_esp: Op,
        modify_qp_rate_limit: Op,
        alloc_parent_domain: Op, dealloc_td: Op, alloc_td: Op,
        modify_cq: Op, post_srq_ops: Op,
        destroy_rwq_ind_table: Op, create_rwq_ind_table: Op,
        destroy_wq: Op, modify_wq: Op, create_wq: Op,
        query_rt_values: Op, create_cq_ex: Op, r#priv: *mut c_void, query_device_ex: Op,
        ibv_destroy_flow: Op, ABI_placeholder2: Op, ibv_create_flow: Op, ABI_placeholder1: Op,
        open_qp: Op, create_qp_ex: Op, get_srq_num: Op, create_srq_ex: Op,
        open_xrcd: Op, close_xrcd: Op,
        _ABI_placeholder3: u64,
        sz: usize,
        context: ibv_context,
    }

    /// Begins as an `ibv_cq` does, and every CQ here is one of these.
    struct ibv_cq_ex {
        context: Handle<Context>,
        channel: Handle<CompChannel>,
        cq_context: *mut c_void,
        handle: u32,
        cqe: c_int,
        mutex: pthread_mutex_t,
        cond: pthread_cond_t,
        comp_events_completed: u32,
        async_events_completed: u32,
        comp_mask: u32,
        status: u32,
        wr_id: u64,
        start_poll: Op, next_poll: Op, end_poll: Op,
        read_opcode: Op, read_vendor_err: Op, read_byte_len: Op, read_imm_data: Op,
        read_qp_num: Op, read_src_qp: Op, read_wc_flags: Op, read_slid: Op, read_sl: Op,
        read_dlid_path_bits: Op, read_completion_ts: Op, read_cvlan: Op, read_flow_tag: Op,
        read_tm_info: Op, read_completion_wallclock_ns: Op,
    }

    struct ibv_qp_ex {
        qp_base: ibv_qp,
        comp_mask: u64,
        wr_id: u64,
        wr_flags: u32,
        wr_atomic_cmp_swp: Op, wr_atomic_fetch_add: Op, wr_bind_mw: Op, wr_local_inv: Op,
        wr_rdma_read: Op, wr_rdma_write: Op, wr_rdma_write_imm: Op,
        wr_send: Op, wr_send_imm: Op, wr_send_inv: Op, wr_send_tso: Op,
        wr_set_ud_addr: Op, wr_set_xrc_srqn: Op,
        wr_set_inline_data: Op, wr_set_inline_data_list: Op, wr_set_sge: Op, wr_set_sge_list: Op,
        wr_start: Op, wr_complete: Op, wr_abort: Op,
        wr_atomic_write: Op, @newer wr_flush: Op,
    }
}
