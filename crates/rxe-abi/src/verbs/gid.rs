//! The port's tables of GIDs and partition keys.

use std::ffi::c_int;

use rxe_control::DeviceInfo;
use rxe_core::wire::DEFAULT_PKEY;
use rxe_net::interface::MAX_GIDS;

use super::PORT;
use super::query::{fill, port_info};
use crate::call;
use crate::error::{Error, Result, required};
use crate::handle::{Handle, Out};
use crate::sys::*;

/// The entry at `index`, unless that place is empty.
fn entry(info: &DeviceInfo, index: u32) -> Result<Option<ibv_gid_entry>> {
    if index as usize >= MAX_GIDS {
        // Programs walk the table until they are refused.
        return Err(Error::quiet(libc::EINVAL));
    }
    Ok(info.gids.get(index as usize).copied().flatten().map(|gid| ibv_gid_entry {
        gid: ibv_gid { raw: gid.0 },
        gid_index: index,
        port_num: PORT.into(),
        gid_type: IBV_GID_TYPE_ROCE_V2,
        ndev_ifindex: info.ifindex,
    }))
}

fn no_flags(flags: u32) -> Result {
    if flags == 0 { Ok(()) } else { Err(Error::invalid("flags must be 0")) }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_gid(
    context: Handle<ibv_context>,
    port: u8,
    index: c_int,
    // Bytes, because programs pass addresses that are not aligned as the union is.
    out: Out<[u8; 16]>,
) -> c_int {
    call::minus_one("ibv_query_gid", || {
        let entry = entry(&port_info(context, port)?, index as u32)?.unwrap_or_default();
        required(out, "gid")?.write(entry.gid.bytes());
        Ok(0)
    })
}

/// Private to rdma-core, but its tools call it. The type is 1 for RoCEv2.
#[unsafe(no_mangle)]
extern "C" fn ibv_query_gid_type(
    context: Handle<ibv_context>,
    port: u8,
    index: u32,
    out: Out<u32>,
) -> c_int {
    call::minus_one("ibv_query_gid_type", || {
        required(out, "type")?.write(entry(&port_info(context, port)?, index)?.is_some().into());
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _ibv_query_gid_ex(
    context: Handle<ibv_context>,
    port: u32,
    index: u32,
    out: *mut ibv_gid_entry,
    flags: u32,
    size: usize,
) -> c_int {
    call::errno("ibv_query_gid_ex", || {
        no_flags(flags)?;
        let entry = entry(&port_info(context, port)?, index)?.ok_or(Error::quiet(libc::ENODATA))?;
        // SAFETY: the header passes the size of its structure.
        unsafe { fill(out, size, &entry) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _ibv_query_gid_table(
    context: Handle<ibv_context>,
    out: *mut ibv_gid_entry,
    room: usize,
    flags: u32,
    size: usize,
) -> isize {
    let count = call::run("ibv_query_gid_table", || {
        no_flags(flags)?;
        let info = port_info(context, PORT)?;
        let indexes = 0..info.gids.len() as u32;
        let entries: Vec<_> = indexes.filter_map(|index| entry(&info, index).ok()?).collect();
        if entries.len() > room {
            return Err(Error::quiet(libc::EINVAL));
        }
        for (place, entry) in entries.iter().enumerate() {
            // SAFETY: there are `room` structures of that size; a null array fails at the first.
            unsafe { fill(out.wrapping_byte_add(place * size), size, entry) }?;
        }
        Ok(entries.len() as isize)
    });
    count.unwrap_or_else(|errno| -errno as isize)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_pkey(
    context: Handle<ibv_context>,
    port: u8,
    index: c_int,
    out: Out<u16>,
) -> c_int {
    call::minus_one("ibv_query_pkey", || {
        port_info(context, port)?;
        if index != 0 {
            return Err(Error::quiet(libc::EINVAL));
        }
        required(out, "pkey")?.write(DEFAULT_PKEY.to_be());
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_pkey_index(context: Handle<ibv_context>, port: u8, pkey: u16) -> c_int {
    call::minus_one("ibv_get_pkey_index", || {
        port_info(context, port)?;
        if u16::from_be(pkey) == DEFAULT_PKEY { Ok(0) } else { Err(Error::quiet(libc::ENOENT)) }
    })
}
