//! Writes a view, which other processes may be reading or about to write.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use nix::sys::resource::{Resource, getrlimit};

use super::layout::{Entry, TOP, Tree};
use crate::status::DeviceStatus;

/// Holds the tree as it was last written, or nothing while that is in doubt. It is also the lock,
/// and the sign that the directory is a view.
pub(super) const RECORD: &str = ".record";
const DRAFT: &str = ".draft";

pub(crate) struct Directory {
    pub(crate) root: PathBuf,
}

impl Directory {
    /// Makes `root` a view, unless it holds something else.
    #[cfg(feature = "plane")]
    pub(crate) fn adopt(root: &Path) -> io::Result<Self> {
        let is_empty = |mut entries: fs::ReadDir| entries.next().is_none();
        if !root.join(RECORD).exists() && !fs::read_dir(root).map_or(true, is_empty) {
            return Err(io::Error::other("it holds other files: name an empty or a new directory"));
        }
        let directory = Self { root: root.into() };
        directory.update(Duration::ZERO, || Some(Vec::new())).map(|_| directory)
    }

    /// Shows what `devices` gives, if it gives anything. It is asked only once the writer before has
    /// finished, so the view never goes back in time. Says whether that was within `patience`.
    pub(crate) fn update(
        &self,
        patience: Duration,
        devices: impl FnOnce() -> Option<Vec<DeviceStatus>>,
    ) -> io::Result<bool> {
        let Some(record) = self.lock(patience)? else { return Ok(false) };
        let mut written = Vec::new();
        (&*record).read_to_end(&mut written)?;
        let tree = match devices() {
            Some(devices) => Tree::of(&devices),
            None if written.is_empty() => Tree::of(&[]),
            None => return Ok(true),
        };
        let encoded = postcard::to_stdvec(&tree).map_err(io::Error::other)?;
        let mut old = postcard::from_bytes(&written).ok();
        old.iter_mut().for_each(|old| self.note_damage(old));
        if old.as_ref() == Some(&tree) {
            return record.set_modified(SystemTime::now()).map(|()| true);
        }
        // A write past the limit would be fatal to the program that we are a guest in.
        if getrlimit(Resource::RLIMIT_FSIZE)?.0 < encoded.len() as _ {
            return Err(Errno::EFBIG.into());
        }
        record.set_len(0)?;
        if old.is_none_or(|old| self.change(&old, &tree).is_err()) {
            TOP.iter().for_each(|top| _ = fs::remove_dir_all(self.root.join(top)));
            self.change(&Tree::default(), &tree)?;
        }
        record.write_all_at(&encoded, 0).map(|()| true)
    }

    fn lock(&self, patience: Duration) -> io::Result<Option<Flock<File>>> {
        match make_directory(&self.root) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        let mut record = options.open(self.root.join(RECORD))?;
        let deadline = Instant::now() + patience;
        loop {
            record = match Flock::lock(record, FlockArg::LockExclusiveNonblock) {
                Ok(locked) => return Ok(Some(locked)),
                Err((record, Errno::EAGAIN)) if Instant::now() < deadline => record,
                Err((_, Errno::EAGAIN)) => return Ok(None),
                Err((_, errno)) => return Err(errno.into()),
            };
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Leaves in `tree` only what is still so. No mode keeps root from changing the files.
    fn note_damage(&self, Tree(tree): &mut Tree) {
        tree.retain(|name, entry| {
            let Ok(found) = self.root.join(name).symlink_metadata() else { return false };
            if let Entry::File(text) = entry
                && (found.mtime_nsec() != 0 || found.len() != text.len() as u64)
            {
                text.clear();
            }
            true
        });
    }

    fn change(&self, Tree(old): &Tree, Tree(new): &Tree) -> io::Result<()> {
        for (name, entry) in old.iter().rev().filter(|(name, _)| !new.contains_key(*name)) {
            let remove = if *entry == Entry::Directory { fs::remove_dir } else { fs::remove_file };
            remove(self.root.join(name))?;
        }
        // A reader finds a file's old text or its new one, and never a part.
        let draft = self.root.join(DRAFT);
        _ = fs::remove_file(&draft);
        for (name, entry) in new.iter().filter(|(name, entry)| old.get(*name) != Some(entry)) {
            let path = self.root.join(name);
            match entry {
                Entry::Directory => make_directory(&path)?,
                Entry::Link(target) => symlink(target, path)?,
                Entry::File(text) => {
                    write_stamped(&draft, text)?;
                    fs::rename(&draft, path)?;
                }
            }
        }
        Ok(())
    }
}

/// The file's time is a whole second, which a later write gives away without its being read.
fn write_stamped(path: &Path, text: &str) -> io::Result<()> {
    let second = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let mut file = File::create(path)?;
    file.write_all(text.as_bytes())?;
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(second))?;
    file.set_permissions(Permissions::from_mode(0o444))
}

/// Readable by all, whatever the umask.
fn make_directory(path: &Path) -> io::Result<()> {
    fs::create_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}
