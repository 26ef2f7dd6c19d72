//! Work requests and completions.

use std::ffi::c_int;

use rxe_core::work::Sge;

use super::objects::{ibv_ah, ibv_mr, ibv_mw};
use crate::handle::Handle;

c_types! {
    "infiniband/verbs.h";

    struct ibv_data_buf { addr: *const u8, length: usize }

    /// `imm_data` doubles as `invalidate_rkey`, and `bind_mw` as the smaller `tso`.
    struct ibv_send_wr {
        wr_id: u64,
        next: *const ibv_send_wr,
        sg_list: *const Sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: u32,
        imm_data: u32,
        wr: ibv_wr_target,
        qp_type: u32,
        bind_mw: ibv_wr_bind_mw,
    }

    union ibv_wr_target as "__typeof__(((struct ibv_send_wr *)0)->wr)" {
        rdma: ibv_wr_rdma,
        atomic: ibv_wr_atomic,
        ud: ibv_wr_ud,
    }

    struct ibv_wr_rdma as "__typeof__(((struct ibv_send_wr *)0)->wr.rdma)" {
        remote_addr: u64,
        rkey: u32,
    }

    struct ibv_wr_atomic as "__typeof__(((struct ibv_send_wr *)0)->wr.atomic)" {
        remote_addr: u64,
        compare_add: u64,
        swap: u64,
        rkey: u32,
    }

    struct ibv_wr_ud as "__typeof__(((struct ibv_send_wr *)0)->wr.ud)" {
        ah: Handle<ibv_ah>,
        remote_qpn: u32,
        remote_qkey: u32,
    }

    struct ibv_wr_bind_mw as "__typeof__(((struct ibv_send_wr *)0)->bind_mw)" {
        mw: Handle<ibv_mw>,
        rkey: u32,
        bind_info: ibv_mw_bind_info,
    }

    struct ibv_mw_bind_info { mr: Handle<ibv_mr>, addr: u64, length: u64, mw_access_flags: u32 }

    struct ibv_mw_bind { wr_id: u64, send_flags: u32, bind_info: ibv_mw_bind_info }

    struct ibv_recv_wr {
        wr_id: u64,
        next: *const ibv_recv_wr,
        sg_list: *const Sge,
        num_sge: c_int,
    }

    /// `imm_data` doubles as `invalidated_rkey`.
    struct ibv_wc {
        wr_id: u64,
        status: u32,
        opcode: u32,
        vendor_err: u32,
        byte_len: u32,
        imm_data: u32,
        qp_num: u32,
        src_qp: u32,
        wc_flags: u32,
        pkey_index: u16,
        slid: u16,
        sl: u8,
        dlid_path_bits: u8,
    }

    struct ibv_poll_cq_attr { comp_mask: u32 }
}

#[test]
fn the_engines_buffer_descriptor_is_ibv_sge() {
    use std::mem::offset_of;

    use crate::layout::{Field, Type, check_types};
    let field = |name, offset, size| Field { name, offset, size, newer: false };
    let fields = &[
        field("addr", offset_of!(Sge, address), 8),
        field("length", offset_of!(Sge, length), 4),
        field("lkey", offset_of!(Sge, lkey), 4),
    ];
    let sge = Type { name: "struct ibv_sge", size: size_of::<Sge>(), fields };
    check_types("infiniband/verbs.h", &[sge]);
}
