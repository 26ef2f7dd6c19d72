//! The directory that the libraries are written to.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{self, Path, PathBuf};
use std::{env, io};

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::stat::{Mode, umask};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

use super::sweep::sweep;

const READ_ONLY_TO_OTHERS: Mode = Mode::S_IWGRP.union(Mode::S_IWOTH);

/// Files are named after their content and appear whole, so any number of runs can share a store.
pub struct Store {
    root: PathBuf,
}

impl Store {
    /// Calls `fill` with each of this user's usual places in turn, until one can hold the files.
    pub fn fill_private<T>(fill: impl Fn(&Self) -> io::Result<T>) -> io::Result<T> {
        let user = geteuid().as_raw();
        // Under sudo these can still be another user's.
        let own = |name| {
            let directory = PathBuf::from(env::var_os(name)?);
            (directory.is_absolute() && directory.metadata().ok()?.uid() == user)
                .then_some(directory)
        };
        let outer = sole_user_outside();
        // Root's programs may become any user, and must still be able to load the libraries.
        let shared = user == 0 && outer.is_none();
        let candidates = [
            own("XDG_CACHE_HOME").map(|cache| cache.join("rxe")),
            own("HOME").map(|home| home.join(".cache/rxe")),
            shared.then(|| "/var/cache/rxe".into()),
            own("XDG_RUNTIME_DIR").map(|runtime| runtime.join("rxe")),
            Some(env::temp_dir().join(format!("rxe-{}", outer.unwrap_or(user)))),
        ];
        let mut roots: Vec<_> = candidates.into_iter().flatten().collect();
        roots.sort_by_key(|root| shared && !is_open_to_all(root));

        let (mut refusals, mask) = (Vec::new(), umask(READ_ONLY_TO_OTHERS));
        let filled = roots.iter().find_map(|root| {
            let store = Self::open(root, if shared { 0o755 } else { 0o700 });
            let filled = store.and_then(|store| store.private_to(user)).and_then(|store| {
                sweep(&store.root);
                fill(&store)
            });
            filled.map_err(|error| refusals.push(error.to_string())).ok()
        });
        umask(mask);
        filled.ok_or_else(|| {
            io::Error::other(format!(
                "no directory can hold the libraries ({}): set XDG_CACHE_HOME to one of yours",
                refusals.join("; ")
            ))
        })
    }

    /// A directory of the user's choosing, which others may read but not write. It sets the umask.
    pub fn at(root: &Path) -> io::Result<Self> {
        umask(READ_ONLY_TO_OTHERS);
        Self::open(root, 0o755)
    }

    fn open(root: &Path, mode: u32) -> io::Result<Self> {
        let root = path::absolute(root)?;
        check_loadable(&root)?;
        DirBuilder::new().recursive(true).mode(mode).create(&root).map_err(at(&root))?;
        let flags = statvfs(&root).map_err(|errno| at(&root)(errno.into()))?.flags();
        if flags.intersects(FsFlags::ST_NOEXEC | FsFlags::ST_RDONLY) {
            return Err(at(&root)(io::Error::other("mounted noexec or read-only")));
        }
        Ok(Self { root })
    }

    /// Whoever can write here can run code as the user.
    fn private_to(self, user: u32) -> io::Result<Self> {
        let metadata = self.root.symlink_metadata().map_err(at(&self.root))?;
        if metadata.uid() != user {
            return Err(at(&self.root)(io::Error::other("it belongs to another user")));
        }
        if metadata.is_dir() && metadata.mode() & 0o022 != 0 {
            return Err(at(&self.root)(io::Error::other("other users can write to it")));
        }
        Ok(self)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Makes sure that a file is there, even if something has removed or truncated it.
    pub fn ensure_file(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        if path.metadata().is_ok_and(|found| found.len() == content.len() as u64) {
            return Ok(());
        }
        self.publish(path, |draft| {
            // Past this limit a write ends the process.
            if getrlimit(Resource::RLIMIT_FSIZE)?.0 < content.len() as _ {
                return Err(io::Error::other("larger than `ulimit -f` allows"));
            }
            fs::write(draft, content)?;
            fs::set_permissions(draft, Permissions::from_mode(0o644))
        })
    }

    pub fn ensure_link(&self, path: &Path, target: &str) -> io::Result<()> {
        if path.is_symlink() { Ok(()) } else { self.publish(path, |draft| symlink(target, draft)) }
    }

    fn publish(&self, path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        // Not the process id: containers that share a store can share those too.
        let draft = self.path(&format!(".draft-{:016x}", fastrand::u64(..)));
        fs::create_dir_all(path.parent().unwrap_or(&self.root))
            .and_then(|()| make(&draft))
            .and_then(|()| fs::rename(&draft, path))
            .inspect_err(|_| drop(fs::remove_file(&draft)))
            .map_err(at(path))
    }
}

/// In a user namespace that maps one user alone, who that is outside it. Inside, anyone may be root.
fn sole_user_outside() -> Option<u32> {
    let map = fs::read_to_string("/proc/self/uid_map").ok()?;
    match map.split_whitespace().collect::<Vec<_>>()[..] {
        [_, outside, "1"] => outside.parse().ok(),
        _ => None,
    }
}

/// Whether every user can pass through as much of a path as exists.
fn is_open_to_all(path: &Path) -> bool {
    path.ancestors().filter_map(|step| step.metadata().ok()).all(|step| step.mode() & 0o001 != 0)
}

/// Refuses a directory that the loader's lists cannot name.
pub fn check_loadable(directory: &Path) -> io::Result<()> {
    if directory.as_os_str().as_bytes().iter().any(|byte| b" :;$\n".contains(byte)) {
        return Err(at(directory)(io::Error::other(
            "LD_PRELOAD cannot hold a space or any of :;$",
        )));
    }
    Ok(())
}

/// Puts the path in an error's message.
pub fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
