//! Ids: making and destroying them, their channels, and what they show.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use rxe_core::cm::{PortSpace, Transport};
use rxe_core::wire::DEFAULT_PKEY;
use rxe_runtime::cm::{self, Addresses};

use super::address;
use super::channel::Channel;
use super::devices::{self, Shared};
use super::event::Event;
use super::sys::*;
use crate::call;
use crate::error::{Error, Result, required};
use crate::handle::{Handle, Out, Visible, field, object};
use crate::kind::Kind;
use crate::lifetimes;
use crate::sys::*;
use crate::verbs::{Qp, lock};

/// The selector for "exactly this value" in a path record.
const EXACTLY: u8 = 2;

/// The queue pair that each request to a listening endpoint gets.
pub type Template = Visible<ibv_qp_init_attr>;

#[repr(C)]
pub struct Id {
    pub c: Visible<rdma_cm_id>,
    pub path: Visible<ibv_sa_path_rec>,
    pub inner: cm::Id,
    pub space: PortSpace,
    held: Mutex<Held>,
}

/// What the pointers in the C structure refer to.
pub struct Held {
    pub channel: Arc<Channel>,
    /// Whether the channel is the id's own, and each call waits on it for its outcome.
    pub synchronous: bool,
    pub device: Option<Arc<Shared>>,
    /// Programs destroy `id->qp` with `ibv_destroy_qp` and go on using the id.
    pub qp: Weak<Qp>,
    pub template: Option<Box<Template>>,
}

object!(Id, rdma_cm_id);

impl Id {
    /// With no channel the id is synchronous.
    pub fn create(
        channel: Handle<rdma_event_channel>,
        context: *mut c_void,
        ps: u32,
    ) -> Result<Arc<Self>> {
        let space = PortSpace::from_code(ps.into())
            .ok_or_else(|| Error::invalid(format!("{ps:#x} is not a port space")))?;
        let synchronous = channel.is_null();
        let channel =
            if synchronous { Channel::new(&devices::engine()?)? } else { channel.share()? };
        let qp_type =
            if matches!(ps, RDMA_PS_UDP | RDMA_PS_IPOIB) { IBV_QPT_UD } else { IBV_QPT_RC };
        let c = rdma_cm_id { context, ps, qp_type, ..Default::default() };
        Ok(Self::new(c, cm::Id::new(&channel.inner)?, space, channel, synchronous))
    }

    /// The id for a request to this listener. It has a device from the start.
    pub fn adopt(&self, request: cm::Id, transport: Transport) -> Result<Arc<Self>> {
        let synchronous = self.held().synchronous;
        let channel = match synchronous {
            true => Channel::new(self.inner.engine())?,
            false => Arc::clone(&self.held().channel),
        };
        let qp_type = match transport {
            Transport::Rc => IBV_QPT_RC,
            Transport::Uc => IBV_QPT_UC,
            Transport::Xrc => IBV_QPT_XRC_RECV,
            Transport::Ud => IBV_QPT_UD,
        };
        let (context, ps) = (field!(self.c => context), field!(self.c => ps));
        let c = rdma_cm_id { context, ps, qp_type, ..Default::default() };
        let id = Self::new(c, request, self.space, Arc::clone(&channel), synchronous);
        id.show_addresses()?;
        id.show_path()?;
        id.inner.migrate(&channel.inner)?;
        Ok(id)
    }

