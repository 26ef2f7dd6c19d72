//! A bulk transfer from host 0 to host 1 that runs for as long as a test likes.

use std::time::Duration;

use rxe_core::completion::Status;
use rxe_core::counters::Counter;
use rxe_core::qp::{Attributes, QpKind};
use rxe_core::work::Work;

use super::{End, Spec, World, attributes};

const MESSAGE: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Write,
    Read,
}

pub struct Stream {
    requester: End,
    work: Work,
    /// The source of the data, where that is not the requester.
    _responder: End,
}

/// What a stream did in some time.
#[derive(Debug)]
pub struct Figures {
    pub bits_per_second: f64,
    /// How many more bytes were sent than arrived for the first time, as a share of those.
    pub waste: f64,
}

impl Stream {
    pub fn start(world: &mut World, verb: Verb) -> Self {
        Self::with(world, verb, QpKind::Rc)
    }

    pub fn with(world: &mut World, verb: Verb, kind: QpKind) -> Self {
        let spec = Spec { depth: 128, memory: MESSAGE, ..Spec::of(kind) };
        let with = Attributes { timeout: 14, max_reads: 128, max_peer_reads: 128, ..attributes() };
        let (source, sink) = world.connection([0, 1], spec, with);
        let (requester, _responder, work) = match (sink.memory.remote(0), source.memory.remote(0)) {
            (remote, _) if verb == Verb::Write => {
                (source, sink, Work::Write { remote, immediate: None })
            }
            (_, remote) => (sink, source, Work::Read { remote }),
        };
        Self { requester, work, _responder }
    }

    /// Keeps the send queue full for `span`.
    #[track_caller]
    pub fn run(&self, world: &mut World, span: Duration) -> Figures {
        let (end, sent) = (world.now() + span, world.count(0, Counter::BytesSent));
        let mut bytes = 0;
        while world.now() < end {
            while self.requester.qp.outstanding_sends() < self.requester.qp.capacity().depth {
                self.requester.post(0, self.work, MESSAGE);
            }
            world.run_for(span / 500);
            for (_, status) in self.requester.sent() {
                assert_eq!(status, Status::Success);
                bytes += MESSAGE;
            }
        }
        let waste = (world.count(0, Counter::BytesSent) - sent) as f64 / bytes as f64 - 1.0;
        Figures { bits_per_second: bytes as f64 * 8.0 / span.as_secs_f64(), waste }
    }
}
