//! Queues, and the work that goes through them. A queue is named by its token.

use rxe_check::{Checker, Rule, checker};
use rxe_core::completion::Completion;
use rxe_core::work::{Buffers, SendRequest, Sge};
use rxe_runtime::Posting;

use super::limits;
use crate::error::{Error, Result};

/// Whether queues have the sizes that were asked for, with none of the slack of an adapter's.
pub fn sizes_are_exact() -> bool {
    checker().is_some_and(|checker| checker.checks(Rule::CqOverrun))
}

pub fn cq_sized(cq: u64, address: usize, capacity: u32) {
    let Some(checker) = checker() else { return };
    checker.ledger.cq_sized(cq, address, capacity);
}

/// Refuses a batch that an adapter would have no room for, or does not offer.
#[inline]
pub fn admit_batch<'a>(
    qp: u64,
    mut requests: impl ExactSizeIterator<Item = (&'a SendRequest, &'a [Sge])>,
) -> Result {
    let Some(checker) = checker() else { return Ok(()) };
    if !checker.ledger.has_room(qp, requests.len()) {
        return Err(Error::quiet(libc::ENOMEM));
    }
    requests.try_for_each(|(request, sges)| limits::send(request, sges))
}

/// # Safety
///
/// As for [`Posting::push`], of which `posting` must be `qp`'s.
#[inline]
pub unsafe fn push(
    qp: u64,
    posting: &mut Posting<'_>,
    request: &SendRequest,
    buffers: Buffers<'_>,
) -> Result {
    #[cold]
    #[inline(never)]
    unsafe fn checked(
        checker: &Checker,
        qp: u64,
        posting: &mut Posting<'_>,
        work @ (request, buffers): (&SendRequest, Buffers<'_>),
    ) -> Result {
        limits::send(request, if let Buffers::Registered(sges) = buffers { sges } else { &[] })?;
        // SAFETY: the caller's promise.
        let outcome = checker.ledger.send(qp, work, || unsafe { posting.push(request, buffers) });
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
pub fn polled(cq: u64, completion: &Completion) {
    checker().inspect(|checker| checker.ledger.polled(cq, completion));
}
