//! Making queue pairs.

use std::sync::{Arc, Mutex};

use rxe_core::qp::SendCapacity;
use rxe_runtime::{QpSpec, ReceiveSpec};

use super::{Qp, Queue};
use crate::ledger::Ledger;
use crate::{Cq, Endpoint, Error, ObjectId, Pd, Psn, QpKind, Result, Srq, ThreadDomain, XrcDomain};

/// Describes a queue pair. [`Pd::qp_builder`] starts one.
///
/// ```
/// # use rxe_verbs::*;
/// # fn main() -> Result<()> {
/// # let device = Device::open()?;
/// # let (pd, sends, receives) = (device.create_pd()?, device.create_cq(16)?, device.create_cq(16)?);
/// let qp = pd.qp_builder(QpKind::Ud, &sends).receive_cq(&receives).qkey(0x1111).build()?;
/// assert_eq!(qp.state(), State::ReadyToSend);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct QpBuilder<'a> {
    pub(crate) pd: &'a Pd,
    pub(crate) kind: QpKind,
    send_cq: &'a Cq,
    receive_cq: &'a Cq,
    srq: Option<&'a Srq>,
    xrc_domain: Option<&'a XrcDomain>,
    capacity: SendCapacity,
    receive_depth: u32,
    shard: Option<usize>,
    gid_index: Option<usize>,
    qkey: u32,
}

impl Pd {
    /// Makes a queue pair with the defaults of [`QpBuilder`], whose work all completes on `cq`.
    pub fn create_qp(&self, kind: QpKind, cq: &Cq) -> Result<Qp> {
        self.qp_builder(kind, cq).build()
    }

    /// Starts to describe a queue pair whose work completes on `cq`.
    pub fn qp_builder<'a>(&'a self, kind: QpKind, cq: &'a Cq) -> QpBuilder<'a> {
        QpBuilder {
            pd: self,
            kind,
            send_cq: cq,
            receive_cq: cq,
            srq: None,
            xrc_domain: None,
            capacity: SendCapacity { depth: 128, sges: 4, inline_bytes: 64 },
            receive_depth: 128,
            shard: self.shard,
            gid_index: None,
            qkey: 0,
        }
    }
}

impl<'a> QpBuilder<'a> {
    /// How many sends may be outstanding: 128 by default, and at most 262,144.
    pub fn send_depth(self, depth: u32) -> Self {
        Self { capacity: SendCapacity { depth, ..self.capacity }, ..self }
    }

    /// How many receives may be outstanding: 128 by default, and at most 262,144.
    pub fn receive_depth(self, receive_depth: u32) -> Self {
        Self { receive_depth, ..self }
    }

    /// How many buffers or spans one request may have: 4 by default, and at most 32.
    pub fn buffers_per_request(self, sges: u32) -> Self {
        Self { capacity: SendCapacity { sges, ..self.capacity }, ..self }
    }

    /// How long a plain slice may be sent: 64 bytes by default, and at most 1024.
    pub fn inline_bytes(self, inline_bytes: u32) -> Self {
        Self { capacity: SendCapacity { inline_bytes, ..self.capacity }, ..self }
    }

    /// Has receives complete on a queue of their own.
    pub fn receive_cq(self, receive_cq: &'a Cq) -> Self {
        Self { receive_cq, ..self }
    }

    /// Takes receives from a shared queue.
    pub fn srq(self, srq: &'a Srq) -> Self {
        Self { srq: Some(srq), ..self }
    }

    /// Names the domain that a [`QpKind::XrcReceive`] queue pair delivers to.
    pub fn xrc_domain(self, domain: &'a XrcDomain) -> Self {
        Self { xrc_domain: Some(domain), ..self }
    }

    /// Runs the queue pair apart from those of other thread domains.
    pub fn thread_domain(self, domain: &ThreadDomain) -> Self {
        Self { shard: Some(domain.shard), ..self }
    }

    /// Chooses its own address from the GID table. The default is the first IPv4 address, if any.
    pub fn gid_index(self, index: usize) -> Self {
        Self { gid_index: Some(index), ..self }
    }

    /// Sets the key that datagrams for it must carry. The default is 0.
    pub fn qkey(self, qkey: u32) -> Self {
        Self { qkey, ..self }
    }

    /// Makes the queue pair. Receives can be posted at once; a datagram queue pair can send too,
    /// and any other once it has been [connected](Qp::connect).
    pub fn build(&self) -> Result<Qp> {
        let info = self.pd.device().context.info().map_err(Error::runtime)?;
        let gid = |index: usize| info.gids.get(index).copied().flatten();
        let gid_index = self.gid_index.unwrap_or_else(|| info.usual_gid_index());
        let gid = gid(gid_index).ok_or(rxe_runtime::Error::NoGid(gid_index));
        let (gid, id) = (gid.map_err(Error::runtime)?, ObjectId::new());

        let inner = Arc::new(self.create(id)?);
        let queue = |cq: &Cq, depth| -> Result<Queue> {
            let ledger = Arc::new(Ledger::new(inner.context())?);
            cq.sources.add(&inner);
            Ok(Queue { ledger, sources: Arc::clone(&cq.sources), depth })
        };
        let qp = Qp {
            sends: queue(self.send_cq, self.capacity.depth)?,
            receives: queue(self.receive_cq, self.receive_depth.max(1))?,
            _srq: self.srq.map(|srq| {
                self.receive_cq.sources.add_shared();
                Arc::clone(&srq.ledger)
            }),
            draws_on_srq: self.srq.is_some() || self.kind == QpKind::XrcReceive,
            endpoint: Mutex::new(Endpoint::new(gid, inner.qpn(), Psn::default(), info.mtu())),
            inner,
            gid_index,
            qkey: self.qkey,
            pd: self.pd.clone(),
            id,
        };
        qp.inner.set_witness(qp.sends.ledger.clone());
        qp.prepare().map(|()| qp)
    }

    fn create(&self, id: ObjectId) -> Result<rxe_runtime::Qp> {
        let (cq, depth, sges) = (&self.receive_cq.inner, self.receive_depth, self.capacity.sges);
        let receives = match (self.kind, self.xrc_domain, self.srq) {
            (QpKind::XrcReceive, Some(domain), None) => {
                return domain.inner.create_qp(id.0).map_err(Error::runtime);
            }
            (QpKind::XrcReceive, ..) | (_, Some(_), _) => {
                let text = "an XRC_RECV queue pair, and no other, takes an XRC domain and no SRQ";
                return Err(Error::invalid(text));
            }
            (_, _, Some(srq)) => ReceiveSpec::Shared { srq: &srq.inner, cq },
            (QpKind::XrcSend, ..) => ReceiveSpec::None,
            _ => ReceiveSpec::Own { depth, sges, cq },
        };
        let spec = QpSpec {
            kind: self.kind,
            capacity: self.capacity,
            send_cq: &self.send_cq.inner,
            signal_all: false,
            receives,
            shard: self.shard,
            token: id.0,
        };
        self.pd.inner.create_qp(spec).map_err(Error::runtime)
    }
}
