//! The directory that the libraries and the sysfs view are written to.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{self, Path, PathBuf};
use std::{env, io};

use nix::sys::stat::{Mode, umask};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

/// Files are named after their content and appear whole, so any number of runs can share a store.
pub struct Store {
    root: PathBuf,
}

impl Store {
    /// The first of this user's usual places that can hold libraries.
    pub fn private() -> io::Result<Self> {
        let user = geteuid().as_raw();
        // Under sudo these can still be another user's.
        let own = |name| {
            let directory = PathBuf::from(env::var_os(name)?);
            (directory.is_absolute() && directory.metadata().ok()?.uid() == user)
                .then_some(directory)
        };
        let candidates = [
            own("XDG_CACHE_HOME").map(|cache| cache.join("rxe")),
            own("HOME").map(|home| home.join(".cache/rxe")),
            own("XDG_RUNTIME_DIR").map(|runtime| runtime.join("rxe")),
            Some(env::temp_dir().join(format!("rxe-{user}"))),
        ];
        let mut refusals = Vec::new();
        for root in candidates.into_iter().flatten() {
            match Self::open(&root, 0o700).and_then(|store| store.private_to(user)) {
                Ok(store) => return Ok(store),
                Err(error) => refusals.push(error.to_string()),
            }
        }
        Err(io::Error::other(format!(
            "no directory can hold the libraries ({}): set XDG_CACHE_HOME to one of yours",
            refusals.join("; ")
        )))
    }

    /// A directory of the user's choosing, which others may read but not write. It sets the umask.
    pub fn at(root: &Path) -> io::Result<Self> {
        umask(Mode::S_IWGRP | Mode::S_IWOTH);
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
        if metadata.uid() != user || metadata.is_dir() && metadata.mode() & 0o022 != 0 {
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
