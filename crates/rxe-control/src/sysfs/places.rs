//! Where a user's views are. A daemon and its clients each work that out for themselves.

use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use nix::unistd::geteuid;

use super::directory::{Directory, RECORD};
use crate::Address;
use crate::status::DeviceStatus;

/// Where views go if they can, since their counters are rewritten often.
const MEMORY: &str = "/dev/shm";
/// How a view's name starts. `rxe-preload` tells it by that from a tree of the user's own making.
const PREFIX: &str = "live-";
/// A view that has not been refreshed for a few times this long is left over from a dead daemon.
pub(crate) const REFRESH_AT_LEAST: Duration = Duration::from_secs(600);

/// Updates this user's view of the daemon at `address`, in the first place that will take it.
/// Returns it with what [`Directory::update`] said.
pub(crate) fn update_usual(
    address: &Address,
    patience: Duration,
    mut devices: impl FnMut() -> Option<Vec<DeviceStatus>>,
) -> io::Result<(Directory, bool)> {
    // An abstract address means another daemon in each network namespace.
    let namespace = fs::metadata("/proc/thread-self/ns/net").map_or(0, |link| link.ino());
    let mut hasher = DefaultHasher::new();
    (namespace, address.to_string()).hash(&mut hasher);
    let name = format!("{PREFIX}{:016x}", hasher.finish());

    let mut attempt = |parent: &Path| {
        let home = home_in(parent)?;
        let view = Directory { root: home.join(&name) };
        if !view.root.exists() {
            sweep(&home);
        }
        view.update(patience, &mut devices).map(|current| (view, current))
    };
    let temporary = env::temp_dir();
    attempt(Path::new(MEMORY)).or_else(|first| {
        attempt(&temporary).map_err(|second| {
            io::Error::other(format!("{MEMORY}: {first}; {}: {second}", temporary.display()))
        })
    })
}

/// A name may be taken: users in different user namespaces can have the same ID.
fn home_in(parent: &Path) -> io::Result<PathBuf> {
    let attempt = |number| {
        let home = parent.join(format!("rxe-sysfs-{}.{number}", geteuid()));
        claim(&home).map(|()| home)
    };
    attempt(0).or_else(|error| (1..16).find_map(|number| attempt(number).ok()).ok_or(error))
}

/// Makes sure of a directory that nobody else can write to. It is never removed, so it stays ours.
fn claim(home: &Path) -> io::Result<()> {
    let made = DirBuilder::new().mode(0o700).create(home);
    let found = home.symlink_metadata().map_err(|error| made.err().unwrap_or(error))?;
    let is_ours = found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o022 == 0;
    if is_ours { Ok(()) } else { Err(io::Error::other("its directory is another user's")) }
}

fn sweep(home: &Path) {
    for view in fs::read_dir(home).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let refreshed = view.join(RECORD).metadata().and_then(|record| record.modified());
        if refreshed.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > 3 * REFRESH_AT_LEAST)) {
            _ = fs::remove_dir_all(view);
        }
    }
}
