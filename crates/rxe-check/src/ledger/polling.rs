//! The checks of a completion, as the program takes it.

use std::ops::Range;

use rxe_core::completion::{Completion, Status};
use rxe_core::work::Sge;

use super::{Books, Id, Ledger};
use crate::Rule;
use crate::findings::Findings;

impl Ledger {
    /// Hears that the program has taken a completion from `cq`.
    pub fn polled(&self, cq: Id, completion: &Completion) {
        self.with(|books, findings| {
            let qp = books.numbers.get(&(cq, completion.qpn)).copied();
            match (qp, completion.kind.is_receive()) {
                (Some(id), false) => books.send_polled(id, completion, findings),
                (Some(id), true) => books.receive_polled(id, completion, findings),
                (None, _) => None,
            }
        });
    }
}

impl Books {
    /// The completion frees its own slot and those of all the sends before it.
    fn send_polled(&mut self, id: Id, done: &Completion, findings: &Findings) -> Option<()> {
        // The work that a failure flushes was forgotten then.
        let requests =
            &self.qps.get(&id).filter(|_| done.status == Status::Success)?.sends.requests;
        let count = 1 + requests.iter().position(|it| it.signaled && it.id == done.id)?;
        self.inspect_sends(id, 0..count, findings);
        let qp = self.qps.get_mut(&id)?;
        (0..count).for_each(|_| qp.sends.remove(0, &mut self.memory));
        qp.answered = qp.answered.saturating_sub(count);
        Some(())
    }

    fn receive_polled(&mut self, id: Id, done: &Completion, findings: &Findings) -> Option<()> {
        let qp = self.qps.get(&id)?;
        let (queue, sends) = (qp.made.srq.unwrap_or(id), qp.answered..qp.sends.requests.len());
        if done.status == Status::Success {
            self.answered(id, sends, findings);
        }
        let queue = self.receives.get_mut(&queue)?;
        let place = queue.requests.iter().position(|request| request.id == done.id)?;
        if done.status == Status::Success {
            queue.inspect(place, &self.memory, findings);
        }
        queue.remove(place, &mut self.memory);
        Some(())
    }

    /// A message from the peer may be its answer to the sends so far. A program that knows so may
    /// reuse their buffers, because the peer would ignore those bytes if they came again.
    fn answered(&mut self, id: Id, sends: Range<usize>, findings: &Findings) {
        self.inspect_sends(id, sends.clone(), findings);
        let Some(qp) = self.qps.get_mut(&id) else { return };
        qp.answered = sends.end;
        let outgoing = qp.sends.requests.range_mut(sends).filter(|request| !request.fills());
        outgoing.for_each(|request| request.stop_watching(&mut self.memory));
    }

    fn inspect_sends(&mut self, id: Id, places: Range<usize>, findings: &Findings) {
        for place in places {
            let Some(qp) = self.qps.get_mut(&id) else { return };
            if !qp.sends.inspect(place, &self.memory, findings) {
                continue;
            }
            let queue = &self.qps[&id].sends;
            let request = &queue.requests[place];
            if !self.is_being_filled(id, &request.sges) {
                let (label, (site, trace)) = (request.label(), request.site());
                let what = format_args!("the buffer of {label} changed before it was polled");
                findings.report(Rule::BufferChanged, &queue.name, what, site, trace);
            }
        }
    }

    /// Whether a receive or a READ of the same queue pair lands there, as in a ping-pong with one
    /// buffer. That comes after the peer has had the bytes.
    fn is_being_filled(&self, id: Id, sent: &[Sge]) -> bool {
        let end = |sge: &Sge| sge.address.saturating_add(sge.length.into());
        let overlaps = |a: &Sge| sent.iter().any(|b| a.address < end(b) && b.address < end(a));
        let qp = &self.qps[&id];
        let queues = self.receives.get(&qp.made.srq.unwrap_or(id)).into_iter().chain([&qp.sends]);
        queues
            .flat_map(|queue| &queue.requests)
            .any(|it| it.fills() && it.sges.iter().any(overlaps))
    }
}
