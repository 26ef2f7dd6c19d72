//! The part of each verbs object that programs read.

use std::ffi::{c_char, c_int, c_void};

use libc::{pthread_cond_t, pthread_mutex_t};

use super::{Op, ibv_context_ops};
use crate::handle::Handle;
use crate::verbs::{Context, Cq, Device, Pd, Srq};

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

    struct ibv_context {
        device: Handle<Device>,
        ops: ibv_context_ops,
        cmd_fd: c_int,
        async_fd: c_int,
        num_comp_vectors: c_int,
        mutex: pthread_mutex_t,
        abi_compat: usize,
    }

    struct ibv_pd { context: Handle<Context>, handle: u32 }

    struct ibv_td { context: Handle<Context> }

    struct ibv_xrcd { context: Handle<Context> }

    struct ibv_ah { context: Handle<Context>, pd: Handle<Pd>, handle: u32 }

    struct ibv_mr {
        context: Handle<Context>,
        pd: Handle<Pd>,
        addr: *mut c_void,
        length: usize,
        handle: u32,
        lkey: u32,
        rkey: u32,
    }

    struct ibv_mw { context: Handle<Context>, pd: Handle<Pd>, rkey: u32, handle: u32, r#type: u32 }

    struct ibv_dm {
        context: Handle<Context>,
        memcpy_to_dm: Op,
        memcpy_from_dm: Op,
        comp_mask: u32,
        handle: u32,
    }

    struct ibv_comp_channel { context: Handle<Context>, fd: c_int, refcnt: c_int }

    struct ibv_srq {
        context: Handle<Context>,
        srq_context: *mut c_void,
        pd: Handle<Pd>,
        handle: u32,
        mutex: pthread_mutex_t,
        cond: pthread_cond_t,
        events_completed: u32,
    }

    struct ibv_qp {
        context: Handle<Context>,
        qp_context: *mut c_void,
        pd: Handle<Pd>,
        send_cq: Handle<Cq>,
        recv_cq: Handle<Cq>,
        srq: Handle<Srq>,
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
        cq: Handle<Cq>,
        qp: Handle<crate::verbs::Qp>,
        srq: Handle<Srq>,
        port_num: c_int,
    }
}
