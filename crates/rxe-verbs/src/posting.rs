//! What posting to a queue pair and to a shared queue have in common.

use rxe_core::work::Sge;

use crate::ledger::{Entry, Ledger, Ticket};
use crate::memory::Extent;
use crate::request::List;
use crate::{Error, Local, Pd, PostError, Result};

/// Has `post` give a receive to the engine, and enters it in `ledger`.
#[inline]
pub(crate) fn post_receive(
    ledger: &Ledger,
    pd: &Pd,
    depth: u32,
    id: u64,
    into: Local<'_>,
    post: impl FnOnce(Ticket, &[Sge]) -> Result<(), rxe_runtime::Error>,
) -> Result<(), PostError> {
    let mut list = List::default();
    let ours = pd.inner.context().check_process().map_err(Error::runtime);
    match ours.and_then(|()| into.list(pd.id, Extent::Capacity, &mut list)) {
        Ok(list) => {
            let entry = Entry { id, buffers: into.into_buffers() };
            ledger.enter(entry, depth, |ticket| post(ticket, list))
        }
        Err(error) => Err(refused(error, into)),
    }
}

#[cold]
pub(crate) fn refused(error: Error, local: Local<'_>) -> PostError {
    PostError { error, buffers: local.into_buffers() }
}
