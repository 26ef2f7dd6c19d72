//! Ids: making and destroying them, their channels, and their options.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use rxe_core::cm::{PortSpace, Transport};
use rxe_runtime::cm;

use super::channel::Channel;
use super::devices::{self, Shared};
use super::endpoint::Template;
use super::event::Event;
use super::sys::*;
use crate::call;
use crate::checking::objects;
use crate::error::{Error, Result, required};
use crate::handle::{Handle, Out, Visible, field, object};
use crate::sys::{IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_RECV};
use crate::verbs::{Qp, lock};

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

object!(Id, "connection id");

impl Id {
    /// With no channel the id is synchronous.
    pub fn create(channel: Handle<Channel>, context: *mut c_void, ps: u32) -> Result<Arc<Self>> {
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

    /// For a call whose outcome is an event. `begin` says whether one is to come, and if the id is
    /// synchronous, that is awaited and left in `id->event`. The entry point must be as for
    /// [`call::wait`].
    pub fn step(name: &str, id: Handle<Self>, begin: impl FnOnce(&Self) -> Result<bool>) -> c_int {
        let waits = call::run(name, || Ok(begin(id.get()?)? && id.get()?.held().synchronous));
        let channel = || Ok::<_, Error>(Arc::clone(&id.get()?.held().channel));
        let claim = || {
            let Some(event) = channel()?.claim()? else { return Ok(false) };
            let outcome = event.outcome();
            id.get()?.keep(Some(event));
            outcome.map(|()| true)
        };
        match waits {
            Ok(true) => {
                rxe_check::Call::go_on();
                call::wait(name, || channel()?.descriptor(), claim)
            }
            Ok(false) => 0,
            Err(_) => -1,
        }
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
    channel: Handle<Channel>,
    id: Out<'_, Handle<Id>>,
    context: *mut c_void,
    ps: u32,
) -> c_int {
    call::minus_one("rdma_create_id", || {
        required(id, "id")?.write(Handle::own(Id::create(channel, context, ps)?));
        Ok(0)
    })
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn rdma_destroy_id(id: Handle<Id>) -> c_int {
    let destroy = |patience| {
        let inner = &id.get()?.inner;
        // In a forked child, the threads that would acknowledge its events are not there.
        let done = inner.leave_for(None).ok().is_none_or(|it| inner.await_receipts(it, patience));
        if done {
            objects::needs(id, field!(id.get()?.c => channel));
            id.release()?;
        }
        Ok(done)
    };
    call::until("rdma_destroy_id", destroy).map_or(-1, |()| 0)
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_migrate_id(id: Handle<Id>, channel: Handle<Channel>) -> c_int {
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

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_set_option(
    id: Handle<Id>,
    level: c_int,
    name: c_int,
    value: *const u8,
    len: usize,
) -> c_int {
    call::minus_one("rdma_set_option", || {
        let id = &id.get()?.inner;
        // SAFETY: the value is as long as the caller says.
        let value = unsafe { crate::handle::array(value, len) }?;
        match (level, name, value) {
            (RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &[tos]) => {
                id.configure(|options| options.traffic_class = tos)?;
            }
            (RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &[code @ ..32]) => {
                id.configure(|options| options.ack_timeout = Some(code))?;
            }
            (RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, [_, _, _, _]) => {
                id.configure(|options| options.reuse = value != [0; 4])?;
            }
            (RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, [_, _, _, _]) => {
                id.configure(|options| options.v6_only = value != [0; 4])?;
            }
            (RDMA_OPTION_ID, RDMA_OPTION_ID_TOS..=RDMA_OPTION_ID_ACK_TIMEOUT, _) => {
                return Err(Error::invalid("the value has a wrong size or range"));
            }
            _ => return Err(Error::NOT_OFFERED),
        }
        Ok(0)
    })
}
