//! Waiting as a tokio task.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use tokio::io::unix::AsyncFd;

use crate::cm::{ConnectRequest, Connection, Handshake, Listener, Options};
use crate::{
    Completion, CompletionChannel, Cq, Device, Error, ErrorKind, Event, ObjectId, Qp, Result,
};

impl Cq {
    /// As [`wait`](Self::wait), for a task. Cancelling it loses no completion.
    ///
    /// This and the other `_async` methods need the feature `tokio`, and a runtime with I/O. One
    /// that is given a [timeout](Options::timeout) needs its timers too.
    ///
    /// ```
    #[doc = include_str!("../examples/echo_tokio.rs")]
    /// ```
    pub async fn wait_async(&self) -> Result<Completion> {
        if let Some(completion) = self.first_look()? {
            return Ok(completion);
        }
        let sleeper = self.sleeper()?;
        until(watch(sleeper.channel.as_fd())?, || sleeper.arm_and_poll()).await
    }
}

impl CompletionChannel {
    /// As [`wait`](Self::wait), for a task. Cancelling it loses no announcement.
    pub async fn wait_async(&self) -> Result<ObjectId> {
        until(watch(self.as_fd())?, || self.poll()).await
    }
}

impl Device {
    /// As [`wait_event`](Self::wait_event), for a task. Cancelling it loses no event.
    pub async fn wait_event_async(&self) -> Result<Event> {
        until(watch(self.as_fd())?, || self.poll_event()).await
    }
}

impl Listener {
    /// As [`wait`](Self::wait), for a task. Cancelling it loses no request.
    pub async fn wait_async(&self) -> Result<ConnectRequest> {
        until(watch(self.as_fd())?, || self.poll()).await
    }
}

impl ConnectRequest {
    /// As [`accept_with`](Self::accept_with), for a task. Cancelling it ends the connection.
    pub async fn accept_async(self, qp: Qp, options: &Options) -> Result<Connection> {
        shake_hands(self.answer(qp, options)?).await
    }
}

impl Connection {
    /// As [`connect_with`](Self::connect_with), for a task. Cancelling it withdraws the request.
    pub async fn connect_async(qp: Qp, address: SocketAddr, options: &Options) -> Result<Self> {
        shake_hands(Handshake::connect(qp, address, options)?).await
    }

    /// As [`wait_closed`](Self::wait_closed), for a task.
    pub async fn wait_closed_async(&self) -> Result<()> {
        until(watch(self.as_fd())?, || Ok(self.is_closed().then_some(()))).await
    }
}

async fn shake_hands(mut handshake: Handshake) -> Result<Connection> {
    let timeout = handshake.timeout;
    let answer = until(watch(handshake.as_fd())?, || handshake.poll());
    let outcome = match timeout {
        None => answer.await,
        Some(timeout) => (tokio::time::timeout(timeout, answer).await)
            .unwrap_or_else(|elapsed| Err(Error::new(ErrorKind::TimedOut, elapsed.to_string()))),
    };
    handshake.finish(outcome)
}

/// A copy of the descriptor is registered, so that any number of tasks can wait on one object.
fn watch(fd: BorrowedFd<'_>) -> Result<AsyncFd<OwnedFd>> {
    fd.try_clone_to_owned().and_then(rxe_control::watch).map_err(cannot_wait)
}

/// Repeats `attempt` until it has something, and sleeps in between until `fd` signals afresh.
async fn until<T>(
    fd: AsyncFd<OwnedFd>,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    loop {
        if let Some(found) = attempt()? {
            return Ok(found);
        }
        fd.readable().await.map_err(cannot_wait)?.clear_ready();
    }
}

fn cannot_wait(error: std::io::Error) -> Error {
    Error::new(ErrorKind::Other, format!("cannot wait: {error}"))
}
