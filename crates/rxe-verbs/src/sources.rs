//! Taking completions, and their buffers out of the ledgers.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use rustc_hash::FxHashMap;
use rxe_core::failure::Failure;
use rxe_runtime as runtime;

use crate::ledger::{self, Ticket};
use crate::{Completion, Qpn, Status, lock};

/// What reports to a completion queue. It lasts as long as any of them, or the queue.
pub(crate) struct Sources {
    queue: runtime::Cq,
    /// For asking why they failed. A successful completion has no use for this.
    qps: Mutex<FxHashMap<Qpn, Weak<runtime::Qp>>>,
    any_shared: AtomicBool,
}

impl Sources {
    pub(crate) fn new(queue: runtime::Cq) -> Arc<Self> {
        Arc::new(Self { queue, qps: Mutex::default(), any_shared: AtomicBool::new(false) })
    }

    pub(crate) fn add(&self, qp: &Arc<runtime::Qp>) {
        lock(&self.qps).insert(qp.qpn(), Arc::downgrade(qp));
    }

    pub(crate) fn remove(&self, qpn: Qpn) {
        lock(&self.qps).remove(&qpn);
    }

    /// Notes a shared receive queue, whose completions outlive any one queue pair.
    pub(crate) fn add_shared(&self) {
        self.any_shared.store(true, Relaxed);
    }

    #[inline]
    pub(crate) fn poll(&self) -> Result<Option<Completion>, runtime::Error> {
        loop {
            let mut taken = None;
            self.queue.poll(1, |done| taken = Some(done))?;
            let Some(done) = &taken else { return Ok(None) };
            #[expect(unsafe_code)]
            // SAFETY: the queue gives each completion to one poller.
            let settled = unsafe { ledger::settle(Ticket(done.id)) };
            // Its queue may have been reset or dropped since it was taken.
            if let Some((entry, unsignaled)) = settled {
                let failure = (done.status != Status::Success).then(|| self.failure(done.qpn));
                return Ok(Some(Completion::new(done, entry, unsignaled, failure.flatten())));
            }
        }
    }

    #[cold]
    fn failure(&self, qpn: Qpn) -> Option<Failure> {
        let qp = lock(&self.qps).get(&qpn)?.upgrade()?;
        qp.failure()
    }
}

/// Nobody can take a completion any more. Each one left behind for a shared receive queue would
/// hold its buffers, and its place there, for as long as that queue lasts.
impl Drop for Sources {
    fn drop(&mut self) {
        while *self.any_shared.get_mut() && matches!(self.poll(), Ok(Some(_))) {}
    }
}
