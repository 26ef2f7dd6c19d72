//! The plane's event loop.

use std::cell::{Cell, RefCell, RefMut};
use std::future::{self, poll_fn};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rxe_net::interface::Watcher;
use tokio::io::unix::AsyncFd;
use tokio::net::UnixListener;
use tokio::sync::Notify;
use tokio::task::{self, LocalSet};
use tokio::time::{sleep, sleep_until, timeout};

use super::Plane;
use crate::{Error, sys};

/// The pause after a failure that is likely to repeat, such as running out of descriptors.
pub(super) const BACK_OFF: Duration = Duration::from_millis(100);

/// What the plane's tasks share. No borrow of the plane is held across a wait.
pub(super) struct Shared {
    plane: RefCell<Plane>,
    watcher: Watcher,
    news: AsyncFd<OwnedFd>,
    changed: Notify,
    /// Says that something has happened, which may show in the sysfs view.
    pub(super) stirred: Notify,
    /// How many processes are relying on the plane.
    users: Cell<usize>,
    users_changed: Notify,
}

/// Keeps a private daemon from exiting.
pub(super) struct Busy<'a>(&'a Shared);

impl Shared {
    pub(super) fn new(plane: Plane) -> Result<Rc<Self>, Error> {
        let failed = Error::io("watch the network interfaces");
        let watcher = Watcher::new().map_err(&failed)?;
        let news = watcher.as_fd().try_clone_to_owned().and_then(sys::watch).map_err(&failed)?;
        let (changed, stirred, users, users_changed) = Default::default();
        Ok(Rc::new(Self {
            plane: plane.into(),
            watcher,
            news,
            changed,
            stirred,
            users,
            users_changed,
        }))
    }

    pub(super) fn plane(&self) -> RefMut<'_, Plane> {
        self.plane.borrow_mut()
    }

    /// Says that the plane may have a new deadline or a new device.
    pub(super) fn changed(&self) {
        self.changed.notify_one();
    }

    pub(super) fn busy(&self) -> Busy<'_> {
        self.users.set(self.users.get() + 1);
        self.users_changed.notify_one();
        Busy(self)
    }

    /// Returns once nobody has relied on the plane for `span`.
    pub(super) async fn idle_for(&self, span: Duration) {
        while timeout(span, self.users_changed.notified()).await.is_ok() || self.users.get() > 0 {}
    }

    /// Runs the plane until `stop` is ready, and then shuts it down.
    pub(super) async fn run(&self, stop: impl Future<Output = ()>) {
        let tasks = LocalSet::new();
        let work = async {
            tokio::select! {
                () = stop => {}
                () = self.drive() => {}
                () = self.follow_interfaces() => {}
            }
        };
        tasks.run_until(work).await;
        // The port is released before clients hear of it, so that it is free once they let go.
        self.plane().shut_down();
    }

    /// Serves packets and timers.
    async fn drive(&self) {
        loop {
            let deadline = self.plane().deadline();
            let timer = pin!(async {
                match deadline {
                    Some(deadline) => sleep_until(deadline.into()).await,
                    None => future::pending().await,
                }
            });
            let packets = poll_fn(|cx| self.plane().poll_packets(cx));
            tokio::select! {
                () = packets => task::yield_now().await,
                () = timer => {}
                () = self.changed.notified() => {}
            }
            self.plane().tick(Instant::now());
            self.stirred.notify_one();
        }
    }

    async fn follow_interfaces(&self) {
        while let Ok(mut ready) = self.news.readable().await {
            ready.clear_ready();
            self.watcher.clear();
            while self.plane().follow_interfaces().is_err() {
                sleep(BACK_OFF).await;
            }
            self.changed();
        }
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.users.set(self.0.users.get() - 1);
        self.0.users_changed.notify_one();
    }
}

pub(super) fn runtime() -> Result<tokio::runtime::Runtime, Error> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().map_err(Error::io("start the control plane"))
}

pub(super) fn register(listener: net::UnixListener) -> Result<UnixListener, Error> {
    let registered = listener.set_nonblocking(true).and_then(|()| UnixListener::from_std(listener));
    registered.map_err(Error::io("listen for clients"))
}
