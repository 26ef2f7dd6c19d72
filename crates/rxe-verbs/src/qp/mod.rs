//! Queue pairs.

mod builder;
mod connect;
mod post;

use std::sync::{Arc, Mutex};

pub use builder::QpBuilder;
pub use connect::{ConnectOptions, Endpoint};
use rxe_core::qp::Changes;

use crate::ledger::Ledger;
use crate::sources::Sources;
use crate::{Buffers, Error, ErrorKind, Gid, ObjectId, Pd, QpKind, Qpn, Result, State, Status};

/// A queue pair: one end of a connection, or a datagram socket.
///
/// Any number of threads may post to it. Dropping it stops its work at once, frees that work's
/// buffers, and withdraws its completions; [`reset`](Self::reset) returns the buffers instead.
pub struct Qp {
    /// Only [`reset`](Self::reset) may move this to [`State::Reset`].
    pub(crate) inner: Arc<rxe_runtime::Qp>,
    sends: Queue,
    receives: Queue,
    /// Keeps the receives of a shared queue that is dropped first.
    _srq: Option<Arc<Ledger>>,
    draws_on_srq: bool,
    endpoint: Mutex<Endpoint>,
    gid_index: usize,
    qkey: u32,
    pd: Pd,
    id: ObjectId,
}

crate::debug_with!(Qp: id, kind, qpn, state);

/// The outstanding work of one of the two queues, and where it completes.
struct Queue {
    ledger: Arc<Ledger>,
    sources: Arc<Sources>,
    depth: u32,
}

impl Qp {
    /// Its name in events.
    pub fn id(&self) -> ObjectId {
        self.id
    }

    /// Its number.
    pub fn qpn(&self) -> Qpn {
        self.inner.qpn()
    }

    /// Its kind.
    pub fn kind(&self) -> QpKind {
        self.inner.kind()
    }

    /// Its state.
    pub fn state(&self) -> State {
        self.inner.state()
    }

    /// Whether its peer is on this host and is now reached through shared memory, and not UDP.
    pub fn uses_shared_memory(&self) -> Result<bool> {
        self.inner.uses_shared_memory().map_err(Error::runtime)
    }

    /// Fails if the queue pair is in an error state, with an error that says why.
    pub fn check(&self) -> Result<()> {
        if !matches!(self.state(), State::Error | State::SendError) {
            return Ok(());
        }
        let (status, text) = match self.inner.failure() {
            Some(failure) => (failure.status(), failure.to_string()),
            None => {
                self.inner.context().info().map_err(Error::runtime)?;
                (Status::Flushed, "it was aborted or disconnected".into())
            }
        };
        let text = format!("queue pair {} has failed: {text}", self.qpn());
        Err(Error::new(ErrorKind::Failed(status), text))
    }

    /// Lets the messages that have begun finish, and starts no more until [`resume`](Self::resume).
    /// [`Event::Drained`](crate::Event::Drained) says when they have.
    pub fn drain(&self) -> Result<()> {
        self.modify(State::Drain, Changes { notify_drained: Some(true), ..Changes::default() })
    }

    /// Sends again, after a drain or after a failed send on an unreliable queue pair.
    pub fn resume(&self) -> Result<()> {
        self.modify(State::ReadyToSend, Changes::default())
    }

    /// Enters the error state: all work, and any posted later, completes as [`Status::Flushed`].
    pub fn abort(&self) -> Result<()> {
        self.modify(State::Error, Changes::default())
    }

    /// Makes the queue pair as it was when built, and returns the buffers of all work whose
    /// completions have not been taken: first the sends', then the receives'. Those completions are
    /// withdrawn.
    ///
    /// Its [`endpoint`](Self::endpoint) gets a new PSN, so that the next connection does not take
    /// the old one's stray packets for its own.
    pub fn reset(&self) -> Result<Buffers> {
        self.inner.context().check_process().map_err(Error::runtime)?;
        self.release_shared_receive();
        let outcome = {
            let (sends, receives) = (self.sends.ledger.pause()?, self.receives.ledger.pause()?);
            self.modify(State::Reset, Changes::default())
                .map(|()| sends.into_buffers().chain(receives.into_buffers()).collect())
        };
        // Only a lost device or a rival reset can refuse this, and neither should cost the buffers.
        _ = self.prepare();
        outcome
    }

    /// Has a datagram queue pair receive what is sent to a multicast group.
    pub fn join_multicast(&self, group: impl Into<Gid>) -> Result<()> {
        self.inner.attach_multicast(group.into()).map_err(Error::runtime)
    }

    /// Undoes [`join_multicast`](Self::join_multicast).
    pub fn leave_multicast(&self, group: impl Into<Gid>) -> Result<()> {
        self.inner.detach_multicast(group.into()).map_err(Error::runtime)
    }

    fn modify(&self, state: State, changes: Changes) -> Result<()> {
        self.inner.modify(&Changes { state: Some(state), ..changes }).map_err(Error::runtime)
    }

    /// A receive that was taken from a shared queue for half a message would be lost in a reset.
    /// Flushing hands it back through its completion queue.
    fn release_shared_receive(&self) {
        if self.draws_on_srq {
            _ = self.abort();
        }
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        // In a forked child, the locks may be held by threads that are not there.
        if self.inner.context().check_process().is_err() {
            return;
        }
        self.release_shared_receive();
        // A poller or a connection may keep the runtime's queue pair for a moment longer.
        _ = self.modify(State::Reset, Changes::default());
        for queue in [&self.sends, &self.receives] {
            queue.sources.remove(self.qpn());
        }
    }
}
