//! A shard's dealings with the daemon over shared memory.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rxe_core::Slot;
use rxe_core::link::Ends;
use rxe_shm::Broker;

use super::Client;
use super::channel::Channel;
use crate::protocol::Request;
use crate::{DeviceId, Error, LocalNews};

/// One shard's line to a daemon that deals in shared memory.
#[derive(Clone, Debug)]
pub struct Introductions {
    channel: Arc<Channel>,
    device: DeviceId,
    slot: Slot,
}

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
        channel.audience.add((device, slot), Arc::new(hear));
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
