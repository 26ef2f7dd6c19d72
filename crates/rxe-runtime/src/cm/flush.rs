//! Flushing the queue pair of a connection that is over.

use rxe_core::qp::{self, Changes};

use crate::{Error, Qp};

pub(super) fn fail(qp: Option<&Qp>) -> Result<(), Error> {
    let failed = Changes { state: Some(qp::State::Error), ..Changes::default() };
    qp.filter(|qp| qp.state() != qp::State::Reset).map_or(Ok(()), |qp| qp.modify(&failed))
}
