//! What a device and its port say of themselves.

use std::ffi::c_int;
use std::mem::offset_of;
use std::time::Duration;

use rxe_control::DeviceInfo;
use rxe_core::{Mtu, limits, wire};
use rxe_net::interface::MAX_GIDS;
use rxe_runtime::{MAX_DEVICE_MEMORY, MAX_KEYS, MAX_OBJECTS, MAX_SHARDS};

use super::{PORT, c_string};
use crate::call;
use crate::checking;
use crate::error::{Error, Result, offered, required};
use crate::handle::{Handle, Out};
use crate::sys::*;

/// For what has no limit of its own.
const PLENTY: u32 = 1 << 24;
/// A socket has no line rate, but programs choose by it: on a port that is slower than `memcpy`, UCX
/// copies long messages through short buffers. These are the codes for four lanes of 25 Gb/s.
const WIDTH: u8 = 2;
const SPEED: (u8, u64) = (32, 100_000);

pub fn device_attributes(info: &DeviceInfo) -> ibv_device_attr {
    let max_qp = (MAX_SHARDS * limits::QPS_PER_SHARD) as u32;
    // SAFETY: this has no preconditions.
    let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    checking::limits::device(ibv_device_attr {
        fw_ver: c_string(env!("CARGO_PKG_VERSION")),
        node_guid: info.guid().to_be(),
        sys_image_guid: info.guid().to_be(),
        max_mr_size: usize::MAX as u64,
        page_size_cap: !(page_size - 1) & u64::from(u32::MAX),
        // Kernel rxe's, so that programs apply no vendor's quirks.
        vendor_id: 0xff_ffff,
        max_qp,
        max_qp_wr: limits::QUEUE_DEPTH.max,
        device_cap_flags: IBV_DEVICE_CURR_QP_STATE_MOD
            | IBV_DEVICE_UD_AV_PORT_ENFORCE
            | IBV_DEVICE_PORT_ACTIVE_EVENT
            | IBV_DEVICE_SYS_IMAGE_GUID
            | IBV_DEVICE_RC_RNR_NAK_GEN
            | IBV_DEVICE_SRQ_RESIZE
            | IBV_DEVICE_MEM_WINDOW
            | IBV_DEVICE_MEM_WINDOW_TYPE_2B
            | IBV_DEVICE_MEM_MGT_EXTENSIONS
            | IBV_DEVICE_XRC,
        max_sge: limits::SGES.max,
        max_sge_rd: limits::SGES.max,
        max_cq: MAX_OBJECTS as u32,
        max_cqe: limits::CQ_ENTRIES.max,
        max_mr: MAX_KEYS as u32,
        max_mw: MAX_KEYS as u32,
        max_pd: MAX_OBJECTS as u32,
        max_qp_rd_atom: limits::READ_DEPTH.max,
        max_qp_init_rd_atom: limits::READ_DEPTH.max,
        max_res_rd_atom: max_qp * limits::READ_DEPTH.max,
        // They are the processor's own atomic instructions.
        atomic_cap: IBV_ATOMIC_GLOB,
        max_mcast_grp: rxe_control::protocol::MAX_GROUPS_PER_SHARD as u32,
        max_mcast_qp_attach: max_qp,
        max_total_mcast_qp_attach: PLENTY,
        max_ah: MAX_OBJECTS as u32,
        max_srq: MAX_OBJECTS as u32,
        max_srq_wr: limits::QUEUE_DEPTH.max,
        max_srq_sge: limits::SGES.max,
        max_pkeys: 1,
        // 134 ms, since the thread that acknowledges may have to wait for a processor.
        local_ca_ack_delay: 15,
        phys_port_cnt: PORT,
        ..Default::default()
    })
}

fn extended_attributes(info: &DeviceInfo) -> ibv_device_attr_ex {
    let basic = device_attributes(info);
    let mut attributes = ibv_device_attr_ex {
        orig_attr: basic,
        completion_timestamp_mask: u64::MAX,
        // In kHz: the clock counts nanoseconds.
        hca_core_clock: 1_000_000,
        device_cap_flags_ex: basic.device_cap_flags.into(),
        max_dm_size: MAX_DEVICE_MEMORY as u64,
        phys_port_cnt_ex: PORT.into(),
        ..Default::default()
    };
    if rxe_runtime::on_demand_works() {
        let ud = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
        let uc = ud | IBV_ODP_SUPPORT_WRITE;
        let rc = uc | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;
        let rc = rc | IBV_ODP_SUPPORT_FLUSH | IBV_ODP_SUPPORT_ATOMIC_WRITE;
        attributes.odp_caps.general_caps = (IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT).into();
        attributes.odp_caps.per_transport_caps = [rc, uc, ud];
        attributes.xrc_odp_caps = rc;
    }
    checking::limits::extended(attributes)
}

