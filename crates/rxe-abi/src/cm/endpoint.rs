//! Endpoints: synchronous ids that come bound or resolved, and with their queue pairs.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::Arc;

use super::address;
use super::id::{Id, rdma_destroy_id};
use super::resolve::{rdma_resolve_addr, rdma_resolve_route};
use super::sys::*;
use crate::call;
use crate::error::{Error, Result, required};
use crate::handle::{Handle, Out, Visible, field};
use crate::sys::{ibv_pd, ibv_qp_init_attr};

/// How long librdmacm gives an endpoint's peer to be found.
const RESOLVE_TIMEOUT_MS: c_int = 2000;

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_create_ep(
    out: Out<'_, Handle<rdma_cm_id>>,
    info: Option<&rdma_addrinfo>,
    pd: Handle<ibv_pd>,
    mut attr: Option<&mut ibv_qp_init_attr>,
) -> c_int {
    let name = "rdma_create_ep";
    let made = call::run(name, || {
        let (out, info) = (required(out, "id")?, required(info, "res")?);
        let id = Id::create(Handle::default(), std::ptr::null_mut(), info.ai_port_space)?;
        field!(id.c => qp_type = info.ai_qp_type);
        attr.iter_mut().for_each(|attr| attr.qp_type = info.ai_qp_type);
        Ok((out, info, Handle::own(id)))
    });
    let Ok((out, info, id)) = made else { return -1 };
    let ready = if info.ai_flags & RAI_PASSIVE != 0 {
        let bind = || {
            // SAFETY: the address is whole, as `rdma_getaddrinfo` gives it.
            let (id, source) = (id.get()?, unsafe { address::read(info.ai_src_addr) }?);
            id.bind(required(source, "ai_src_addr")?)?;
            if !pd.is_null() {
                field!(id.c => pd = pd);
            }
            id.held().template = attr.map(|attr| Box::new(Visible::new(*attr)));
            Ok(())
        };
        call::run(name, bind).is_ok()
    } else {
        let give_qp = || attr.map_or(Ok(()), |attr| id.get()?.create_plain_qp(pd, attr));
        let (source, peer) = (info.ai_src_addr, info.ai_dst_addr);
        // SAFETY: the addresses are whole, as `rdma_getaddrinfo` gives them.
        let resolved = unsafe { rdma_resolve_addr(id, source, peer, RESOLVE_TIMEOUT_MS) } == 0;
        resolved && rdma_resolve_route(id, 0) == 0 && call::run(name, give_qp).is_ok()
    };
    if !ready {
        let errno = call::get_errno();
        rdma_destroy_id(id);
        call::set_errno(errno);
        return -1;
    }
    out.write(id);
    0
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_destroy_ep(id: Handle<rdma_cm_id>) {
    _ = call::run("rdma_destroy_ep", || {
        id.get()?.destroy_qp()?;
        id.get()?.destroy_srq()
    });
    if !id.is_null() {
        rdma_destroy_id(id);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_get_request(
    listener: Handle<rdma_cm_id>,
    id: Option<NonNull<Handle<rdma_cm_id>>>,
) -> c_int {
    let channel = || {
        let held = listener.get()?.held();
        let asynchronous = || Error::invalid("the listener has a channel: use rdma_get_cm_event");
        held.synchronous.then(|| Arc::clone(&held.channel)).ok_or_else(asynchronous)
    };
    call::wait(
        "rdma_get_request",
        || required(id, "id").and(channel()?.descriptor()),
        || {
            let Some(event) = channel()?.claim()? else { return Ok(false) };
            event.outcome()?;
            if event.c.event != RDMA_CM_EVENT_CONNECT_REQUEST {
                return Err(Error::invalid("the id is not listening"));
            }
            let request = event.c.id.release()?;
            request.keep(Some(event));
            give_qp(listener.get()?, &request)?;
            // SAFETY: the program gives a place for the id.
            unsafe { required(id, "id")?.write(Handle::own(request)) };
            Ok(true)
        },
    )
}

fn give_qp(listener: &Id, request: &Id) -> Result {
    // SAFETY: a template is written once, and is read under the id's lock.
    let template = listener.held().template.as_ref().map(|it| unsafe { it.as_ptr().read() });
    let pd = field!(listener.c => pd);
    template.map_or(Ok(()), |mut attr| request.create_plain_qp(pd, &mut attr))
}
