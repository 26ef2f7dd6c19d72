//! The work that a program has posted and not yet polled, which is what an adapter may still be doing.
//!
//! The engine reports here with a shard locked, so nothing here may wait for a shard.

mod connections;
mod memory;
mod polling;
mod posting;
mod queue;

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use rxe_core::Qpn;
use rxe_core::failure::{Failure, Refusal};
use rxe_core::memory::{Denied, Pd};
use rxe_core::qp::QpKind;

use self::memory::Memory;
use self::queue::Queue;
use crate::findings::Findings;
use crate::run::End;
use crate::sites::Sites;
use crate::trace::Trace;
use crate::{Rule, locked, patiently};

/// Names a queue or a queue pair for as long as it lives.
pub type Id = u64;

/// A new queue pair.
pub struct NewQp {
    /// Its number.
    pub qpn: Qpn,
    /// Its kind.
    pub kind: QpKind,
    /// Its domain.
    pub pd: Pd,
    /// How many sends it holds.
    pub depth: u32,
    /// Whether every send is reported.
    pub signal_all: bool,
    /// Its completion queues.
    pub cqs: Vec<Id>,
    /// Its shared receive queue.
    pub srq: Option<Id>,
}

struct Qp {
    made: NewQp,
    created: Trace,
    sends: Queue,
    /// How many of the first sends the peer may have answered.
    answered: usize,
    /// Whether it is in an error state, in which no buffer is touched.
    stopped: bool,
    /// Its own end and its peer's, once the journal has them.
    ends: Option<(End, End)>,
}

/// A process's queues and regions, as an adapter would have them.
pub struct Ledger {
    findings: Arc<Findings>,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    qps: FxHashMap<Id, Qp>,
    /// The queue pairs by a completion queue and their number.
    numbers: FxHashMap<(Id, Qpn), Id>,
    /// The receives of each queue pair and shared queue.
    receives: FxHashMap<Id, Queue>,
    /// The address and size of each completion queue, and where that was set.
    cqs: FxHashMap<Id, (usize, u32, Trace)>,
    memory: Memory,
    /// Where sends are posted.
    sites: Sites,
}

impl Books {
    fn queues(&mut self) -> impl Iterator<Item = &mut Queue> {
        self.qps.values_mut().map(|qp| &mut qp.sends).chain(self.receives.values_mut())
    }

    /// Forgets a queue pair's work.
    fn clear(&mut self, id: Id) {
        if let Some(qp) = self.qps.get_mut(&id) {
            qp.sends.clear(&mut self.memory);
            qp.answered = 0;
        }
        if let Some(receives) = self.receives.get_mut(&id) {
            receives.clear(&mut self.memory);
        }
    }
}

impl Ledger {
    pub(crate) fn new(findings: Arc<Findings>) -> Self {
        Self { findings, books: Mutex::default() }
    }

    /// The process is exiting.
    pub(crate) fn close(&self) {
        if let Some(mut books) = patiently(&self.books) {
            books.queues().for_each(|queue| queue.confirm_suspicions(&self.findings));
        }
    }

    fn with<R>(&self, body: impl FnOnce(&mut Books, &Findings) -> R) -> Option<R> {
        let findings = &self.findings;
        findings.wants_any().then(|| locked(&self.books, |books| body(books, findings)))
    }

    /// Notes a new completion queue, or its new size.
    pub fn cq_sized(&self, id: Id, address: usize, entries: u32) {
        self.with(|books, _| books.cqs.insert(id, (address, entries, Trace::here())));
    }

    /// Notes a new shared receive queue.
    pub fn srq_created(&self, id: Id, pd: Pd, address: usize) {
        let queue = Queue::new(format!("shared receive queue {address:#x}"), pd);
        self.with(|books, _| books.receives.insert(id, queue));
    }

    /// Notes a new queue pair.
    pub fn qp_created(&self, id: Id, made: NewQp) {
        self.with(|books, _| {
            let queue = || Queue::new(format!("queue pair {}", made.qpn), made.pd);
            books.numbers.extend(made.cqs.iter().map(|&cq| ((cq, made.qpn), id)));
            books.receives.insert(id, queue());
            let (sends, created) = (queue(), Trace::here());
            books
                .qps
                .insert(id, Qp { made, created, sends, answered: 0, stopped: false, ends: None });
        });
    }

    /// Notes that a queue or a queue pair has gone.
    pub fn destroyed(&self, id: Id) {
        self.with(|books, findings| {
            books.clear(id);
            books.cqs.remove(&id);
            books.receives.remove(&id);
            let Some(mut qp) = books.qps.remove(&id) else { return };
            qp.part(findings);
            for number in qp.made.cqs.iter().map(|&cq| (cq, qp.made.qpn)) {
                if books.numbers.get(&number) == Some(&id) {
                    books.numbers.remove(&number);
                }
            }
        });
    }

    /// Hears that a completion has found no room.
    pub fn overflowed(&self, id: Id) {
        self.with(|books, findings| {
            let Some(&(address, entries, trace)) = books.cqs.get(&id) else { return };
            let what = format_args!("it holds {entries}, and one more came before any was polled");
            let object = format!("completion queue {address:#x}");
            findings.report(Rule::CqOverrun, &object, what, "sized", trace);
        });
    }

    /// Hears that a message for a queue pair has found no receive.
    pub fn starved(&self, id: Id) {
        self.with(|books, findings| {
            let Some(Qp { sends, created, .. }) = books.qps.get(&id) else { return };
            let what = format_args!("a message came while no receive was posted");
            findings.report(Rule::NoReceive, &sends.name, what, "created", *created);
        });
    }

    /// Hears that a queue pair has refused its peer access to memory.
    pub fn denied(&self, id: Id, why: Denied) {
        self.with(|books, findings| {
            let Some(Qp { sends, created, .. }) = books.qps.get(&id) else { return };
            let report = |what: std::fmt::Arguments<'_>, site, trace| {
                findings.report(Rule::RemoteKey, &sends.name, what, site, trace);
            };
            match books.memory.deregistration(why) {
                Some((key, trace)) => report(
                    format_args!("the peer used rkey {key:#x} after its deregistration"),
                    "deregistered",
                    trace,
                ),
                None => report(format_args!("the peer was refused: {why}"), "created", *created),
            }
        });
    }

    /// Hears that a queue pair has failed.
    pub fn failed(&self, id: Id, failure: &Failure) {
        if let Failure::Refused(Refusal::Access(why)) = *failure {
            self.denied(id, why);
        }
        self.with(|books, findings| {
            let Some(qp) = books.qps.get_mut(&id) else { return };
            let culprit = match failure {
                Failure::LocalBuffer(_) => Some(&mut qp.sends),
                Failure::Refused(Refusal::ReceiveBuffer(_)) => {
                    books.receives.get_mut(&qp.made.srq.unwrap_or(id))
                }
                Failure::Refused(why @ Refusal::ReadDepth) => {
                    let (what, name) = (format_args!("{why}"), &qp.sends.name);
                    findings.report(Rule::ReadDepthMismatch, name, what, "created", qp.created);
                    None
                }
                _ => None,
            };
            if let Some(queue) = culprit {
                queue.find_released(&books.memory, findings);
            }
            qp.stopped = true;
            books.clear(id);
        });
    }
}
