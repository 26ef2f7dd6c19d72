//! The extended tables of function pointers, which lie around a context and a queue pair.

use std::ffi::c_void;

use super::objects::{Op, ibv_context, ibv_qp};

c_types! {
    "infiniband/verbs.h";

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
