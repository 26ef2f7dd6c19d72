//! The shards that listen for news of shared memory.

use std::collections::HashMap;
use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rxe_core::Slot;

use crate::{DeviceId, LocalNews};

type Hearer = Arc<dyn Fn(LocalNews, Vec<OwnedFd>) + Send + Sync>;

/// Who hears the news for each shard.
#[derive(Default)]
pub(super) struct Audience(Mutex<HashMap<(DeviceId, Slot), Hearer>>);

impl Audience {
    pub(super) fn add(&self, shard: (DeviceId, Slot), hear: Hearer) {
        self.hearers().insert(shard, hear);
    }

    /// News for a shard that has closed is dropped: the daemon is about to learn of that.
    pub(super) fn deliver(
        &self,
        shard: (DeviceId, Slot),
        news: LocalNews,
        descriptors: Vec<OwnedFd>,
    ) {
        let hear = self.hearers().get(&shard).cloned();
        hear.inspect(|hear| hear(news, descriptors));
    }

    pub(super) fn remove(&self, shard: (DeviceId, Slot)) {
        self.hearers().remove(&shard);
    }

    fn hearers(&self) -> MutexGuard<'_, HashMap<(DeviceId, Slot), Hearer>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Audience {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Audience").finish_non_exhaustive()
    }
}
