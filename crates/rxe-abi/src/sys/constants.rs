//! The enumerations and flags that the library reads or reports.

c_constants! {
    "infiniband/verbs.h";

    u32 {
        IBV_NODE_CA = 1, IBV_TRANSPORT_IB = 0, IBV_ATOMIC_GLOB = 2, IBV_GID_TYPE_ROCE_V2 = 2,
        IBV_FORK_UNNEEDED = 2, IBV_VALUES_MASK_RAW_CLOCK = 1,

        IBV_DEVICE_UD_AV_PORT_ENFORCE = 1 << 6,
        IBV_DEVICE_CURR_QP_STATE_MOD = 1 << 7, IBV_DEVICE_PORT_ACTIVE_EVENT = 1 << 10,
        IBV_DEVICE_SYS_IMAGE_GUID = 1 << 11, IBV_DEVICE_RC_RNR_NAK_GEN = 1 << 12,
        IBV_DEVICE_SRQ_RESIZE = 1 << 13, IBV_DEVICE_MEM_WINDOW = 1 << 17, IBV_DEVICE_XRC = 1 << 20,
        IBV_DEVICE_MEM_MGT_EXTENSIONS = 1 << 21, IBV_DEVICE_MEM_WINDOW_TYPE_2B = 1 << 24,

        IBV_ODP_SUPPORT = 1 << 0, IBV_ODP_SUPPORT_IMPLICIT = 1 << 1,
        IBV_ODP_SUPPORT_SEND = 1 << 0, IBV_ODP_SUPPORT_RECV = 1 << 1,
        IBV_ODP_SUPPORT_WRITE = 1 << 2, IBV_ODP_SUPPORT_READ = 1 << 3,
        IBV_ODP_SUPPORT_ATOMIC = 1 << 4, IBV_ODP_SUPPORT_SRQ_RECV = 1 << 5,
        @newer IBV_ODP_SUPPORT_FLUSH = 1 << 6, @newer IBV_ODP_SUPPORT_ATOMIC_WRITE = 1 << 7,

        IBV_PORT_DOWN = 1, IBV_PORT_ACTIVE = 4, IBV_LINK_LAYER_ETHERNET = 2,
        IBV_QPF_GRH_REQUIRED = 1, IBV_PORT_CM_SUP = 1 << 16, IBV_PORT_IP_BASED_GIDS = 1 << 26,
    }

    u32 {
        IBV_EVENT_CQ_ERR = 0, IBV_EVENT_QP_FATAL = 1, IBV_EVENT_QP_REQ_ERR = 2,
        IBV_EVENT_QP_ACCESS_ERR = 3, IBV_EVENT_COMM_EST = 4, IBV_EVENT_SQ_DRAINED = 5,
        IBV_EVENT_DEVICE_FATAL = 8, IBV_EVENT_PORT_ACTIVE = 9, IBV_EVENT_PORT_ERR = 10,
        IBV_EVENT_SRQ_LIMIT_REACHED = 15, IBV_EVENT_QP_LAST_WQE_REACHED = 16,
        IBV_EVENT_GID_CHANGE = 18,
    }

    u32 {
        IBV_ACCESS_ON_DEMAND = 1 << 6,
        IBV_ACCESS_HUGETLB = 1 << 7,
        @newer IBV_ACCESS_FLUSH_PERSISTENT = 1 << 9,
        IBV_ACCESS_OPTIONAL_RANGE = 0x3ff << 20,

        IBV_REREG_MR_CHANGE_TRANSLATION = 1 << 0, IBV_REREG_MR_CHANGE_PD = 1 << 1,
        IBV_REREG_MR_CHANGE_ACCESS = 1 << 2, IBV_REREG_MR_FLAGS_SUPPORTED = 7,
        @newer IBV_REG_MR_MASK_IOVA = 1 << 0, @newer IBV_REG_MR_MASK_ADDR = 1 << 1,
        @newer IBV_REG_MR_MASK_BUF = 1 << 5,

        IBV_ADVISE_MR_ADVICE_PREFETCH = 0, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE = 1,
        IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT = 2, IBV_ADVISE_MR_FLAG_FLUSH = 1,

        IBV_MW_TYPE_1 = 1, IBV_MW_TYPE_2 = 2,

        IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS = 1 << 0,
        IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT = 1 << 1,
        @newer IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC = 1 << 2,
        IBV_XRCD_INIT_ATTR_FD = 1 << 0, IBV_XRCD_INIT_ATTR_OFLAGS = 1 << 1,
    }

    i32 { IBV_REREG_MR_ERR_INPUT = -1 }

    u32 {
        IBV_CQ_INIT_ATTR_MASK_FLAGS = 1 << 0, IBV_CQ_INIT_ATTR_MASK_PD = 1 << 1,
        IBV_CREATE_CQ_ATTR_SINGLE_THREADED = 1 << 0,
        IBV_WC_STANDARD_FLAGS = 0x7f, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP = 1 << 7,
        IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK = 1 << 11,

        IBV_WC_GRH = 1 << 0, IBV_WC_WITH_IMM = 1 << 1, IBV_WC_WITH_INV = 1 << 3,
    }

    u32 {
        IBV_SRQ_MAX_WR = 1 << 0, IBV_SRQ_LIMIT = 1 << 1, IBV_SRQT_BASIC = 0, IBV_SRQT_XRC = 1,
        IBV_SRQ_INIT_ATTR_TYPE = 1 << 0, IBV_SRQ_INIT_ATTR_PD = 1 << 1,
        IBV_SRQ_INIT_ATTR_XRCD = 1 << 2, IBV_SRQ_INIT_ATTR_CQ = 1 << 3,
    }

    u32 {
        IBV_QPT_RC = 2, IBV_QPT_UC = 3, IBV_QPT_UD = 4, IBV_QPT_XRC_SEND = 9, IBV_QPT_XRC_RECV = 10,
        IBV_QPT_RAW_PACKET = 8, IBV_QPT_DRIVER = 0xff,

        IBV_QP_CREATE_BLOCK_SELF_MCAST_LB = 1 << 1, IBV_QP_CREATE_PCI_WRITE_END_PADDING = 1 << 11,

        IBV_QP_INIT_ATTR_PD = 1 << 0, IBV_QP_INIT_ATTR_XRCD = 1 << 1,
        IBV_QP_INIT_ATTR_CREATE_FLAGS = 1 << 2, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS = 1 << 6,

        IBV_QP_OPEN_ATTR_NUM = 1 << 0, IBV_QP_OPEN_ATTR_XRCD = 1 << 1,
        IBV_QP_OPEN_ATTR_CONTEXT = 1 << 2, IBV_QP_OPEN_ATTR_TYPE = 1 << 3,

        IBV_QP_STATE = 1 << 0, IBV_QP_PATH_MIG_STATE = 1 << 18, IBV_MIG_MIGRATED = 0,

        IBV_QP_EX_WITH_RDMA_WRITE = 1 << 0, IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM = 1 << 1,
        IBV_QP_EX_WITH_SEND = 1 << 2, IBV_QP_EX_WITH_SEND_WITH_IMM = 1 << 3,
        IBV_QP_EX_WITH_RDMA_READ = 1 << 4, IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP = 1 << 5,
        IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD = 1 << 6, IBV_QP_EX_WITH_LOCAL_INV = 1 << 7,
        IBV_QP_EX_WITH_BIND_MW = 1 << 8, IBV_QP_EX_WITH_SEND_WITH_INV = 1 << 9,
        @newer IBV_QP_EX_WITH_FLUSH = 1 << 11, IBV_QP_EX_WITH_ATOMIC_WRITE = 1 << 12,
    }

    u32 {
        IBV_WR_RDMA_WRITE = 0, IBV_WR_RDMA_WRITE_WITH_IMM = 1, IBV_WR_SEND = 2,
        IBV_WR_SEND_WITH_IMM = 3, IBV_WR_RDMA_READ = 4, IBV_WR_ATOMIC_CMP_AND_SWP = 5,
        IBV_WR_ATOMIC_FETCH_AND_ADD = 6, IBV_WR_LOCAL_INV = 7, IBV_WR_BIND_MW = 8,
        IBV_WR_SEND_WITH_INV = 9, IBV_WR_ATOMIC_WRITE = 15,

        IBV_SEND_INLINE = 1 << 3,
    }
}

