//! Address handles and address vectors.

use std::ffi::c_int;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use rxe_core::Gid;
use rxe_core::link::Route;
use rxe_runtime::{Destination, Permit};

use super::query::{check_port, port_info};
use super::{Context, Pd};
use crate::call;
use crate::checking;
use crate::error::{Error, Result, required};
use crate::handle::{Handle, Out, Visible, fresh_number, object};
use crate::kind::Kind;
use crate::sys::*;

/// The network header at the start of a received datagram's buffer.
type HeaderArea = [u8; 40];

#[repr(C)]
pub struct Ah {
    c: Visible<ibv_ah>,
    pub(super) route: Route,
    pd: Arc<Pd>,
    number: u32,
    _permit: Permit,
}
object!(Ah, ibv_ah, |ah| handle == ah.number);

pub(super) fn route(context: &Context, address: &ibv_ah_attr) -> Result<Route> {
    if address.is_global == 0 {
        return Err(Error::invalid("RoCE needs a GID: pass -g 1, or set is_global and grh.dgid"));
    }
    check_port(address.port_num)?;
    let ibv_global_route { dgid, hop_limit, traffic_class, .. } = address.grh;
    let (gid, source_index) = (Gid(dgid.bytes()), address.source_index());
    Ok(context.inner.route(Destination { gid, source_index, traffic_class, hop_limit })?)
}

fn create(pd: Handle<ibv_pd>, address: &ibv_ah_attr) -> Result<Handle<ibv_ah>> {
    let (context, number) = (&pd.get()?.context, fresh_number());
    let c = Visible::new(ibv_ah { context: Handle::to(context), pd, handle: number });
    checking::limits::one_more(Kind::Ah, rxe_check::Limit::Ahs)?;
    let _permit = context.inner.permit_address_handle()?;
    Ok(Handle::new(Ah { c, route: route(context, address)?, pd: pd.share()?, number, _permit }))
}

/// The addresses that a datagram came by. An IPv4 header is in the second half of the area.
fn arrival(area: &HeaderArea) -> Result<Route> {
    let v4 =
        |at: usize| Gid::from(IpAddr::V4(Ipv4Addr::from(std::array::from_fn(|n| area[at + n]))));
    let v6 = |at: usize| Gid(std::array::from_fn(|n| area[at + n]));
    match (area[0] >> 4, area[20] >> 4) {
        (6, _) => Ok(Route {
            source: v6(8),
            destination: v6(24),
            traffic_class: area[0] << 4 | area[1] >> 4,
            hop_limit: area[7],
        }),
        (_, 4) => Ok(Route {
            source: v4(32),
            destination: v4(36),
            traffic_class: area[21],
            hop_limit: area[28],
        }),
        _ => Err(Error::invalid("grh does not point to a received datagram's first 40 bytes")),
    }
}

/// The way back to the sender of a datagram.
fn reply_address(
    context: Handle<ibv_context>,
    port_num: u8,
    completion: Option<&ibv_wc>,
    area: Option<&HeaderArea>,
) -> Result<ibv_ah_attr> {
    let &ibv_wc { wc_flags, slid, sl, dlid_path_bits, .. } = required(completion, "wc")?;
    let local = ibv_ah_attr {
        dlid: slid,
        sl,
        src_path_bits: dlid_path_bits,
        port_num,
        ..Default::default()
    };
    // No address handle can be made of this on RoCE, but libibverbs gives it.
    if wc_flags & IBV_WC_GRH == 0 {
        return Ok(local);
    }
    let Route { source, destination, traffic_class, .. } = arrival(required(area, "grh")?)?;
    let gids = port_info(context, port_num)?.gids;
    let find = |wanted: &dyn Fn(Gid) -> bool| gids.iter().position(|gid| gid.is_some_and(wanted));
    // A group is nobody's address, so the answer comes from the first of its family.
    let index = match destination.is_multicast() {
        true => find(&|gid| gid.is_ipv4() == source.is_ipv4()),
        false => find(&|gid| gid == destination),
    };
    let index = index.ok_or_else(|| {
        Error::new(libc::ENOENT, format!("{destination} is not among the port's GIDs"))
    })?;
    let dgid = ibv_gid { raw: source.0 };
    let grh = ibv_global_route { dgid, hop_limit: 255, traffic_class, ..Default::default() };
    Ok(ibv_ah_attr { grh, is_global: 1, ..local }.with_source_index(index))
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_create_ah(
    pd: Handle<ibv_pd>,
    address: Option<&ibv_ah_attr>,
) -> Handle<ibv_ah> {
    call::null("ibv_create_ah", || create(pd, required(address, "attr")?))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_init_ah_from_wc(
    context: Handle<ibv_context>,
    port: u8,
    completion: Option<&ibv_wc>,
    area: Option<&HeaderArea>,
    out: Out<ibv_ah_attr>,
) -> c_int {
    call::minus_one("ibv_init_ah_from_wc", || {
        required(out, "ah_attr")?.write(reply_address(context, port, completion, area)?);
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_ah_from_wc(
    pd: Handle<ibv_pd>,
    completion: Option<&ibv_wc>,
    area: Option<&HeaderArea>,
    port: u8,
) -> Handle<ibv_ah> {
    call::null("ibv_create_ah_from_wc", || {
        create(pd, &reply_address(Handle::to(&pd.get()?.context), port, completion, area)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_destroy_ah(ah: Handle<ibv_ah>) -> c_int {
    call::errno("ibv_destroy_ah", || ah.destroy())
}
