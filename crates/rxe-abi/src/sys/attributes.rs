//! The structures that calls take and fill in.

use std::ffi::{c_char, c_int, c_void};

use super::objects::*;
use crate::handle::Handle;

c_types! {
    "infiniband/verbs.h";

    /// `global` is two big-endian halves.
    union ibv_gid { raw: [u8; 16], global: [u64; 2] }

    struct ibv_gid_entry {
        gid: ibv_gid, gid_index: u32, port_num: u32, gid_type: u32, ndev_ifindex: u32,
    }

    struct ibv_device_attr {
        fw_ver: [c_char; 64], node_guid: u64, sys_image_guid: u64,
        max_mr_size: u64, page_size_cap: u64, vendor_id: u32, vendor_part_id: u32, hw_ver: u32,
        max_qp: u32, max_qp_wr: u32, device_cap_flags: u32, max_sge: u32, max_sge_rd: u32,
        max_cq: u32, max_cqe: u32, max_mr: u32, max_pd: u32,
        max_qp_rd_atom: u32, max_ee_rd_atom: u32, max_res_rd_atom: u32,
        max_qp_init_rd_atom: u32, max_ee_init_rd_atom: u32, atomic_cap: u32,
        max_ee: u32, max_rdd: u32, max_mw: u32, max_raw_ipv6_qp: u32, max_raw_ethy_qp: u32,
        max_mcast_grp: u32, max_mcast_qp_attach: u32, max_total_mcast_qp_attach: u32,
        max_ah: u32, max_fmr: u32, max_map_per_fmr: u32,
        max_srq: u32, max_srq_wr: u32, max_srq_sge: u32,
        max_pkeys: u16, local_ca_ack_delay: u8, phys_port_cnt: u8,
    }

    /// `per_transport_caps` is for RC, UC and UD.
    struct ibv_odp_caps { general_caps: u64, per_transport_caps: [u32; 3] }

    /// The arrays stand for structures that describe features rxe does not offer.
    struct ibv_device_attr_ex {
        orig_attr: ibv_device_attr, comp_mask: u32, odp_caps: ibv_odp_caps,
        completion_timestamp_mask: u64, hca_core_clock: u64, device_cap_flags_ex: u64,
        tso_caps: [u32; 2], rss_caps: [u64; 4], max_wq_type_rq: u32, packet_pacing_caps: [u32; 3],
        raw_packet_caps: u32, tm_caps: [u32; 5], cq_mod_caps: [u16; 2], max_dm_size: u64,
        pci_atomic_caps: [u16; 3], xrc_odp_caps: u32, phys_port_cnt_ex: u32,
    }

    struct ibv_port_attr {
        state: u32, max_mtu: u32, active_mtu: u32, gid_tbl_len: u32, port_cap_flags: u32,
        max_msg_sz: u32, bad_pkey_cntr: u32, qkey_viol_cntr: u32, pkey_tbl_len: u16,
        lid: u16, sm_lid: u16, lmc: u8, max_vl_num: u8, sm_sl: u8, subnet_timeout: u8,
        init_type_reply: u8, active_width: u8, active_speed: u8, phys_state: u8, link_layer: u8,
        flags: u8, port_cap_flags2: u16, @newer active_speed_ex: u32,
    }

    struct ibv_values_ex { comp_mask: u32, raw_clock: libc::timespec }

    struct ibv_global_route {
        dgid: ibv_gid, flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8,
    }

    struct ibv_ah_attr {
        grh: ibv_global_route, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8,
        is_global: u8, port_num: u8,
    }

    struct ibv_td_init_attr { comp_mask: u32 }

    struct ibv_parent_domain_init_attr {
        pd: Handle<ibv_pd>, td: Handle<ibv_td>, comp_mask: u32, alloc: Op, free: Op,
        pd_context: *mut c_void,
    }

    struct ibv_xrcd_init_attr { comp_mask: u32, fd: c_int, oflags: c_int }

    struct ibv_mr_init_attr {
        @newer length: usize, @newer access: u32, @newer comp_mask: u64, @newer iova: u64,
        @newer addr: *mut c_void, @newer fd: c_int, @newer fd_offset: u64,
        @newer dmah: *mut c_void, @newer buf: Handle<ibv_buf>,
    }

    struct ibv_alloc_dm_attr { length: usize, log_align_req: u32, comp_mask: u32 }

    struct ibv_cq_init_attr_ex {
        cqe: u32, cq_context: *mut c_void, channel: Handle<ibv_comp_channel>, comp_vector: u32,
        wc_flags: u64, comp_mask: u32, flags: u32, parent_domain: Handle<ibv_pd>,
    }

    struct ibv_srq_attr { max_wr: u32, max_sge: u32, srq_limit: u32 }

    struct ibv_srq_init_attr { srq_context: *mut c_void, attr: ibv_srq_attr }

    struct ibv_srq_init_attr_ex {
        srq_context: *mut c_void, attr: ibv_srq_attr, comp_mask: u32, srq_type: u32,
        pd: Handle<ibv_pd>, xrcd: Handle<ibv_xrcd>, cq: Handle<ibv_cq>, tm_cap: [u32; 2],
    }

    struct ibv_qp_cap {
        max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32,
        max_inline_data: u32,
    }

    struct ibv_qp_init_attr {
        qp_context: *mut c_void, send_cq: Handle<ibv_cq>, recv_cq: Handle<ibv_cq>,
        srq: Handle<ibv_srq>, cap: ibv_qp_cap, qp_type: u32, sq_sig_all: c_int,
    }

    struct ibv_rx_hash_conf {
        rx_hash_function: u8, rx_hash_key_len: u8, rx_hash_key: *mut u8, rx_hash_fields_mask: u64,
    }

    struct ibv_qp_init_attr_ex {
        qp_context: *mut c_void, send_cq: Handle<ibv_cq>, recv_cq: Handle<ibv_cq>,
        srq: Handle<ibv_srq>, cap: ibv_qp_cap, qp_type: u32, sq_sig_all: c_int,
        comp_mask: u32, pd: Handle<ibv_pd>, xrcd: Handle<ibv_xrcd>, create_flags: u32,
        max_tso_header: u16, rwq_ind_tbl: *mut c_void, rx_hash_conf: ibv_rx_hash_conf,
        source_qpn: u32, send_ops_flags: u64,
    }

    struct ibv_qp_open_attr {
        comp_mask: u32, qp_num: u32, xrcd: Handle<ibv_xrcd>, qp_context: *mut c_void, qp_type: u32,
    }

    struct ibv_qp_attr {
        qp_state: u32, cur_qp_state: u32, path_mtu: u32, path_mig_state: u32, qkey: u32,
        rq_psn: u32, sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32, cap: ibv_qp_cap,
        ah_attr: ibv_ah_attr, alt_ah_attr: ibv_ah_attr, pkey_index: u16, alt_pkey_index: u16,
        en_sqd_async_notify: u8, sq_draining: u8, max_rd_atomic: u8, max_dest_rd_atomic: u8,
        min_rnr_timer: u8, port_num: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8,
        alt_port_num: u8, alt_timeout: u8, rate_limit: u32,
    }
}

impl ibv_gid {
    pub fn bytes(self) -> [u8; 16] {
        // SAFETY: both members are sixteen bytes of integers.
        unsafe { self.raw }
    }
}
