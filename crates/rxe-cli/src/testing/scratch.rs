//! The temporary directory of a run.

use std::fs::{self, DirBuilder, File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};
use std::time::Duration;
use std::{io, process};

use rxe_check::run::{Directory, Plan};

const PREFIX: &str = "rxe-run-";

/// The run's directory has a secret name, in one that others cannot list. That is locked until the
/// run ends, and then removed.
pub struct Scratch {
    outer: PathBuf,
    directory: Directory,
    owner: u32,
    _lock: File,
}

impl Scratch {
    pub fn new(parent: &Path, plan: &Plan) -> Result<Self, String> {
        sweep(parent);
        Self::create(parent, plan).map_err(|error| {
            format!("cannot make a directory in {}: {error}; set TMPDIR", parent.display())
        })
    }

    fn create(parent: &Path, plan: &Plan) -> io::Result<Self> {
        // The standard hasher has a key from the system.
        let random = || format!("{:016x}", RandomState::new().hash_one(0));
        let outer = path::absolute(parent)?.join(format!("{PREFIX}{}", random()));
        DirBuilder::new().mode(0o700).create(&outer)?;
        let fill = || {
            let lock = File::open(&outer)?;
            lock.lock()?;
            fs::set_permissions(&outer, Permissions::from_mode(0o711))?;
            Ok::<_, io::Error>((Directory::create(outer.join(random()), plan)?, lock))
        };
        let (directory, _lock) = fill().inspect_err(|_| _ = fs::remove_dir_all(&outer))?;
        Ok(Self { outer, directory, owner: process::id(), _lock })
    }

    pub fn directory(&self) -> &Directory {
        &self.directory
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // A forked child leaves it to its parent.
        if self.owner == process::id() {
            _ = fs::remove_dir_all(&self.outer);
        }
    }
}

/// Removes what this user's runs left when they were killed. A new one may not have its lock yet.
fn sweep(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_old_and_ours = |about: fs::Metadata| {
            let age = about.modified().ok().and_then(|time| time.elapsed().ok());
            about.is_dir()
                && about.uid() == nix::unistd::geteuid().as_raw()
                && age > Some(Duration::from_secs(60))
        };
        let name = entry.file_name();
        let number = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
        if number.is_some_and(|it| it.len() == 16 && u64::from_str_radix(it, 16).is_ok())
            && entry.metadata().is_ok_and(is_old_and_ours)
            && File::open(entry.path()).is_ok_and(|directory| directory.try_lock().is_ok())
        {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}
