//! The checks of a post.

use rxe_core::completion::CompletionKind;
use rxe_core::memory::{Access, Denied};
use rxe_core::work::{Buffers, SendFlags, SendRequest, Sge};

use super::memory::Memory;
use super::queue::{Queue, Request};
use super::{Books, Id, Ledger};
use crate::findings::Findings;
use crate::trace::Trace;
use crate::{Rule, locked};

impl Ledger {
    /// Whether an adapter would have room for `count` more sends. If not, that is reported.
    pub fn has_room(&self, id: Id, count: usize) -> bool {
        self.with(|books, findings| books.has_room(id, count, findings)) != Some(false)
    }

    /// Has `post` queue a send, unless an adapter would have no room for it. Nothing else is posted
    /// or polled meanwhile, so that the ledger has the queue's order. `post` must not wait.
    pub fn send<E>(
        &self,
        id: Id,
        (request, buffers): (&SendRequest, Buffers<'_>),
        post: impl FnOnce() -> Result<(), E>,
    ) -> Option<Result<(), E>> {
        if !self.findings.wants_any() {
            return Some(post());
        }
        locked(&self.books, |books| {
            let has_room = books.has_room(id, 1, &self.findings);
            has_room.then(|| post().map(|()| books.sent(id, request, buffers, &self.findings)))
        })
    }

    /// The same for a receive, of a queue pair or a shared queue.
    pub fn receive<E>(
        &self,
        id: Id,
        wr_id: u64,
        sges: &[Sge],
        post: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        // Posting to a queue pair that has failed runs the engine, so this comes first.
        self.with(|books, findings| {
            let is_stopped = books.qps.get(&id).is_some_and(|qp| qp.stopped);
            let Some(queue) = books.receives.get_mut(&id).filter(|_| !is_stopped) else { return };
            let mut request = Request::new(wr_id, CompletionKind::Receive, true, sges);
            vet(&mut request, queue, &books.memory, findings);
            queue.push(request, &mut books.memory);
        });
        post().inspect_err(|_| {
            self.with(|books, _| {
                let queue = books.receives.get_mut(&id)?;
                let place = queue.requests.iter().rposition(|request| request.id == wr_id)?;
                queue.remove(place, &mut books.memory);
                Some(())
            });
        })
    }
}

impl Books {
    fn has_room(&self, id: Id, count: usize, findings: &Findings) -> bool {
        let Some(qp) = self.qps.get(&id).filter(|qp| !qp.stopped) else { return true };
        let (depth, Queue { name, requests, .. }) = (qp.made.depth, &qp.sends);
        if requests.len() + count <= depth as usize || !findings.wants(Rule::SendQueueOverrun) {
            return true;
        }
        let (taken, signaled) = (requests.len(), requests.iter().filter(|it| it.signaled).count());
        let what = format_args!(
            "{taken} of its {depth} send slots wait for a completion to be polled, {signaled} of \
             them signalled, and there is no room for {count} more"
        );
        findings.report(Rule::SendQueueOverrun, name, what, "posted", Trace::here());
        false
    }

    fn sent(&mut self, id: Id, sent: &SendRequest, buffers: Buffers<'_>, findings: &Findings) {
        use CompletionKind::{CompareSwap, FetchAdd, Read, Send, Write};
        let Some(qp) = self.qps.get_mut(&id).filter(|qp| !qp.stopped) else { return };
        let kind = sent.work.kind();
        let sges = match (kind, buffers) {
            (Send | Write | Read | CompareSwap | FetchAdd, Buffers::Registered(sges)) => sges,
            _ => &[],
        };
        let signaled = qp.made.signal_all || sent.flags.contains(SendFlags::SIGNALED);
        let mut request = Request::new(sent.id, kind, signaled, sges);
        if !request.sges.is_empty() && !request.fills() && findings.wants(Rule::BufferChanged) {
            request.fingerprint = self.memory.fingerprint(qp.made.pd, &request.sges).ok();
        }
        // Buffers that have just been read can be used.
        if request.fingerprint.is_none() {
            vet(&mut request, &qp.sends, &self.memory, findings);
        }
        if !request.sges.is_empty() {
            request.posted = self.sites.here();
        }
        // Only with the rule against overruns off.
        if qp.sends.requests.len() >= 2 * qp.made.depth as usize {
            qp.sends.remove(0, &mut self.memory);
            qp.answered = qp.answered.saturating_sub(1);
        }
        qp.sends.push(request, &mut self.memory);
    }
}

/// Reports buffers that cannot be used, which then need no more watching.
fn vet(request: &mut Request, queue: &Queue, memory: &Memory, findings: &Findings) {
    let needed = if request.fills() { Access::LOCAL_WRITE } else { Access::empty() };
    let Err(why) = memory.admit(queue.pd, &request.sges, needed) else { return };
    let rule = if why == Denied::Released { Rule::BufferReleased } else { Rule::LocalKey };
    let since = if memory.deregistration(why).is_some() { " since its deregistration" } else { "" };
    let label = request.label();
    let what = format_args!("a buffer of {label} cannot be used: {why}{since}");
    findings.report(rule, &queue.name, what, "posted", Trace::here());
    request.sges.clear();
}
