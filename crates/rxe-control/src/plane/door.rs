//! The address at which a daemon admits the holders of its [`Ticket`].

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::UnixListener;
use tokio::sync::Semaphore;
use tokio::task;
use tokio::time::{sleep, timeout};

use super::admission::Claim;
use super::run::{self, BACK_OFF, Shared};
use super::{connection, listener};
use crate::{Error, Ticket};

/// How long a caller may take to show its ticket.
const PATIENCE: Duration = Duration::from_secs(5);
/// Anybody can call, so no more than this many are waited for at once.
const MAX_CALLERS: usize = 16;

pub(super) struct Door {
    listener: UnixListener,
    ticket: Ticket,
}

impl Door {
    pub(super) fn open(ticket: Ticket) -> Result<Self, Error> {
        Ok(Self { listener: run::register(listener::listen(&ticket.door())?)?, ticket })
    }

    /// Accepts clients for ever.
    pub(super) async fn accept(&self, shared: &Rc<Shared>) {
        let (places, secret) = (Arc::new(Semaphore::new(MAX_CALLERS)), self.ticket.secret);
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((mut stream, _)) = self.listener.accept().await else {
                sleep(BACK_OFF).await;
                continue;
            };
            let shared = shared.clone();
            task::spawn_local(async move {
                let Ok(Ok(shown)) = timeout(PATIENCE, stream.read_u128_le()).await else { return };
                drop(place);
                let claim = if shown == secret { Claim::Ticket } else { Claim::Credentials };
                connection::serve(shared, stream, claim).await;
            });
        }
    }
}
