//! Keeps the daemon's [views](crate::sysfs) up to date, for programs that only read files.

use std::os::linux::net::SocketAddrExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use tokio::net::UnixListener;
use tokio::time::{sleep, timeout};

use super::run::Shared;
use crate::sysfs::{self, Directory, REFRESH_AT_LEAST};
use crate::{Address, Error};

/// The least time between two updates.
const INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Views {
    address: Address,
    /// Our own user's, where it was last written.
    usual: Option<Directory>,
    /// The one that the settings ask for.
    chosen: Option<Directory>,
}

impl Views {
    pub(super) fn new(listener: &UnixListener, chosen: Option<&Path>) -> Result<Self, Error> {
        let bound = listener.local_addr().map_err(Error::io("listen for clients"))?;
        let bound = std::os::unix::net::SocketAddr::from(bound);
        let address = match bound.as_abstract_name() {
            Some(name) => Address::Abstract(String::from_utf8_lossy(name).into()),
            None => Address::Path(bound.as_pathname().unwrap_or(Path::new("")).into()),
        };
        let adopt = |root: &Path| {
            let action = format!("keep the sysfs view in {}", root.display());
            Directory::adopt(root).map_err(Error::io(&action))
        };
        Ok(Self { address, usual: None, chosen: chosen.map(adopt).transpose()? })
    }

    /// Follows the plane for ever. With no traffic and no calls, it sleeps.
    pub(super) async fn keep(&mut self, shared: &Shared) {
        let mut failing = false;
        loop {
            let outcome = self.update(shared);
            if let (Err(error), false) = (&outcome, failing) {
                tracing::warn!("cannot write the sysfs view: {error}");
            }
            failing = outcome.is_err();
            // Clients count in their own memory, and do not tell.
            let counting = shared.plane().devices.values().any(|d| !d.shards.lent.is_empty());
            sleep(INTERVAL).await;
            if !counting && !matches!(outcome, Ok(false)) {
                _ = timeout(REFRESH_AT_LEAST, shared.stirred.notified()).await;
            }
        }
    }

    /// Says whether both are now current. A client may be writing, and the plane waits for nobody.
    fn update(&mut self, shared: &Shared) -> io::Result<bool> {
        let devices = || Some(shared.plane().report_devices());
        let chosen = self.chosen.as_ref().map(|view| view.update(Duration::ZERO, devices));
        let (usual, current) = sysfs::update_usual(&self.address, Duration::ZERO, devices)?;
        self.usual = Some(usual);
        Ok(chosen.unwrap_or(Ok(true))? && current)
    }
}

impl Drop for Views {
    fn drop(&mut self) {
        self.usual.iter().for_each(|view| _ = fs::remove_dir_all(&view.root));
        // This one stays, because it may be mounted elsewhere.
        self.chosen.iter().for_each(|view| _ = view.update(Duration::ZERO, || Some(Vec::new())));
    }
}