pub fn port_attributes(info: &DeviceInfo) -> ibv_port_attr {
    const DISABLED: u8 = 3;
    const LINK_UP: u8 = 5;
    checking::limits::port(ibv_port_attr {
        state: if info.up { IBV_PORT_ACTIVE } else { IBV_PORT_DOWN },
        phys_state: if info.up { LINK_UP } else { DISABLED },
        max_mtu: Mtu::B4096.code().into(),
        active_mtu: info.mtu().code().into(),
        gid_tbl_len: MAX_GIDS as u32,
        port_cap_flags: IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
        max_msg_sz: wire::MAX_MESSAGE_LEN,
        pkey_tbl_len: 1,
        max_vl_num: 1,
        active_width: WIDTH,
        active_speed: SPEED.0,
        active_speed_ex: SPEED.0.into(),
        link_layer: IBV_LINK_LAYER_ETHERNET as u8,
        flags: IBV_QPF_GRH_REQUIRED as u8,
        ..Default::default()
    })
}

/// The device as it is now, if `port` is its port.
pub(super) fn port_info(context: Handle<ibv_context>, port: impl Into<u32>) -> Result<DeviceInfo> {
    check_port(port)?;
    Ok(context.get()?.inner.info()?)
}

pub(super) fn check_port(port: impl Into<u32>) -> Result {
    match port.into() {
        port if port == u32::from(PORT) => Ok(()),
        port => Err(Error::invalid(format!("there is no port {port}: a device has only port 1"))),
    }
}

/// Fills a structure whose size depends on the caller's version of the header.
///
/// # Safety
///
/// `to` must be null or point to `size` writable bytes.
pub(super) unsafe fn fill<T>(to: *mut T, size: usize, value: &T) -> Result {
    let to = required(std::ptr::NonNull::new(to), "the result's address")?.cast::<u8>().as_ptr();
    // SAFETY: the caller's promise; no more is read than `value` has.
    unsafe {
        to.write_bytes(0, size);
        to.copy_from_nonoverlapping(std::ptr::from_ref(value).cast(), size.min(size_of::<T>()));
    }
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_query_device(
    context: Handle<ibv_context>,
    out: Out<ibv_device_attr>,
) -> c_int {
    call::errno("ibv_query_device", || {
        required(out, "device_attr")?.write(device_attributes(&context.get()?.inner.info()?));
        Ok(())
    })
}

pub unsafe extern "C" fn query_device_ex(
    context: Handle<ibv_context>,
    input_mask: Option<&u32>,
    out: *mut ibv_device_attr_ex,
    size: usize,
) -> c_int {
    call::errno("ibv_query_device_ex", || {
        if input_mask.is_some_and(|&mask| mask != 0) || size < size_of::<ibv_device_attr>() {
            return Err(Error::invalid("input->comp_mask is not 0, or the result has no room"));
        }
        let attributes = extended_attributes(&context.get()?.inner.info()?);
        // SAFETY: the header passes the size of its structure.
        unsafe { fill(out, size, &attributes) }
    })
}

pub unsafe extern "C" fn query_port(
    context: Handle<ibv_context>,
    port: u8,
    out: *mut ibv_port_attr,
    size: usize,
) -> c_int {
    call::errno("ibv_query_port", || {
        let attributes = port_attributes(&port_info(context, port)?);
        // SAFETY: the header passes the size of its structure.
        unsafe { fill(out, size, &attributes) }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_port(
    context: Handle<ibv_context>,
    port: u8,
    out: *mut ibv_port_attr,
) -> c_int {
    // SAFETY: the exported call takes the oldest form of the structure, which ends there.
    unsafe { query_port(context, port, out, offset_of!(ibv_port_attr, port_cap_flags2)) }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_port_speed(
    context: Handle<ibv_context>,
    port: u32,
    out: Out<u64>,
) -> c_int {
    call::errno("ibv_query_port_speed", || {
        // In units of 100 Mb/s.
        let speed = if port_info(context, port)?.up { SPEED.1 / 100 } else { 0 };
        required(out, "port_speed")?.write(speed);
        Ok(())
    })
}

pub extern "C" fn query_rt_values(
    _: Handle<ibv_context>,
    out: Option<&mut ibv_values_ex>,
) -> c_int {
    call::errno("ibv_query_rt_values_ex", || {
        let values = required(out, "values")?;
        offered(values.comp_mask, IBV_VALUES_MASK_RAW_CLOCK)?;
        let now = Duration::from_nanos(rxe_runtime::now().0);
        values.raw_clock.tv_sec = now.as_secs() as _;
        values.raw_clock.tv_nsec = now.subsec_nanos() as _;
        Ok(())
    })
}
