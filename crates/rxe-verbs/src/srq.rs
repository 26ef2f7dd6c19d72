//! Shared receive queues, and the XRC domains that senders reach them through.

use std::sync::Arc;

use rxe_runtime::{self as runtime, SrqSpec};

use crate::ledger::{self, Ledger, Ticket};
use crate::posting::post_receive;
use crate::{Cq, Device, Error, Local, ObjectId, Pd, PostError, Result, Srqn};

/// Receives that any number of queue pairs [draw on](crate::QpBuilder::srq).
pub struct Srq {
    pub(crate) inner: runtime::Srq,
    pub(crate) ledger: Arc<Ledger>,
    pd: Pd,
    id: ObjectId,
}

crate::debug_with!(Srq: id, depth);

impl Pd {
    /// Makes a shared queue for `depth` receives of up to `buffers` buffers each.
    pub fn create_srq(&self, depth: u32, buffers: u32) -> Result<Srq> {
        Srq::new(self, depth, buffers, None)
    }
}

impl Srq {
    fn new(pd: &Pd, depth: u32, sges: u32, xrc: Option<(&XrcDomain, &Cq)>) -> Result<Self> {
        let (id, ledger) = (ObjectId::new(), Arc::new(Ledger::new(pd.inner.context())?));
        let target = xrc.map(|(domain, cq)| (&domain.inner, &cq.inner));
        let spec = SrqSpec { depth, sges, xrc: target, accounted: true, token: id.0 };
        let inner = pd.inner.create_srq(spec).map_err(Error::runtime)?;
        xrc.inspect(|(_, cq)| cq.sources.add_shared());
        Ok(Self { inner, ledger, pd: pd.clone(), id })
    }

    /// Its name in events.
    pub fn id(&self) -> ObjectId {
        self.id
    }

    /// The number by which XRC senders [name it](crate::Request::to_srq), if it is in an XRC domain.
    pub fn number(&self) -> Option<Srqn> {
        self.inner.number()
    }

    /// Adds a receive, as [`Qp::post_receive`](crate::Qp::post_receive) does.
    #[expect(unsafe_code)]
    pub fn post_receive<'a>(&self, id: u64, into: impl Into<Local<'a>>) -> Result<(), PostError> {
        for ticket in self.inner.take_abandoned() {
            // SAFETY: the engine has finished with the receive, and names it only this once.
            drop(unsafe { ledger::settle(Ticket(ticket)) });
        }
        post_receive(&self.ledger, &self.pd, self.depth(), id, into.into(), |ticket, list| {
            // SAFETY: the ledger keeps the buffers until this receive completes.
            unsafe { self.inner.post(ticket.0, list) }
        })
    }

    /// How many receives fit.
    pub fn depth(&self) -> u32 {
        self.inner.depth()
    }

    /// Changes the depth, and keeps the receives.
    pub fn resize(&self, depth: u32) -> Result<()> {
        self.inner.modify(Some(depth), None).map_err(Error::runtime)
    }

    /// Asks for one [`Event::SrqLimit`](crate::Event::SrqLimit) when fewer than `limit` receives
    /// are left.
    pub fn set_limit(&self, limit: u32) -> Result<()> {
        self.inner.modify(None, Some(limit)).map_err(Error::runtime)
    }
}

/// An XRC domain: its receiving queue pairs deliver to whichever of its shared receive queues the
/// sender names. It belongs to one process.
pub struct XrcDomain {
    pub(crate) inner: runtime::Xrcd,
}

crate::debug_with!(XrcDomain);

impl Device {
    /// Makes an XRC domain.
    pub fn create_xrc_domain(&self) -> Result<XrcDomain> {
        Ok(XrcDomain { inner: self.context.alloc_xrcd().map_err(Error::runtime)? })
    }
}

impl XrcDomain {
    /// Makes a shared queue for `depth` receives of up to `buffers` buffers each, which complete
    /// on `cq`. Requests that name it reach the memory of `pd`.
    pub fn create_srq(&self, pd: &Pd, cq: &Cq, depth: u32, buffers: u32) -> Result<Srq> {
        Srq::new(pd, depth, buffers, Some((self, cq)))
    }
}
