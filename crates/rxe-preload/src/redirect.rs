//! Sends a path on its [detour](crate::detour).

use std::ffi::{CStr, c_char, c_int};

use crate::detour::{Detour, End};
use crate::{Failure, fail, from_verbs};

/// How the name of a view starts that follows its daemon. Any other tree is shown as it is.
const LIVE: &[u8] = b"live-";

/// Calls `real` with `path`, or with its place in the view. As in sysfs, not even root may open an
/// attribute if the call `writes`.
///
/// # Safety
///
/// `path` must be null or a C string.
pub unsafe fn with<T: Failure>(
    path: *const c_char,
    writes: impl FnOnce() -> bool,
    real: impl FnOnce(*const c_char) -> T,
) -> T {
    let is_ours = |name: &[u8]| matches!(name, b"infiniband" | b"infiniband_verbs");
    // SAFETY: the caller's promise.
    match unsafe { Detour::of(path, is_ours) } {
        Some(Detour { end: End::Attribute, .. })
            if writes() && chosen_root().is_some_and(is_live) =>
        {
            fail(libc::EACCES)
        }
        Some(detour) => along(&detour, path, |path, _| real(path)),
        None => real(path),
    }
}

/// Whether these flags of `open` could change a file.
pub fn flags_write(flags: c_int) -> bool {
    flags & (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) != 0
}

/// The same for a mode of `fopen`.
///
/// # Safety
///
/// `mode` must be a C string.
pub unsafe fn mode_writes(mode: *const c_char) -> bool {
    // SAFETY: the caller's promise.
    let mode = unsafe { CStr::from_ptr(mode) }.to_bytes();
    !mode.starts_with(b"r") || mode.contains(&b'+')
}

/// The value of `RXE_SYSFS`. Without it, programs see the machine as it is.
pub fn chosen_root<'a>() -> Option<&'a [u8]> {
    // SAFETY: `getenv` returns null or a C string.
    unsafe {
        let root = libc::getenv(c"RXE_SYSFS".as_ptr());
        (!root.is_null()).then(|| CStr::from_ptr(root).to_bytes()).filter(|root| !root.is_empty())
    }
}

/// Calls `real` with where the detour of `path` ends, and with the root that was put before it.
///
/// Not inlined, so that other paths do not pay for the buffer on the stack.
#[inline(never)]
pub fn along<T>(
    &Detour { parent, rest, end }: &Detour<'_>,
    path: *const c_char,
    real: impl FnOnce(*const c_char, &[u8]) -> T,
) -> T {
    let mut buffer = [0; libc::PATH_MAX as usize];
    let room = buffer.len().checked_sub(parent.len() + rest.len());
    let Some(len) = room.and_then(|room| match end {
        End::Outside => chosen_root().map(|_| 0),
        End::Attribute | End::Link => write_root(&mut buffer[..room]),
    }) else {
        return real(path, &[]);
    };
    buffer[len..].iter_mut().zip(parent.iter().chain(rest)).for_each(|(to, from)| *to = *from);
    real(buffer.as_ptr().cast(), &buffer[..len])
}

fn is_live(root: &[u8]) -> bool {
    root.rsplit(|&byte| byte == b'/').next().is_some_and(|name| name.starts_with(LIVE))
}

/// The variable may have been set for another user, namespace or daemon, so the verbs library
/// says where this process's live view is.
fn write_root(out: &mut [u8]) -> Option<usize> {
    let chosen = chosen_root()?;
    if is_live(chosen) {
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
