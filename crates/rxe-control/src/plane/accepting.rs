//! Takes clients from the daemon's listener.

use std::future::poll_fn;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::task::Poll;

use tokio::net::UnixListener;
use tokio::task;
use tokio::time::sleep;

use super::admission::Claim;
use super::connection;
use super::run::{BACK_OFF, Shared};
use crate::Refusal;

impl Shared {
    /// Accepts clients for ever.
    pub(super) async fn accept(self: &Rc<Self>, listener: &UnixListener) {
        // Closing this makes room to tell a client that there are no descriptors left for it.
        let mut spare = None;
        loop {
            spare = spare.or_else(|| listener.as_fd().try_clone_to_owned().ok());
            let error = match listener.accept().await {
                Ok((stream, _)) => {
                    task::spawn_local(connection::serve(self.clone(), stream, Claim::Credentials));
                    continue;
                }
                Err(error) => error,
            };
            spare = None;
            match poll_fn(|cx| Poll::Ready(listener.poll_accept(cx))).await {
                Poll::Ready(Ok((stream, _))) => {
                    connection::refuse(self, &stream, Refusal::system("take a client")(error));
                }
                Poll::Ready(Err(_)) => {
                    if self.plane().log.allow() {
                        tracing::warn!("cannot accept a client: {error}");
                        self.changed();
                    }
                    sleep(BACK_OFF).await;
                }
                Poll::Pending => {}
            }
        }
    }
}
