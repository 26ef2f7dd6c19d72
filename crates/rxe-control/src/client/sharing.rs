//! A shard's dealings with the daemon over shared memory.

use std::collections::HashMap;
use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rxe_core::Slot;
use rxe_core::link::Ends;
use rxe_shm::Broker;

use super::Client;
use super::channel::Channel;
use crate::protocol::Request;
use crate::{DeviceId, Error, LocalNews};

type Hearer = Arc<dyn Fn(LocalNews, Vec<OwnedFd>) + Send + Sync>;

/// One shard's line to a daemon that deals in shared memory.
#[derive(Clone, Debug)]
pub struct Introductions {
    channel: Arc<Channel>,
    device: DeviceId,
    slot: Slot,
}

/// Who hears the news for each shard.
#[derive(Default)]
pub(super) struct Audience(Mutex<HashMap<(DeviceId, Slot), Hearer>>);

impl Client {
    /// What a shard needs to share memory, unless the daemon is too old for that.
    pub fn sharing(&self, device: DeviceId, slot: Slot) -> Result<Option<Introductions>, Error> {
        let offered = self.channel()?.revision()? >= 1;
        Ok(offered.then(|| Introductions { channel: Arc::clone(&self.channel), device, slot }))
    }
}

impl Introductions {
    /// Lets others meet the shard. Until it is closed, its news goes to `hear` as notices do.
    pub fn begin(
        &self,
        hear: impl Fn(LocalNews, Vec<OwnedFd>) + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let Self { ref channel, device, slot } = *self;
        channel.audience.hearers().insert((device, slot), Arc::new(hear));
        channel.call(Request::Share { device, slot }).map(drop)
    }
}

impl Broker for Introductions {
    fn introduce(&self, ends: Ends) -> bool {
        self.channel.try_tell(Request::Introduce { device: self.device, slot: self.slot, ends })
    }

    /// If the daemon is not told, the other shard still finds the bell closed when it next sleeps.
    fn part(&self, ends: Ends) {
        self.channel.try_tell(Request::Part { device: self.device, slot: self.slot, ends });
    }
}

impl Audience {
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
