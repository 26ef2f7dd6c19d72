//! Maps a path into the view. Any other path may come from a signal handler, and costs a comparison.

use std::ffi::{CStr, c_char};

use crate::from_verbs;

/// How the name of a view starts that follows its daemon. Any other tree is shown as it is.
const LIVE: &[u8] = b"live-";

/// Calls `real` with `path`, or with its place in the view.
///
/// # Safety
///
/// `path` must be null or a C string.
pub unsafe fn with<T>(path: *const c_char, real: impl FnOnce(*const c_char) -> T) -> T {
    let is_ours = |name: &[u8]| matches!(name, b"infiniband" | b"infiniband_verbs");
    // SAFETY: the caller's promise.
    match unsafe { leading_to(path, is_ours) } {
        Some(path) => in_view(path, |path, _| real(path)),
        None => real(path),
    }
}

/// `path`, if it leads through a name in `/sys/class` or `/dev` that `is_ours`.
///
/// # Safety
///
/// `path` must be null or a C string.
pub unsafe fn leading_to<'a>(path: *const c_char, is_ours: fn(&[u8]) -> bool) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    let path = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })?;
    let names = path.to_bytes().strip_prefix(b"/")?.split(|&byte| byte == b'/');
    let mut names = names.filter(|name| !matches!(name, [] | [b'.']));
    let name = match names.next()? {
        b"dev" => names.next()?,
        b"sys" if names.next()? == b"class" => names.next()?,
        _ => return None,
    };
    is_ours(name).then_some(path)
}

/// The value of `RXE_SYSFS`. Without it, programs see the machine as it is.
pub fn chosen_root<'a>() -> Option<&'a [u8]> {
    // SAFETY: `getenv` returns null or a C string.
    unsafe {
        let root = libc::getenv(c"RXE_SYSFS".as_ptr());
        (!root.is_null()).then(|| CStr::from_ptr(root).to_bytes()).filter(|root| !root.is_empty())
    }
}

/// Calls `real` with the place of `path` in the view, and with the root that has been put before it.
///
/// Not inlined, so that other paths do not pay for the buffer on the stack.
#[inline(never)]
pub fn in_view<T>(path: &CStr, real: impl FnOnce(*const c_char, &[u8]) -> T) -> T {
    let (tail, mut buffer) = (path.to_bytes_with_nul(), [0; libc::PATH_MAX as usize]);
    let room = buffer.len().checked_sub(tail.len());
    let Some(len) = room.and_then(|room| write_root(&mut buffer[..room])) else {
        return real(path.as_ptr(), &[]);
    };
    buffer[len..][..tail.len()].copy_from_slice(tail);
    real(buffer.as_ptr().cast(), &buffer[..len])
}

/// The variable may have been set for another user, namespace or daemon, so the verbs library
/// says where this process's live view is.
fn write_root(out: &mut [u8]) -> Option<usize> {
    let chosen = chosen_root()?;
    if chosen.rsplit(|&byte| byte == b'/').next().is_some_and(|name| name.starts_with(LIVE)) {
        type Refresh = unsafe extern "C" fn(*mut u8, usize) -> usize;
        // SAFETY: that is the function's type, and it writes no more than it is told to.
        let len = unsafe {
            from_verbs::<Refresh>(c"verbs_rxe_view").map(|view| view(out.as_mut_ptr(), out.len()))
        };
        if let Some(len @ 1..) = len {
            return Some(len);
        }
    }
    out.get_mut(..chosen.len())?.copy_from_slice(chosen);
    Some(chosen.len())
}
