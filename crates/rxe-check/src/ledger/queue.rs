//! The unpolled requests of one work queue.

use std::collections::VecDeque;

use rxe_core::Lkey;
use rxe_core::completion::CompletionKind;
use rxe_core::memory::{Access, Denied, Fingerprint, Pd};
use rxe_core::work::Sge;
use smallvec::SmallVec;

use super::memory::Memory;
use crate::Rule;
use crate::findings::Findings;
use crate::trace::Trace;

pub(super) struct Queue {
    /// What findings call it.
    pub name: String,
    pub pd: Pd,
    /// Oldest first.
    pub requests: VecDeque<Request>,
}

pub(super) struct Request {
    pub id: u64,
    pub kind: CompletionKind,
    pub signaled: bool,
    /// Its buffers, for as long as they are watched.
    pub sges: SmallVec<[Sge; 1]>,
    /// What they held at the post, if their bytes go out.
    pub fingerprint: Option<Fingerprint>,
    pub posted: Trace,
    /// A key of its that has been deregistered, and where.
    pub suspicion: Option<Box<(Lkey, Trace)>>,
}

impl Request {
    pub fn new(id: u64, kind: CompletionKind, signaled: bool, sges: &[Sge]) -> Self {
        let mut sges = SmallVec::<[Sge; 1]>::from_slice(sges);
        sges.retain(|sge| sge.length != 0);
        Self {
            id,
            kind,
            signaled,
            sges,
            fingerprint: None,
            posted: Trace::default(),
            suspicion: None,
        }
    }

    /// Whether the adapter writes its buffers.
    pub fn fills(&self) -> bool {
        !matches!(self.kind, CompletionKind::Send | CompletionKind::Write)
    }

    /// What findings call it.
    pub fn label(&self) -> String {
        let kind = match self.kind {
            CompletionKind::Send => "SEND",
            CompletionKind::Write => "WRITE",
            CompletionKind::Read => "READ",
            CompletionKind::Receive => "receive",
            _ => "atomic",
        };
        format!("the {kind} with wr_id {}", self.id)
    }

    /// Where it was posted, or else the call that is under way.
    pub fn site(&self) -> (&'static str, Trace) {
        if self.posted.is_empty() { ("noticed", Trace::here()) } else { ("posted", self.posted) }
    }

    pub fn stop_watching(&mut self, memory: &mut Memory) {
        memory.let_go(&std::mem::take(&mut self.sges));
        (self.fingerprint, self.suspicion) = (None, None);
    }

    /// Reports the deregistration that it is suspected of.
    fn confirm(&mut self, queue: &str, findings: &Findings) {
        let Some((Lkey(key), trace)) = self.suspicion.take().map(|it| *it) else { return };
        let label = self.label();
        let what = format_args!("lkey {key:#x} was deregistered before {label} was polled");
        findings.report(Rule::BufferReleased, queue, what, "deregistered", trace);
    }
}

impl Queue {
    pub fn new(name: String, pd: Pd) -> Self {
        Self { name, pd, requests: VecDeque::new() }
    }

    pub fn push(&mut self, request: Request, memory: &mut Memory) {
        memory.hold(&request.sges);
        self.requests.push_back(request);
    }

    pub fn remove(&mut self, place: usize, memory: &mut Memory) {
        self.requests.remove(place).inspect(|request| memory.let_go(&request.sges));
    }

    pub fn clear(&mut self, memory: &mut Memory) {
        self.requests.drain(..).for_each(|request| memory.let_go(&request.sges));
    }

    /// A program that is closing down often deregisters with receives posted, or with unsignalled
    /// sends that it will never hear of, and then destroys the queue. So those are only suspected.
    pub fn deregistered(&mut self, key: Lkey, trace: Trace, findings: &Findings) {
        let mut will_complete = false;
        for request in self.requests.iter_mut().rev() {
            will_complete |= request.signaled && !request.kind.is_receive();
            if request.sges.iter().any(|sge| sge.lkey == key) {
                (request.suspicion, request.fingerprint) = (Some(Box::new((key, trace))), None);
                if will_complete {
                    request.confirm(&self.name, findings);
                }
            }
        }
    }

    pub fn confirm_suspicions(&mut self, findings: &Findings) {
        self.requests.iter_mut().for_each(|request| request.confirm(&self.name, findings));
    }

    /// Reports it if a request's memory has been deregistered or unmapped. If not, says whether its
    /// bytes have changed.
    pub fn inspect(&mut self, place: usize, memory: &Memory, findings: &Findings) -> bool {
        let request = &mut self.requests[place];
        request.confirm(&self.name, findings);
        let outcome = match request.fingerprint {
            Some(before) => memory.fingerprint(self.pd, &request.sges).map(|now| now != before),
            None => memory.admit(self.pd, &request.sges, Access::empty()).map(|()| false),
        };
        if let Err(Denied::Released | Denied::Unmapped) = outcome {
            let (label, (site, trace)) = (request.label(), request.site());
            let what = format_args!("the buffer of {label} was unmapped before it was polled");
            findings.report(Rule::BufferReleased, &self.name, what, site, trace);
        }
        outcome == Ok(true)
    }

    /// The engine could not use a buffer of this queue's.
    pub fn find_released(&mut self, memory: &Memory, findings: &Findings) {
        (0..self.requests.len()).for_each(|place| _ = self.inspect(place, memory, findings));
    }
}
