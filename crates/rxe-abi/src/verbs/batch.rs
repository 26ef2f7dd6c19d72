//! Send requests that are held back, so that they can be posted all together or not at all.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rxe_core::limits;
use rxe_core::work::{Buffers, SendFlags, SendRequest, Sge, Target, Work};

use super::watched::Watched;
use crate::checking;
use crate::error::{Error, Result};

/// The vectors keep their room, so a steady stream of batches allocates nothing.
#[derive(Default)]
pub struct Batch {
    requests: Vec<(SendRequest, Data)>,
    sges: Vec<Sge>,
    bytes: Vec<u8>,
    error: Option<Error>,
}

/// A request's part of the batch's lists.
enum Data {
    Registered(Range<usize>),
    Inline(Range<usize>),
}

impl Batch {
    /// Makes a change unless one has failed, and keeps its error for [`Batch::post`].
    #[inline]
    pub fn attempt(&mut self, change: impl FnOnce(&mut Self) -> Result) {
        if self.error.is_none()
            && let Err(error) =
                catch_unwind(AssertUnwindSafe(|| change(self))).unwrap_or(Err(Error::BUG))
        {
            self.error = Some(error);
        }
    }

    #[inline]
    pub fn begin(&mut self, id: u64, flags: SendFlags, work: Work, depth: u32) -> Result {
        if self.requests.len() >= depth as usize {
            return Err(Error::quiet(libc::ENOMEM));
        }
        let request = SendRequest { id, work, flags, target: Target::Connected };
        self.requests.push((request, Data::Registered(0..0)));
        Ok(())
    }

    #[inline]
    fn last(&mut self) -> Result<&mut (SendRequest, Data)> {
        self.requests.last_mut().ok_or(Error::invalid("a setter came before any operation"))
    }

    #[inline]
    pub fn set_target(&mut self, target: Target) -> Result {
        self.last().map(|(request, _)| request.target = target)
    }

    #[inline]
    pub fn set_sges(&mut self, sges: &[Sge]) -> Result {
        limits::SGES.check(narrow(sges.len())).map_err(rxe_runtime::Error::from)?;
        let start = self.sges.len();
        self.last()?.1 = Data::Registered(start..start + sges.len());
        self.sges.extend_from_slice(sges);
        Ok(())
    }

    /// Copies the bytes now: the program may reuse them as soon as the setter returns.
    #[inline]
    pub fn add_inline(&mut self, bytes: &[u8]) -> Result {
        let held = self.bytes.len();
        let data = &mut self.last()?.1;
        let start = if let Data::Inline(so_far) = data { so_far.start } else { held };
        let end = held.saturating_add(bytes.len());
        limits::INLINE_BYTES.check(narrow(end - start)).map_err(rxe_runtime::Error::from)?;
        *data = Data::Inline(start..end);
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// # Safety
    ///
    /// The registered buffers are the device's until their requests complete.
    pub unsafe fn post(&mut self, qp: &Watched<rxe_runtime::Qp>) -> Result {
        self.error.take().map_or(Ok(()), Err)?;
        let mut posting = qp.posting()?;
        self.each(|request, buffers| Ok(posting.check(request, buffers)?))?;
        let listed = self.requests.iter().map(|(request, data)| match data {
            Data::Registered(part) => (request, &self.sges[part.clone()]),
            Data::Inline(_) => (request, &[][..]),
        });
        checking::work::admit_batch(qp.token(), listed)?;
        if self.requests.len() > posting.room() as usize {
            return Err(Error::quiet(libc::ENOMEM));
        }
        // SAFETY: the caller's promise.
        self.each(|request, buffers| unsafe {
            checking::work::push(qp.token(), &mut posting, request, buffers)
        })
    }

    #[inline]
    fn each(&self, mut visit: impl FnMut(&SendRequest, Buffers<'_>) -> Result) -> Result {
        self.requests.iter().try_for_each(|(request, data)| match data {
            Data::Registered(part) => visit(request, Buffers::Registered(&self.sges[part.clone()])),
            Data::Inline(part) => visit(request, Buffers::Inline(&[&self.bytes[part.clone()]])),
        })
    }

    pub fn clear(&mut self) {
        self.requests.clear();
        self.sges.clear();
        self.bytes.clear();
        self.error = None;
    }
}

fn narrow(length: usize) -> u32 {
    length.try_into().unwrap_or(u32::MAX)
}
