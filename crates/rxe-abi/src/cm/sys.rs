//! The structures and constants of `<rdma/rdma_cma.h>`, under their C names.

use std::ffi::{c_char, c_int, c_void};

use libc::{sockaddr, sockaddr_storage, socklen_t};

use crate::handle::Handle;
use crate::sys::*;

c_types! {
    "rdma/rdma_cma.h";

    struct rdma_event_channel { fd: c_int }

    struct ibv_sa_path_rec {
        dgid: ibv_gid, sgid: ibv_gid, dlid: u16, slid: u16, raw_traffic: c_int, flow_label: u32,
        hop_limit: u8, traffic_class: u8, reversible: c_int, numb_path: u8, pkey: u16, sl: u8,
        mtu_selector: u8, mtu: u8, rate_selector: u8, rate: u8,
        packet_life_time_selector: u8, packet_life_time: u8, preference: u8,
    }

    struct rdma_ib_addr { sgid: ibv_gid, dgid: ibv_gid, pkey: u16 }

    struct rdma_addr {
        src_storage: sockaddr_storage, dst_storage: sockaddr_storage, addr: rdma_ib_addr,
    }

    struct rdma_route { addr: rdma_addr, path_rec: *mut ibv_sa_path_rec, num_paths: c_int }

    struct rdma_cm_id {
        verbs: Handle<ibv_context>,
        channel: Handle<rdma_event_channel>,
        context: *mut c_void,
        qp: Handle<ibv_qp>,
        route: rdma_route,
        ps: u32,
        port_num: u8,
        event: *mut rdma_cm_event,
        send_cq_channel: Handle<ibv_comp_channel>,
        send_cq: Handle<ibv_cq>,
        recv_cq_channel: Handle<ibv_comp_channel>,
        recv_cq: Handle<ibv_cq>,
        srq: Handle<ibv_srq>,
        pd: Handle<ibv_pd>,
        qp_type: u32,
    }

    struct rdma_conn_param {
        private_data: *const u8, private_data_len: u8, responder_resources: u8, initiator_depth: u8,
        flow_control: u8, retry_count: u8, rnr_retry_count: u8, srq: u8, qp_num: u32,
    }

    struct rdma_ud_param {
        private_data: *const u8, private_data_len: u8, ah_attr: ibv_ah_attr, qp_num: u32, qkey: u32,
    }

    union rdma_event_param as "__typeof__(((struct rdma_cm_event *)0)->param)" {
        conn: rdma_conn_param, ud: rdma_ud_param,
    }

    struct rdma_cm_event {
        id: Handle<rdma_cm_id>, listen_id: Handle<rdma_cm_id>, event: u32, status: c_int,
        param: rdma_event_param,
    }

    struct rdma_addrinfo {
        ai_flags: c_int, ai_family: c_int, ai_qp_type: u32, ai_port_space: u32,
        ai_src_len: socklen_t, ai_dst_len: socklen_t,
        ai_src_addr: *mut sockaddr, ai_dst_addr: *mut sockaddr,
        ai_src_canonname: *mut c_char, ai_dst_canonname: *mut c_char,
        ai_route_len: usize, ai_route: *mut c_void, ai_connect_len: usize, ai_connect: *mut c_void,
        ai_next: *mut rdma_addrinfo,
    }

    struct rdma_cm_join_mc_attr_ex { comp_mask: u32, join_flags: u32, addr: *const sockaddr }

    struct ibv_ece { vendor_id: u32, options: u32, comp_mask: u32 }
}

c_constants! {
    "rdma/rdma_cma.h";

    u32 {
        RDMA_CM_EVENT_ADDR_RESOLVED = 0, RDMA_CM_EVENT_ADDR_ERROR = 1,
        RDMA_CM_EVENT_ROUTE_RESOLVED = 2, RDMA_CM_EVENT_CONNECT_REQUEST = 4,
        RDMA_CM_EVENT_CONNECT_RESPONSE = 5, RDMA_CM_EVENT_CONNECT_ERROR = 6,
        RDMA_CM_EVENT_UNREACHABLE = 7, RDMA_CM_EVENT_REJECTED = 8, RDMA_CM_EVENT_ESTABLISHED = 9,
        RDMA_CM_EVENT_DISCONNECTED = 10, RDMA_CM_EVENT_DEVICE_REMOVAL = 11,
        RDMA_CM_EVENT_MULTICAST_JOIN = 12, RDMA_CM_EVENT_MULTICAST_ERROR = 13,
        RDMA_CM_EVENT_TIMEWAIT_EXIT = 15,

        RDMA_PS_IPOIB = 0x0002, RDMA_PS_TCP = 0x0106, RDMA_PS_UDP = 0x0111,

        RDMA_CM_JOIN_MC_ATTR_ADDRESS = 1 << 0, RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS = 1 << 1,
        RDMA_MC_JOIN_FLAG_FULLMEMBER = 0, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER = 1,
    }

    u8 { RDMA_MAX_RESP_RES = 0xff, RDMA_MAX_INIT_DEPTH = 0xff }

    c_int {
        RAI_PASSIVE = 1 << 0, RAI_NUMERICHOST = 1 << 1,

        RDMA_OPTION_ID = 0, RDMA_OPTION_ID_TOS = 0, RDMA_OPTION_ID_REUSEADDR = 1,
        RDMA_OPTION_ID_AFONLY = 2, RDMA_OPTION_ID_ACK_TIMEOUT = 3,
    }
}
