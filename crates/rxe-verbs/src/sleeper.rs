//! Sleeping on a completion queue that has no channel of the program's.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::{Arm, Completion, CompletionChannel, Cq, Device, Error, Result};

/// A thread or task that waits on a completion queue.
pub(crate) struct Sleeper<'a> {
    cq: &'a Cq,
    pub(crate) channel: &'a CompletionChannel,
}

impl Cq {
    /// Sleeps until there is a completion, for at most `timeout` unless that is `None`.
    ///
    /// A queue that was made by a [`CompletionChannel`] is waited for through that.
    pub fn wait(&self, timeout: impl Into<Option<Duration>>) -> Result<Completion> {
        if let Some(completion) = self.first_look()? {
            return Ok(completion);
        }
        let sleeper = self.sleeper()?;
        sleeper.channel.until(timeout.into(), || sleeper.arm_and_poll())
    }

    /// The poll that a wait begins with.
    pub(crate) fn first_look(&self) -> Result<Option<Completion>> {
        self.own_channel().and_then(|_| self.poll())
    }

    pub(crate) fn sleeper(&self) -> Result<Sleeper<'_>> {
        let own = self.own_channel()?;
        let channel = match own.get() {
            Some(channel) => channel,
            None => {
                let made = Device::new(self.inner.context().clone()).create_channel()?;
                own.get_or_init(|| made)
            }
        };
        self.inner.subscribe(&channel.inner).map_err(Error::runtime)?;
        self.sleepers.fetch_add(1, SeqCst);
        Ok(Sleeper { cq: self, channel })
    }

    fn own_channel(&self) -> Result<&OnceLock<CompletionChannel>> {
        let text = "the queue belongs to a completion channel: wait on that";
        self.channel.as_ref().ok_or_else(|| Error::invalid(text))
    }
}

impl Sleeper<'_> {
    /// The last look before sleeping. After `None`, the next completion makes the channel readable.
    pub(crate) fn arm_and_poll(&self) -> Result<Option<Completion>> {
        let open =
            std::iter::from_fn(|| self.channel.poll().transpose()).try_for_each(|id| id.map(drop));
        self.cq.arm(Arm::Any)?;
        // The flushed work of a lost device comes before the news of it.
        self.cq.poll()?.map_or(open.map(|()| None), |completion| Ok(Some(completion)))
    }
}

impl Drop for Sleeper<'_> {
    fn drop(&mut self) {
        // It may have used up the announcement that another one armed the queue for.
        if self.cq.sleepers.fetch_sub(1, SeqCst) > 1 {
            self.cq.inner.announce();
        }
    }
}
