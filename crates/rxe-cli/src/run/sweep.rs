//! Removes from a store what other versions of rxe, and runs that were killed, have left there.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

/// The names in a store that are ours.
const PREFIXES: [&str; 3] = ["lib-", "view-", ".draft-"];
/// What no run has used for this long is old.
const LIFE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Notes that a run uses this directory of a store.
pub fn keep(directory: &Path) {
    _ = File::open(directory).and_then(|directory| directory.set_modified(SystemTime::now()));
}

/// Removes the old entries that no process can be seen to use. A failure costs only space.
pub fn sweep(root: &Path) {
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
        let Ok(metadata) = entry.metadata() else { continue };
        let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
        if !PREFIXES.iter().any(|prefix| name.starts_with(prefix)) || age < Some(LIFE) {
            continue;
        }
        if !metadata.is_dir() {
            _ = fs::remove_file(&path);
        } else if is_in_use(&name) {
            // This spares the following runs the search.
            keep(&path);
        } else {
            _ = fs::remove_dir_all(&path);
        }
    }
}

/// Whether a process has loaded something from there, or would have its children do so.
fn is_in_use(name: &str) -> bool {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut files = processes.flat_map(|p| ["environ", "maps"].map(|file| p.path().join(file)));
    files.any(|file| fs::read(file).is_ok_and(|text| String::from_utf8_lossy(&text).contains(name)))
}
