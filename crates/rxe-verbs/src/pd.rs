//! Protection domains.

use std::sync::Arc;

use crate::{Device, Error, ObjectId, Result, ThreadDomain};

/// A protection domain: memory works only with the queue pairs of the same one.
///
/// Clones are the same domain.
#[derive(Clone)]
pub struct Pd {
    pub(crate) inner: Arc<rxe_runtime::Pd>,
    pub(crate) id: ObjectId,
    pub(crate) shard: Option<usize>,
}

crate::debug_with!(Pd);

impl Device {
    /// Makes a protection domain.
    pub fn create_pd(&self) -> Result<Pd> {
        let inner = self.context.alloc_pd().map_err(Error::runtime)?;
        Ok(Pd { inner: Arc::new(inner), id: ObjectId::new(), shard: None })
    }
}

impl Pd {
    /// The same domain, whose queue pairs go in `domain` unless their builder names another.
    pub fn create_parent_domain(&self, domain: &ThreadDomain) -> Self {
        Self { shard: Some(domain.shard), ..self.clone() }
    }

    /// Its device.
    pub fn device(&self) -> Device {
        Device::new(self.inner.context().clone())
    }
}
