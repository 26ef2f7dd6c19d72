//! Lets a program that was built with AddressSanitizer start.

use std::ffi::c_char;

/// Its runtime refuses to come after another library, which might take calls that it needs to see.
/// This one passes every call on. A program's own function of this name wins, so `rxe run` also says
/// so in `ASAN_OPTIONS`.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
