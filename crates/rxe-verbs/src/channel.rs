//! Completion channels.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use crate::event::Deadline;
use crate::{Device, Error, ObjectId, Result};

/// Lets one thread sleep on many completion queues, or on those and other descriptors.
///
/// A queue that has been [armed](crate::Cq::arm) announces its next completion here, once. The channel's
/// descriptor is readable while an announcement waits. For a single queue,
/// [`Cq::wait`](crate::Cq::wait) is simpler.
///
/// ```
/// # use rxe_verbs::*;
/// # fn main() -> Result<()> {
/// # let device = Device::open()?;
/// # let pd = device.create_pd()?;
/// let channel = device.create_channel()?;
/// let cq = channel.create_cq(16)?;
/// # let qp = pd.create_qp(QpKind::Rc, &cq)?;
/// # qp.post_receive(0, pd.create_buffer(64)?)?;
/// cq.arm(Arm::Any)?;
/// # qp.abort()?;
/// assert_eq!(channel.wait(None)?, cq.id());
/// // Arm before polling, so that nothing can slip in between.
/// cq.arm(Arm::Any)?;
/// while let Some(completion) = cq.poll()? {
///     println!("{completion:?}");
/// }
/// # Ok(()) }
/// ```
pub struct CompletionChannel {
    pub(crate) inner: rxe_runtime::CompletionChannel,
    pub(crate) device: Device,
}

crate::debug_with!(CompletionChannel);

impl Device {
    /// Makes a completion channel.
    pub fn create_channel(&self) -> Result<CompletionChannel> {
        let inner = self.context.create_channel().map_err(Error::runtime)?;
        Ok(CompletionChannel { inner, device: self.clone() })
    }
}

impl CompletionChannel {
    /// Takes an announcement if one waits, and says which queue made it.
    pub fn poll(&self) -> Result<Option<ObjectId>> {
        self.device.context.check_process().map_err(Error::runtime)?;
        Ok(self.inner.try_take().map_err(Error::runtime)?.map(ObjectId))
    }

    /// Waits for an announcement, for at most `timeout` unless that is `None`.
    pub fn wait(&self, timeout: impl Into<Option<Duration>>) -> Result<ObjectId> {
        self.until(timeout.into(), || self.poll())
    }

    /// Repeats `attempt` until it has something, and waits in between for an announcement.
    pub(crate) fn until<T>(
        &self,
        timeout: Option<Duration>,
        attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let deadline = Deadline::after(timeout);
        deadline.repeat(attempt, || match self.inner.await_news(deadline.0) {
            true => Ok(()),
            false => deadline.sleep_on(self.as_fd()),
        })
    }
}

impl AsFd for CompletionChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }
}
