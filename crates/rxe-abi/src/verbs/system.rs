//! The calls about `fork` and sysfs, which need no device.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use crate::call;
use crate::error::Error;
use crate::sys::IBV_FORK_UNNEEDED;

// The engine reaches memory by its virtual address, so copy-on-write does it no harm and there is
// nothing to prepare.

#[unsafe(no_mangle)]
extern "C" fn ibv_fork_init() -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_is_fork_initialized() -> u32 {
    IBV_FORK_UNNEEDED
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dontfork_range(_: *mut c_void, _: usize) -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dofork_range(_: *mut c_void, _: usize) -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_sysfs_path() -> *const c_char {
    c"/sys".as_ptr()
}

/// Reads a file as a C string, without its last newline, and returns its length.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_read_sysfs_file(
    directory: *const c_char,
    name: *const c_char,
    out: *mut u8,
    size: usize,
) -> c_int {
    call::minus_one("ibv_read_sysfs_file", || {
        if directory.is_null() || name.is_null() || out.is_null() {
            return Err(Error::invalid("an argument is null"));
        }
        // SAFETY: both are C strings.
        let path = [directory, name].map(|part| unsafe { CStr::from_ptr(part) }.to_bytes());
        let mut text = Vec::new();
        File::open(OsStr::from_bytes(&path.join(&b'/')))
            .and_then(|file| file.take(size as u64).read_to_end(&mut text))
            .map_err(|error| Error::quiet(error.raw_os_error().unwrap_or(libc::EIO)))?;
        text.pop_if(|last| *last == b'\n');
        text.push(0);
        if text.len() > size {
            return Err(Error::quiet(libc::EOVERFLOW));
        }
        // SAFETY: the buffer has `size` bytes.
        unsafe { out.copy_from_nonoverlapping(text.as_ptr(), text.len()) };
        Ok(text.len() as c_int - 1)
    })
}
