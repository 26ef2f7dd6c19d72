//! Queues, and the work that goes through them.

use rxe_check::ledger::NewQp;
use rxe_check::{Checker, Rule, checker};
use rxe_core::completion::Completion;
use rxe_core::work::{Buffers, SendRequest, Sge};
use rxe_runtime::Posting;

use super::limits;
use crate::error::{Error, Result};
use crate::sys::*;
use crate::verbs::{Cq, Qp};

/// Whether queues have the sizes that were asked for, with none of the slack of an adapter's.
pub fn sizes_are_exact() -> bool {
    checker().is_some_and(|checker| checker.checks(Rule::CqOverrun))
}

pub fn qp_created(qp: &Qp, made: &ibv_qp_init_attr_ex) {
    let Some(checker) = checker() else { return };
    let cqs = [made.send_cq, made.recv_cq];
    let new = NewQp {
        qpn: qp.inner.qpn(),
        kind: qp.inner.kind(),
        pd: made.pd.optional().map(|pd| pd.inner.id()).unwrap_or_default(),
        depth: made.cap.max_send_wr,
        signal_all: made.sq_sig_all != 0,
        cqs: cqs.iter().filter_map(|cq| Some(cq.optional()?.inner.token())).collect(),
        srq: made.srq.optional().map(|srq| srq.inner.token()),
    };
    checker.ledger.qp_created(qp.inner.token(), new);
}

pub fn cq_sized(cq: &Cq) {
    let Some(checker) = checker() else { return };
    checker.ledger.cq_sized(cq.inner.token(), std::ptr::from_ref(cq).addr(), cq.inner.capacity());
}

/// Refuses a batch that an adapter would have no room for, or does not offer.
#[inline]
pub fn admit_batch<'a>(
    qp: &Qp,
    mut requests: impl ExactSizeIterator<Item = (&'a SendRequest, &'a [Sge])>,
) -> Result {
    let Some(checker) = checker() else { return Ok(()) };
    if !checker.ledger.has_room(qp.inner.token(), requests.len()) {
        return Err(Error::quiet(libc::ENOMEM));
    }
    requests.try_for_each(|(request, sges)| limits::send(request, sges))
}

/// # Safety
///
/// As for [`Posting::push`], of which `posting` must be `qp`'s.
#[inline]
pub unsafe fn push(
    qp: &Qp,
    posting: &mut Posting<'_>,
    request: &SendRequest,
    buffers: Buffers<'_>,
) -> Result {
    #[cold]
    #[inline(never)]
    unsafe fn checked(
        checker: &Checker,
        qp: &Qp,
        posting: &mut Posting<'_>,
        work @ (request, buffers): (&SendRequest, Buffers<'_>),
    ) -> Result {
        limits::send(request, if let Buffers::Registered(sges) = buffers { sges } else { &[] })?;
        // SAFETY: the caller's promise.
        let outcome = checker
            .ledger
            .send(qp.inner.token(), work, || unsafe { posting.push(request, buffers) });
        Ok(outcome.ok_or(Error::quiet(libc::ENOMEM))??)
    }
    // SAFETY: the caller's promise.
    unsafe {
        match checker() {
            None => Ok(posting.push(request, buffers)?),
            Some(checker) => checked(checker, qp, posting, (request, buffers)),
        }
    }
}

/// Has `post` add a receive to the queue with this token.
#[inline]
pub fn receive<E>(
    queue: u64,
    id: u64,
    sges: &[Sge],
    post: impl FnOnce() -> std::result::Result<(), E>,
) -> std::result::Result<(), E> {
    match checker() {
        None => post(),
        Some(checker) => checker.ledger.receive(queue, id, sges, post),
    }
}

#[inline]
pub fn polled(cq: &Cq, completion: &Completion) {
    checker().inspect(|checker| checker.ledger.polled(cq.inner.token(), completion));
}