    fn new(
        c: rdma_cm_id,
        inner: cm::Id,
        space: PortSpace,
        channel: Arc<Channel>,
        synchronous: bool,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            inner.set_token(this.as_ptr().expose_provenance());
            let c = Visible::new(rdma_cm_id { channel: Handle::to(&channel), ..c });
            let held = Held { channel, synchronous, device: None, qp: Weak::new(), template: None };
            let path = Visible::new(ibv_sa_path_rec::default());
            Self { c, path, inner, space, held: Mutex::new(held) }
        })
    }

    pub fn held(&self) -> MutexGuard<'_, Held> {
        lock(&self.held)
    }

    pub fn device(&self) -> Result<Arc<Shared>> {
        let unbound =
            || Error::invalid("the id has no device: bind it or resolve an address first");
        self.held().device.clone().ok_or_else(unbound)
    }

    /// `id->qp`, which the program may have set or cleared itself, unless it has been destroyed.
    pub fn qp(&self) -> Option<Arc<Qp>> {
        let (shown, known) = (field!(self.c => qp), &mut self.held().qp);
        if !shown.is_null() && shown.address() != known.as_ptr().addr() {
            *known = Arc::downgrade(&shown.share().ok()?);
        }
        known.upgrade().filter(|_| !shown.is_null())
    }

    /// Runs a step that may change the state of `id->qp`.
    pub fn with_qp<T>(&self, step: impl FnOnce(Option<&rxe_runtime::Qp>) -> T) -> T {
        let Some(qp) = self.qp() else { return step(None) };
        let outcome = step(Some(&qp.inner));
        let route = self.inner.terms().ok().flatten().map(|terms| terms.path.route);
        qp.moved(route.and_then(|route| self.device().ok()?.ah_attr(&route).ok()));
        outcome
    }

    /// Brings the addresses and the device in the C structure up to date.
    pub fn show_addresses(&self) -> Result {
        let Addresses { local, peer, path } = self.inner.addresses()?;
        field!(self.c => route.addr.src_storage = address::write(local));
        field!(self.c => route.addr.dst_storage = address::write(peer));
        let Some(path) = path else { return Ok(()) };
        let device = Shared::open(self.inner.engine(), path.device.into())?;
        let sgid = ibv_gid { raw: path.route.source.0 };
        let dgid =
            peer.map_or_else(ibv_gid::default, |_| ibv_gid { raw: path.route.destination.0 });
        field!(self.c => route.addr.addr = rdma_ib_addr { sgid, dgid, pkey: DEFAULT_PKEY });
        // The program may have put a domain of its own there since the id got its device.
        if field!(self.c => verbs) != Handle::to(&device.context) {
            field!(self.c => verbs = Handle::to(&device.context));
            field!(self.c => pd = Handle::to(&device.pd));
        }
        field!(self.c => port_num = 1);
        self.held().device = Some(device);
        Ok(())
    }

    pub fn show_path(&self) -> Result {
        let Addresses { peer: Some(_), path: Some(path), .. } = self.inner.addresses()? else {
            return Err(Error::invalid("the peer's address has not been resolved"));
        };
        let record = ibv_sa_path_rec {
            dgid: ibv_gid { raw: path.route.destination.0 },
            sgid: ibv_gid { raw: path.route.source.0 },
            hop_limit: path.route.hop_limit,
            traffic_class: path.route.traffic_class,
            reversible: 1,
            numb_path: 1,
            pkey: DEFAULT_PKEY,
            mtu_selector: EXACTLY,
            mtu: path.mtu.code(),
            packet_life_time_selector: EXACTLY,
            packet_life_time: path.ack_timeout.saturating_sub(1),
            ..Default::default()
        };
        // SAFETY: the record is the id's own, and the C API forbids reading it during this call.
        unsafe { self.path.as_ptr().write(record) };
        field!(self.c => route.path_rec = self.path.as_ptr());
        field!(self.c => route.num_paths = 1);
        Ok(())
    }

    /// Replaces `id->event`.
    pub fn keep(&self, event: Option<Box<Event>>) {
        let old = field!(self.c => event);
        // SAFETY: only this function stores an event there.
        drop(unsafe { Event::from_c(old) });
        let event = event.map_or(ptr::null_mut(), |mut event| {
            event.receipt = None;
            event.into_c()
        });
        field!(self.c => event = event);
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        self.keep(None);
    }
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_id(
    channel: Handle<rdma_event_channel>,
    id: Out<'_, Handle<rdma_cm_id>>,
    context: *mut c_void,
    ps: u32,
) -> c_int {
    call::minus_one("rdma_create_id", || {
        required(id, "id")?.write(Handle::own(Id::create(channel, context, ps)?));
        Ok(0)
    })
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn rdma_destroy_id(id: Handle<rdma_cm_id>) -> c_int {
    let destroy = |patience| {
        let inner = &id.get()?.inner;
        // In a forked child, the threads that would acknowledge its events are not there.
        let done = inner.leave_for(None).ok().is_none_or(|it| inner.await_receipts(it, patience));
        if done {
            lifetimes::needs(Kind::Id, id.address(), field!(id.get()?.c => channel).address());
            id.release()?;
        }
        Ok(done)
    };
    call::until("rdma_destroy_id", destroy).map_or(-1, |()| 0)
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_migrate_id(
    id: Handle<rdma_cm_id>,
    channel: Handle<rdma_event_channel>,
) -> c_int {
    let name = "rdma_migrate_id";
    let moved = call::run(name, || {
        let (id, synchronous) = (id.get()?, channel.is_null());
        if synchronous && id.held().synchronous {
            return Err(Error::invalid("the id is synchronous already"));
        }
        let channel =
            if synchronous { Channel::new(id.inner.engine())? } else { channel.share()? };
        id.keep(None);
        let mut held = id.held();
        field!(id.c => channel = Handle::to(&channel));
        let taken = id.inner.leave_for(Some(&channel.inner))?;
        (held.channel, held.synchronous) = (channel, synchronous);
        Ok(taken)
    });
    let acknowledged =
        |taken| call::until(name, |patience| Ok(id.get()?.inner.await_receipts(taken, patience)));
    moved.and_then(acknowledged).map_or(-1, |()| 0)
}
