//! Endpoints: synchronous ids that come bound or resolved, and with their queue pairs.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::Arc;

use super::address;
use super::id::{Id, rdma_destroy_id};
use super::sys::*;
use crate::call;
use crate::error::{Error, Result, required};
use crate::handle::{Handle, Out, Visible, field};
use crate::sys::ibv_qp_init_attr;
use crate::verbs::Pd;

/// The queue pair that each request to a listening endpoint gets.
pub type Template = Visible<(Handle<Pd>, ibv_qp_init_attr)>;

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_ep(
    id: Out<'_, Handle<Id>>,
    info: Option<&rdma_addrinfo>,
    pd: Handle<Pd>,
    mut attr: Option<&mut ibv_qp_init_attr>,
) -> c_int {
    call::minus_one("rdma_create_ep", || {
        let (out, info) = (required(id, "id")?, required(info, "res")?);
        // SAFETY: the addresses are whole, as `rdma_getaddrinfo` gives them.
        let (source, peer) =
            unsafe { (address::read(info.ai_src_addr)?, address::read(info.ai_dst_addr)?) };
        let id = Id::create(Handle::default(), std::ptr::null_mut(), info.ai_port_space)?;
        field!(id.c => qp_type = info.ai_qp_type);
        attr.iter_mut().for_each(|attr| attr.qp_type = info.ai_qp_type);
        if info.ai_flags & RAI_PASSIVE != 0 {
            id.bind(required(source, "ai_src_addr")?)?;
            if !pd.is_null() {
                field!(id.c => pd = pd);
            }
            id.held().template = attr.map(|attr| Box::new(Visible::new((pd, *attr))));
        } else {
            id.resolve_address(source, required(peer, "ai_dst_addr")?)?;
            id.resolve_route()?;
            attr.map_or(Ok(()), |attr| id.create_plain_qp(pd, attr))?;
        }
        out.write(Handle::own(id));
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_ep(id: Handle<Id>) {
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
    listener: Handle<Id>,
    id: Option<NonNull<Handle<Id>>>,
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
    template.map_or(Ok(()), |(pd, mut attr)| request.create_plain_qp(pd, &mut attr))
}
