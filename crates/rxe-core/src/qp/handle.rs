//! The application's side of a queue pair: posting, from any thread, without the shard.

use std::sync::{Arc, OnceLock};

use zerocopy::IntoBytes;

use super::{QpKind, State};
use crate::Qpn;
use crate::completion::Notice;
use crate::queue::{Doorbell, ReceiveQueue, Writer};
use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicU8, fence};
use crate::wire::MAX_MESSAGE_LEN;
use crate::work::{self, Buffers, PostError, SendFlags, SendRequest, Sge, Target, Work};

/// A send request in its queue. Its buffers, or its inline bytes, are in the entry's list.
#[derive(Clone, Copy)]
pub(super) struct Wqe {
    pub(super) request: SendRequest,
    pub(super) length: u32,
    pub(super) sges: u8,
    pub(super) inline: bool,
    /// Whether each of its packets is a WRITE of its own.
    pub(super) sliced: bool,
    /// Its packets' sequence numbers, once the requester has started it.
    pub(super) first: u64,
    pub(super) end: u64,
}

/// The size of a send queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SendCapacity {
    /// Requests that may be outstanding.
    pub depth: u32,
    /// Buffers in one request.
    pub sges: u32,
    /// Inline bytes in one request.
    pub inline_bytes: u32,
}

/// Follows a send queue in the engine's order, which threads that post at once cannot know.
pub trait Witness: Send + Sync {
    /// The request `id` has finished. If it is `reported`, its completion is about to be queued.
    /// Only the shard's owner calls this, so it must be brief.
    fn finished(&self, id: u64, reported: bool);
}

/// What the engine and the posting threads both know of a queue pair.
pub(super) struct SharedState {
    state: AtomicU8,
    pub(super) witness: OnceLock<Arc<dyn Witness>>,
}

impl SharedState {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { state: AtomicU8::new(State::Reset as u8), witness: OnceLock::new() })
    }

    #[inline]
    fn get(&self) -> State {
        State::from_code(self.state.load(SeqCst).into()).unwrap_or(State::Error)
    }

    pub(super) fn set(&self, state: State) {
        self.state.store(state as u8, SeqCst);
        // Pairs with the fence in `post_receive`: either that sees the error, or the flush that
        // follows this sees the receive.
        fence(SeqCst);
    }
}

/// Posts work to a queue pair. It can outlive the queue pair, and then refuses everything.
pub struct QpHandle {
    pub(super) qpn: Qpn,
    pub(super) kind: QpKind,
    pub(super) state: Arc<SharedState>,
    pub(super) doorbell: Arc<Doorbell>,
    pub(super) sends: Writer<Wqe>,
    pub(super) capacity: SendCapacity,
    pub(super) signal_all: bool,
    pub(super) receives: Option<Arc<ReceiveQueue>>,
}

impl QpHandle {
    /// The queue pair's number.
    pub fn qpn(&self) -> Qpn {
        self.qpn
    }

    /// The queue pair's kind.
    pub fn kind(&self) -> QpKind {
        self.kind
    }

    /// The queue pair's state.
    #[inline]
    pub fn state(&self) -> State {
        self.state.get()
    }

    /// The size of the send queue.
    pub fn capacity(&self) -> SendCapacity {
        self.capacity
    }

    /// How many send requests have not finished.
    #[inline]
    pub fn outstanding_sends(&self) -> u32 {
        self.sends.occupied()
    }

    /// Has `witness` told of each send request that finishes. Only the first witness counts.
    pub fn set_witness(&self, witness: Arc<dyn Witness>) {
        self.state.witness.get_or_init(|| witness);
    }