/// The library passes these between C and the engine without translating them.
#[test]
fn the_engines_numbers_are_those_of_the_c_header() {
    use rxe_core::completion::{CompletionKind as Kind, Status};
    use rxe_core::memory::Access;
    use rxe_core::qp::{Mask, State};
    use rxe_core::work::SendFlags;

    use crate::layout::{Constant, check_constants};

    let mut numbers = vec![
        ("ACCESS_LOCAL_WRITE", Access::LOCAL_WRITE.bits()),
        ("ACCESS_REMOTE_WRITE", Access::REMOTE_WRITE.bits()),
        ("ACCESS_REMOTE_READ", Access::REMOTE_READ.bits()),
        ("ACCESS_REMOTE_ATOMIC", Access::REMOTE_ATOMIC.bits()),
        ("ACCESS_MW_BIND", Access::WINDOW_BIND.bits()),
        ("ACCESS_ZERO_BASED", Access::ZERO_BASED.bits()),
        ("ACCESS_FLUSH_GLOBAL", Access::FLUSH_GLOBAL.bits()),
        ("WC_SEND", Kind::Send as u32),
        ("WC_RDMA_WRITE", Kind::Write as u32),
        ("WC_RDMA_READ", Kind::Read as u32),
        ("WC_COMP_SWAP", Kind::CompareSwap as u32),
        ("WC_FETCH_ADD", Kind::FetchAdd as u32),
        ("WC_BIND_MW", Kind::Bind as u32),
        ("WC_LOCAL_INV", Kind::Invalidate as u32),
        ("WC_FLUSH", Kind::Flush as u32),
        ("WC_ATOMIC_WRITE", Kind::AtomicWrite as u32),
        ("WC_RECV", Kind::Receive as u32),
        ("WC_RECV_RDMA_WITH_IMM", Kind::WriteReceived as u32),
        ("WC_SUCCESS", Status::Success as u32),
        ("WC_LOC_LEN_ERR", Status::LocalLength as u32),
        ("WC_LOC_PROT_ERR", Status::LocalProtection as u32),
        ("WC_WR_FLUSH_ERR", Status::Flushed as u32),
        ("WC_MW_BIND_ERR", Status::WindowBind as u32),
        ("WC_BAD_RESP_ERR", Status::BadResponse as u32),
        ("WC_LOC_ACCESS_ERR", Status::LocalAccess as u32),
        ("WC_REM_INV_REQ_ERR", Status::RemoteInvalidRequest as u32),
        ("WC_REM_ACCESS_ERR", Status::RemoteAccess as u32),
        ("WC_REM_OP_ERR", Status::RemoteOperation as u32),
        ("WC_RETRY_EXC_ERR", Status::RetryExceeded as u32),
        ("WC_RNR_RETRY_EXC_ERR", Status::RnrRetryExceeded as u32),
    ]
    .into_iter()
    .map(|(name, value)| (format!("IBV_{name}"), value))
    .collect::<Vec<_>>();
    let states = (0..).map_while(State::from_code);
    numbers.extend(states.map(|state| (format!("IBV_QPS_{state}"), state as u32)));
    let mask = Mask::all().iter_names();
    numbers.extend(mask.map(|(name, bit)| (format!("IBV_QP_{name}"), bit.bits())));
    let flags = SendFlags::all().iter_names();
    numbers.extend(flags.map(|(name, bit)| (format!("IBV_SEND_{name}"), bit.bits().into())));

    let constants = numbers.iter().map(|(name, value)| {
        let newer = matches!(&**name, "IBV_ACCESS_FLUSH_GLOBAL" | "IBV_WC_FLUSH");
        Constant { name, value: (*value).into(), newer }
    });
    check_constants("infiniband/verbs.h", &constants.collect::<Vec<_>>());
}
