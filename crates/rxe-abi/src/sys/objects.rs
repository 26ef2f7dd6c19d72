//! The part of each verbs object that programs read.

use std::ffi::{c_char, c_int, c_void};

use libc::{pthread_cond_t, pthread_mutex_t};

use crate::handle::Handle;

/// An entry point's address, or null for an operation that the header reports as unsupported.
pub type Op = *const ();

#[expect(non_camel_case_types)]
pub type ibv_cq = ibv_cq_ex;

/// The header does not say what is in it.
#[expect(non_camel_case_types)]
pub enum ibv_buf {}

c_types! {
    "infiniband/verbs.h";

    struct ibv_device {
        _ops: [usize; 2],
        node_type: u32,
        transport_type: u32,
        name: [c_char; 64],
        dev_name: [c_char; 64],
        dev_path: [c_char; 256],
        ibdev_path: [c_char; 256],
    }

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

    struct ibv_context {
        device: Handle<ibv_device>,
        ops: ibv_context_ops,
        cmd_fd: c_int,
        async_fd: c_int,
        num_comp_vectors: c_int,
        mutex: pthread_mutex_t,
        abi_compat: usize,
    }

    struct ibv_pd { context: Handle<ibv_context>, handle: u32 }

    struct ibv_td { context: Handle<ibv_context> }

    struct ibv_xrcd { context: Handle<ibv_context> }

    struct ibv_ah { context: Handle<ibv_context>, pd: Handle<ibv_pd>, handle: u32 }

    struct ibv_mr {
        context: Handle<ibv_context>,
        pd: Handle<ibv_pd>,
        addr: *mut c_void,
        length: usize,
        handle: u32,
        lkey: u32,
        rkey: u32,
    }

    struct ibv_mw {
        context: Handle<ibv_context>, pd: Handle<ibv_pd>, rkey: u32, handle: u32, r#type: u32,
    }

    struct ibv_dm {
        context: Handle<ibv_context>,
        memcpy_to_dm: Op,
        memcpy_from_dm: Op,
        comp_mask: u32,
        handle: u32,
    }

    struct ibv_comp_channel { context: Handle<ibv_context>, fd: c_int, refcnt: c_int }

    /// Begins as an `ibv_cq` does, and every CQ here is one of these.
    struct ibv_cq_ex {
        context: Handle<ibv_context>,
        channel: Handle<ibv_comp_channel>,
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

    struct ibv_srq {
        context: Handle<ibv_context>,
        srq_context: *mut c_void,
        pd: Handle<ibv_pd>,
        handle: u32,
        mutex: pthread_mutex_t,
        cond: pthread_cond_t,
        events_completed: u32,
    }

    struct ibv_qp {
        context: Handle<ibv_context>,
        qp_context: *mut c_void,
        pd: Handle<ibv_pd>,
        send_cq: Handle<ibv_cq>,
        recv_cq: Handle<ibv_cq>,
        srq: Handle<ibv_srq>,
        handle: u32,
        qp_num: u32,
        state: u32,
        qp_type: u32,
        mutex: pthread_mutex_t,
        cond: pthread_cond_t,
        events_completed: u32,
    }

    struct ibv_async_event { element: ibv_event_element, event_type: u32 }

    union ibv_event_element as "__typeof__(((struct ibv_async_event *)0)->element)" {
        cq: Handle<ibv_cq>,
        qp: Handle<ibv_qp>,
        srq: Handle<ibv_srq>,
        port_num: c_int,
    }
}
