//! `glob`, which reads directories by calls within the C library that cannot be stood in for.

mod found;
mod old;

use std::ffi::{CStr, c_char, c_int};

use self::found::Found;
use crate::detour::Detour;
use crate::{Pointer, redirect};

type Glob = unsafe extern "C-unwind" fn(*const c_char, c_int, Pointer, *mut Found) -> c_int;

macro_rules! interpose {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(
            pattern: *const c_char,
            flags: c_int,
            on_error: Pointer,
            found: *mut Found,
        ) -> c_int {
            let real = real!($name: Glob);
            // SAFETY: the arguments are the caller's own, but for the pattern.
            unsafe {
                old::accommodate(flags, found);
                search(pattern, found, |pattern| real(pattern, flags, on_error, found))
            }
        }
    )*};
}

interpose!(glob glob64);
#[cfg(target_pointer_width = "32")]
interpose!(__glob64_time64);

/// Searches the view, and takes its root off the paths that were found.
unsafe fn search(
    pattern: *const c_char,
    found: *mut Found,
    real: impl FnOnce(*const c_char) -> c_int,
) -> c_int {
    let is_ours =
        |name: &[u8]| matches!(name, b"infiniband" | b"infiniband_verbs" | b"infiniband*");
    // SAFETY: a pattern is a C string.
    let Some(ours) = (unsafe { Detour::of(pattern, is_ours) }) else {
        return real(pattern);
    };
    redirect::along(&ours, pattern, |pattern, root| {
        let outcome = real(pattern);
        if outcome == 0 {
            // SAFETY: after a success `found` lists C strings, which are the caller's to change.
            unsafe {
                let Found { count, paths, skipped, .. } = *found;
                for path in (skipped..skipped + count).map(|index| *paths.add(index)) {
                    let rest = CStr::from_ptr(path).to_bytes_with_nul().strip_prefix(root);
                    if let Some(len) = rest.map(<[u8]>::len) {
                        path.copy_from(path.add(root.len()), len);
                    }
                }
            }
        }
        outcome
    })
}
