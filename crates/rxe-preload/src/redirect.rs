//! Maps a path into the generated tree. It may run in a signal handler, so it never allocates.

use std::ffi::{CStr, c_char};

const DIRECTORIES: [&[u8]; 3] =
    [b"/sys/class/infiniband", b"/sys/class/infiniband_verbs", b"/dev/infiniband"];

/// Calls `real` with `path`, or with its place in the tree.
///
/// # Safety
///
/// `path` must be null or a C string.
pub unsafe fn with<T>(path: *const c_char, real: impl FnOnce(*const c_char) -> T) -> T {
    // SAFETY: the caller's promise.
    match (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) }) {
        Some(path) if is_ours(path.to_bytes()) => in_tree(path, real),
        _ => real(path),
    }
}

fn is_ours(path: &[u8]) -> bool {
    DIRECTORIES.iter().any(|dir| matches!(path.strip_prefix(*dir), Some([] | [b'/', ..])))
}

/// Not inlined, so that other paths do not pay for the buffer on the stack.
#[inline(never)]
fn in_tree<T>(path: &CStr, real: impl FnOnce(*const c_char) -> T) -> T {
    // SAFETY: `getenv` returns null or a C string.
    let root = unsafe {
        let root = libc::getenv(c"RXE_SYSFS".as_ptr());
        if root.is_null() { &[][..] } else { CStr::from_ptr(root).to_bytes() }
    };
    let tail = path.to_bytes_with_nul();
    let mut buffer = [0; libc::PATH_MAX as usize];
    let Some(joined) = buffer.get_mut(..root.len() + tail.len()) else {
        return real(path.as_ptr());
    };
    joined[..root.len()].copy_from_slice(root);
    joined[root.len()..].copy_from_slice(tail);
    real(joined.as_ptr().cast())
}
