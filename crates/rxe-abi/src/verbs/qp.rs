//! Queue pairs, their end, and their multicast groups.

use std::any::Any;
use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use rxe_core::Gid;
use rxe_core::qp::QpKind;

use super::batch::Batch;
use super::critical::Critical;
use super::watched::Watched;
use super::{Context, lock};
use crate::call;
use crate::error::{Error, Result, required};
use crate::handle::{Handle, Visible, field, object};
use crate::sys::*;

#[repr(C)]
pub struct Qp {
    pub c: Visible<ibv_qp_ex>,
    /// Shared by the handles that `ibv_open_qp` gives.
    pub inner: Arc<Watched<rxe_runtime::Qp>>,
    /// The requests since `ibv_wr_start`, if it was created for the extended interface.
    pub(super) batch: Option<Box<Critical<Batch>>>,
    pub(super) capacity: ibv_qp_cap,
    pub(super) signal_all: c_int,
    /// The address vector as it was given, for `ibv_query_qp`.
    pub(super) address: Mutex<ibv_ah_attr>,
    /// Its domain and queues.
    pub(super) _uses: Vec<Option<Arc<dyn Any + Send + Sync>>>,
    pub context: Arc<Context>,
}
object!(Qp, ibv_qp, |qp| qp_base.handle == qp.inner.qpn().get());

impl Qp {
    /// Shows the program what the connection manager has done to the queue pair.
    pub fn moved(&self, address: Option<ibv_ah_attr>) {
        address.inspect(|address| *lock(&self.address) = *address);
        field!(self.c => qp_base.state = self.inner.state() as u32);
    }
}

pub fn qp_kind(qp_type: u32) -> Result<QpKind> {
    Ok(match qp_type {
        IBV_QPT_RC => QpKind::Rc,
        IBV_QPT_UC => QpKind::Uc,
        IBV_QPT_UD => QpKind::Ud,
        IBV_QPT_XRC_SEND => QpKind::XrcSend,
        IBV_QPT_XRC_RECV => QpKind::XrcReceive,
        IBV_QPT_RAW_PACKET | IBV_QPT_DRIVER => return Err(Error::NOT_OFFERED),
        _ => return Err(Error::invalid(format!("there are no queue pairs of type {qp_type}"))),
    })
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn ibv_destroy_qp(qp: Handle<ibv_qp>) -> c_int {
    let destroy = |patience| {
        let Qp { inner, context, .. } = qp.get()?;
        if inner.in_groups() {
            return Err(Error::new(libc::EBUSY, "the queue pair is still in a multicast group"));
        }
        Ok(inner.retire(qp, context, patience)? && qp.destroy().map(|()| true)?)
    };
    call::until("ibv_destroy_qp", destroy).err().unwrap_or(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_attach_mcast(
    qp: Handle<ibv_qp>,
    group: Option<&[u8; 16]>,
    _lid: u16,
) -> c_int {
    call::errno("ibv_attach_mcast", || {
        Ok(qp.named()?.inner.attach_multicast(Gid(*required(group, "gid")?))?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_detach_mcast(
    qp: Handle<ibv_qp>,
    group: Option<&[u8; 16]>,
    _lid: u16,
) -> c_int {
    call::errno("ibv_detach_mcast", || {
        Ok(qp.named()?.inner.detach_multicast(Gid(*required(group, "gid")?))?)
    })
}
