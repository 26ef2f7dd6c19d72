//! The contexts that ids share.
//!
//! They stay open until the process ends, so whatever a program made from `id->verbs` or `id->pd`
//! outlives the id.

use std::ffi::c_int;
use std::sync::{Arc, Mutex, OnceLock};

use rxe_control::DeviceId;
use rxe_core::link::Route;
use rxe_runtime::{Engine, between_forks};

use crate::call;
use crate::error::{Error, Result};
use crate::handle::{Handle, Out, null_terminated};
use crate::sys::{ibv_ah_attr, ibv_context, ibv_xrcd};
use crate::verbs::{self, Context, Pd, Xrcd, lock};

static OPEN: Mutex<Vec<Arc<Shared>>> = Mutex::new(Vec::new());

/// A device's context, and the domains of programs that name none.
pub struct Shared {
    id: DeviceId,
    pub context: Arc<Context>,
    pub pd: Arc<Pd>,
    xrcd: OnceLock<Arc<Xrcd>>,
}

impl Shared {
    pub fn open(engine: &Arc<Engine>, id: DeviceId) -> Result<Arc<Self>> {
        let is_it =
            |open: &&Arc<Self>| open.id == id && Arc::ptr_eq(open.context.inner.engine(), engine);
        if let Some(open) = between_forks(|| lock(&OPEN).iter().find(is_it).cloned()) {
            return Ok(open);
        }
        let context = verbs::open_context(engine.open(id)?)?;
        let pd = made(verbs::ibv_alloc_pd(Handle::own(Arc::clone(&context))))?.share()?;
        between_forks(|| {
            let mut all = lock(&OPEN);
            all.push(Arc::new(Self { id, context, pd, xrcd: OnceLock::new() }));
            Ok(all.iter().find(is_it).unwrap_or(&all[all.len() - 1]).clone())
        })
    }

    /// Closes those that nothing else uses. No id may be made or used afterwards.
    pub fn close_all() {
        // A signal handler may have called `exit` in the middle of anything.
        let all = OPEN.try_lock().map(|mut all| std::mem::take(&mut *all)).unwrap_or_default();
        for open in all {
            _ = (Handle::to(&open.pd).release(), Handle::to(&open.context).release());
        }
    }

    pub fn xrc_domain(&self) -> Result<Handle<ibv_xrcd>> {
        let made = Xrcd::unnamed(Handle::to(&self.context))?;
        Ok(Handle::to(self.xrcd.get_or_init(|| Arc::new(made))))
    }

    /// The attributes of an address handle for `route`.
    pub fn ah_attr(&self, route: &Route) -> Result<ibv_ah_attr> {
        let gids = self.context.inner.info()?.gids;
        let gone =
            || Error::new(libc::EADDRNOTAVAIL, format!("the device has lost {}", route.source));
        let index = gids.iter().position(|gid| *gid == Some(route.source)).ok_or_else(gone)?;
        let mut attr = ibv_ah_attr { is_global: 1, port_num: 1, ..ibv_ah_attr::default() };
        attr.grh.dgid.raw = route.destination.0;
        attr.grh.hop_limit = rxe_core::cm::Path::HOP_LIMIT;
        attr.grh.traffic_class = route.traffic_class;
        Ok(attr.with_source_index(index))
    }
}

/// The engine, provided that it has a device.
pub fn engine() -> Result<Arc<Engine>> {
    let engine = verbs::engine()?;
    verbs::devices(&engine).map(|_| engine)
}

/// The outcome of a verbs call that makes an object, and has said why if it did not.
pub fn made<T>(handle: Handle<T>) -> Result<Handle<T>> {
    match handle.is_null() {
        true => {
            Err(Error::quiet(std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO)))
        }
        false => Ok(handle),
    }
}

#[unsafe(no_mangle)]
extern "C" fn rdma_get_devices(count: Out<'_, c_int>) -> *mut Handle<ibv_context> {
    call::null("rdma_get_devices", || {
        let count = count.map(|count| count.write(0));
        let (engine, mut list) = (verbs::engine()?, Vec::new());
        for device in verbs::devices(&engine)? {
            list.push(Handle::to(&Shared::open(&engine, device.id)?.context));
        }
        count.into_iter().for_each(|count| *count = list.len() as c_int);
        null_terminated(list)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_free_devices(list: *mut Handle<ibv_context>) {
    // SAFETY: it is null or from `rdma_get_devices`.
    _ = call::run("rdma_free_devices", || unsafe { crate::handle::free_list(list) });
}
