//! The C libraries that are embedded in this program, and the variables that load them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::{env, io};

use super::store::{self, Store};
use super::sweep;

include!(concat!(env!("OUT_DIR"), "/libraries.rs"));

/// The directory that `RXE_LIBRARIES` names in place of the embedded libraries, if it is set.
pub fn substitutes() -> io::Result<Option<PathBuf>> {
    let Some(directory) = env::var_os("RXE_LIBRARIES").filter(|value| !value.is_empty()) else {
        let missing = "this rxe was built without its C libraries: set RXE_LIBRARIES";
        return FILES.first().map(|_| None).ok_or_else(|| io::Error::other(missing));
    };
    let directory = path::absolute(directory)?;
    store::check_loadable(&directory)?;
    for path in NAMES.iter().map(|name| directory.join(name)) {
        path.metadata().map_err(store::at(&path))?;
    }
    Ok(Some(directory))
}

/// Unpacks the embedded libraries, and returns their directory.
pub fn unpack(store: &Store) -> io::Result<PathBuf> {
    let directory = store.path(&format!("lib-{DIGEST:016x}"));
    sweep::keep(&directory);
    for (name, content) in FILES {
        store.ensure_file(&directory.join(name), content)?;
    }
    // The libraries by these names hold no code, and a linker does not look through them.
    for name in ["link/libibverbs.so", "link/librdmacm.so"] {
        store.ensure_link(&directory.join(name), "../libibverbs.so.1")?;
    }
    Ok(directory)
}

/// `LD_LIBRARY_PATH`, given what it was.
pub fn search_path(directory: &Path, inherited: &OsStr) -> OsString {
    let others = entries(inherited, b":").filter(|entry| *entry != directory);
    join([directory].into_iter().chain(others))
}

/// `LD_PRELOAD`, given what it was. Preloading beats a program's own `DT_RPATH`.
///
/// The user's entries stay first, where a sanitizer's runtime must be.
pub fn preload(directory: &Path, inherited: &OsStr) -> OsString {
    let is_ours = |entry: &Path| NAMES.iter().any(|name| entry.ends_with(name));
    let ours: Vec<_> = NAMES.iter().map(|name| directory.join(name)).collect();
    let others = entries(inherited, b": ").filter(|entry| !is_ours(entry));
    join(others.chain(ours.iter().map(PathBuf::as_path)))
}

fn entries<'a>(list: &'a OsStr, separators: &[u8]) -> impl Iterator<Item = &'a Path> {
    let entries = list.as_bytes().split(|byte| separators.contains(byte));
    entries.filter(|entry| !entry.is_empty()).map(|entry| Path::new(OsStr::from_bytes(entry)))
}

fn join<'a>(entries: impl Iterator<Item = &'a Path>) -> OsString {
    entries.map(Path::as_os_str).collect::<Vec<_>>().join(OsStr::new(":"))
}

#[test]
fn a_nested_run_replaces_our_preloads_and_keeps_the_users() {
    let outer = preload(Path::new("/old"), OsStr::new("libasan.so /a/b.so"));
    let inner = preload(Path::new("/new"), &outer).into_string().unwrap();
    assert!(inner.starts_with("libasan.so:/a/b.so:/new/libibverbs.so.1:"), "{inner}");
    assert!(!inner.contains("/old"), "{inner}");
}
