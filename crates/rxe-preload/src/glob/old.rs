//! Keeps `glob` as it was for programs that were linked before glibc 2.27.
//!
//! Standing in for a function loses its symbol version. The old `glob` never called `gl_lstat`, so
//! such programs, GNU make among them, leave rubbish there, which the new one would call.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::{ptr, slice};

use super::found::Found;
use crate::Pointer;

const GLOB_ALTDIRFUNC: c_int = 1 << 9;
const RTLD_DL_LINKMAP: c_int = 2;
const DT_STRTAB: usize = 5;
const DT_STRSZ: usize = 10;

/// The public start of `struct link_map`. A dynamic entry is a tag and a value.
#[repr(C)]
struct LinkMap {
    base: usize,
    name: Pointer,
    dynamic: *const [usize; 2],
}

/// Has `gl_stat` serve for `gl_lstat`, if the caller has given functions of its own and is old.
///
/// # Safety
///
/// `flags` and `found` must be arguments of `glob`.
pub unsafe fn accommodate(flags: c_int, found: *mut Found) {
    // SAFETY: with that flag, the caller has set these functions.
    unsafe {
        if flags & GLOB_ALTDIRFUNC != 0
            && !found.is_null()
            && is_old((*found).readdir) == Some(true)
        {
            (*found).lstat = (*found).stat;
        }
    }
}

/// Whether the file that holds `function` makes no mention of the new `glob`'s version.
fn is_old(function: Pointer) -> Option<bool> {
    const VERSION: &[u8] = b"GLIBC_2.27";
    let (mut info, mut map) = (MaybeUninit::uninit(), ptr::null_mut());
    // SAFETY: the loader's map leads to entries that end with a tag of 0, and that describe a
    // loaded string table. The loader adds the base to its address, unless they are read-only.
    let strings = unsafe {
        libc::dladdr1(function, info.as_mut_ptr(), &mut map, RTLD_DL_LINKMAP);
        let &LinkMap { base, dynamic, .. } = map.cast::<LinkMap>().as_ref()?;
        let entries = || (0..).map(|n| *dynamic.add(n)).take_while(|&[tag, _]| tag != 0);
        let value = |wanted| entries().find(|&[tag, _]| tag == wanted).map(|[_, value]| value);
        let start = value(DT_STRTAB).map(|at| if at < base { base + at } else { at })?;
        slice::from_raw_parts(start as *const u8, value(DT_STRSZ)?)
    };
    Some(strings.split(|&byte| byte == 0).all(|string| string != VERSION))
}
