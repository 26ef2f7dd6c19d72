//! Shows rxe's devices where programs look for RDMA hardware.
//!
//! UCX, NCCL and others read `/sys/class/infiniband` and `/dev/infiniband` by name. These functions
//! send those paths into the view, and leave every other path alone.

use std::ffi::{c_char, c_int, c_uint};

use crate::Pointer;
use crate::redirect::{self, flags_write, mode_writes};

/// Defines functions that redirect their `path` and go on to the C library's function.
///
/// The `open` family is variadic in C. On Linux's calling conventions an integer travels the same
/// way whether it is named or not, so passing on a mode that may not be there is harmless.
macro_rules! interpose {
    ($($($name:ident)|+: $signature:tt -> $result:ty;)*) => {
        interpose!($($($name)|+: $signature -> $result, writes if false;)*);
    };
    ($($($name:ident)|+: $signature:tt -> $result:ty, writes if $writes:expr;)*) => {
        $($(interpose!(@one $name $signature $result, $writes);)+)*
    };
    (@one $name:ident ($([$before:ident: $before_type:ty])? path $(, $after:ident: $after_type:ty)*)
        $result:ty, $writes:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            $($before: $before_type,)? path: *const c_char $(, $after: $after_type)*
        ) -> $result {
            type Real = unsafe extern "C" fn(
                $($before_type,)? *const c_char $(, $after_type)*
            ) -> $result;
            let real = real!($name: Real);
            // SAFETY: the arguments are the caller's own, but for `path`, which is a C string too.
            unsafe { redirect::with(path, || $writes, |path| real($($before,)? path $(, $after)*)) }
        }
    };
}

interpose! {
    open | open64: (path, flags: c_int, mode: c_uint) -> c_int, writes if flags_write(flags);
    __open_2 | __open64_2: (path, flags: c_int) -> c_int, writes if flags_write(flags);
    openat | openat64: ([dir: c_int] path, flags: c_int, mode: c_uint) -> c_int,
        writes if flags_write(flags);
    __openat_2 | __openat64_2: ([dir: c_int] path, flags: c_int) -> c_int,
        writes if flags_write(flags);
    fopen | fopen64: (path, mode: *const c_char) -> Pointer, writes if mode_writes(mode);
}

interpose! {
    access | euidaccess | eaccess: (path, mode: c_int) -> c_int;
    faccessat: ([dir: c_int] path, mode: c_int, flags: c_int) -> c_int;
    opendir | canonicalize_file_name: (path) -> Pointer;
    scandir | scandir64: (path, list: Pointer, filter: Pointer, order: Pointer) -> c_int;
    scandirat | scandirat64: ([dir: c_int] path, list: Pointer, filter: Pointer, order: Pointer)
        -> c_int;
    statfs | statfs64 | statvfs | statvfs64: (path, out: Pointer) -> c_int;
    stat | stat64 | lstat | lstat64: (path, out: Pointer) -> c_int;
    __xstat | __xstat64 | __lxstat | __lxstat64: ([version: c_int] path, out: Pointer) -> c_int;
    fstatat | fstatat64: ([dir: c_int] path, out: Pointer, flags: c_int) -> c_int;
    statx: ([dir: c_int] path, flags: c_int, mask: c_uint, out: Pointer) -> c_int;
    readlink | listxattr | llistxattr: (path, out: Pointer, size: usize) -> isize;
    readlinkat: ([dir: c_int] path, out: Pointer, size: usize) -> isize;
    __readlink_chk: (path, out: Pointer, size: usize, room: usize) -> isize;
    realpath: (path, out: Pointer) -> Pointer;
    __realpath_chk: (path, out: Pointer, size: usize) -> Pointer;
    getxattr | lgetxattr: (path, name: Pointer, out: Pointer, size: usize) -> isize;
    chdir: (path) -> c_int;
}

// What `stat` and its kin are called in 32-bit programs built with a 64-bit `time_t`.
#[cfg(target_pointer_width = "32")]
interpose! {
    __stat64_time64 | __lstat64_time64: (path, out: Pointer) -> c_int;
    __fstatat64_time64: ([dir: c_int] path, out: Pointer, flags: c_int) -> c_int;
}