    /// Queues a send request, which the engine sees once the doorbell has been [rung](Self::ring).
    #[inline]
    pub fn post_send(&self, request: &SendRequest, buffers: Buffers<'_>) -> Result<(), PostError> {
        let length = self.check_send(request, buffers)?;
        let mut wqe = Wqe {
            request: *request,
            length,
            sges: 0,
            inline: false,
            sliced: false,
            first: 0,
            end: 0,
        };
        if self.signal_all {
            wqe.request.flags |= SendFlags::SIGNALED;
        }
        let fill = |list: &mut [Sge]| {
            match buffers {
                Buffers::Registered(sges) => {
                    list[..sges.len()].copy_from_slice(sges);
                    wqe.sges = sges.len() as u8;
                }
                Buffers::Inline(pieces) => {
                    let mut room = list.as_mut_bytes();
                    for piece in pieces {
                        let (here, rest) = room.split_at_mut(piece.len());
                        here.copy_from_slice(piece);
                        room = rest;
                    }
                    wqe.inline = true;
                }
            }
            wqe
        };
        self.sends.push(fill).map_err(|_| PostError::Full(self.capacity.depth))
    }

    /// Tells the shard that work has been posted.
    #[inline]
    pub fn ring(&self) {
        self.doorbell.ring(self.qpn.index());
    }

    /// Makes every check of [`post_send`](Self::post_send) but that for room, and returns the
    /// length of the message.
    #[inline]
    pub fn check_send(
        &self,
        request: &SendRequest,
        buffers: Buffers<'_>,
    ) -> Result<u32, PostError> {
        if let state @ (State::Reset | State::Init | State::ReadyToReceive) = self.state() {
            return Err(PostError::State(state));
        }
        let (work, qp) = (&request.work, self.kind);
        let invalidates = matches!(work, Work::Send(Notice::Invalidate(_)));
        let offered = match qp {
            QpKind::Rc | QpKind::XrcSend => true,
            QpKind::Uc => !work.fetches() && !invalidates,
            QpKind::Ud => matches!(work, Work::Send(_)) && !invalidates,
            QpKind::XrcReceive => false,
        };
        if !offered {
            return Err(PostError::NotOffered { work: work.kind(), qp });
        }
        match (qp, request.target) {
            (QpKind::Rc | QpKind::Uc, Target::Connected)
            | (QpKind::Ud, Target::Datagram { .. })
            | (QpKind::XrcSend, Target::Xrc(_)) => {}
            _ if work.is_local() => {}
            _ => return Err(PostError::Target(qp)),
        }

        let SendCapacity { sges: max_sges, inline_bytes, .. } = self.capacity;
        let length = match buffers {
            Buffers::Registered(sges) if sges.len() > max_sges as usize => {
                return Err(PostError::TooManySges { given: sges.len(), limit: max_sges });
            }
            Buffers::Registered(sges) => work::total_len(sges),
            Buffers::Inline(_) if !work.pushes() => return Err(PostError::NotInline),
            Buffers::Inline(pieces) => match pieces.iter().map(|piece| piece.len() as u64).sum() {
                given if given > u64::from(inline_bytes) => {
                    return Err(PostError::TooMuchInline { given, limit: inline_bytes });
                }
                given => given,
            },
        };
        match work {
            Work::Send(_) | Work::Write { .. } | Work::Read { .. } => u32::try_from(length)
                .ok()
                .filter(|&length| length <= MAX_MESSAGE_LEN)
                .ok_or(PostError::TooLong(length)),
            Work::CompareSwap { .. } | Work::FetchAdd { .. } if length < 8 => {
                Err(PostError::AtomicLength(length))
            }
            Work::CompareSwap { .. } | Work::FetchAdd { .. } | Work::AtomicWrite { .. } => Ok(8),
            Work::Flush { .. } | Work::Bind(_) | Work::Invalidate(_) => Ok(0),
        }
    }

    /// Queues a receive. Returns whether it has rung the doorbell, to have the receive flushed.
    #[inline]
    pub fn post_receive(&self, id: u64, sges: &[Sge]) -> Result<bool, PostError> {
        let queue = self.receives.as_ref().ok_or(PostError::NoReceiveQueue)?;
        if self.state() == State::Reset {
            return Err(PostError::State(State::Reset));
        }
        queue.post(id, sges)?;
        fence(SeqCst);
        let failed = self.state() == State::Error;
        if failed {
            self.ring();
        }
        Ok(failed)
    }
}
