//! What stands behind the symbols that `exports` marks as not offered.
//!
//! Programs bind every symbol as they load, so each must exist. The build makes each call one of
//! these functions, which is sound whatever their arguments because C callers clean those up.

use std::ffi::{c_int, c_void};

use crate::call::set_errno;

#[unsafe(no_mangle)]
extern "C" fn rxe_not_offered_errno() -> c_int {
    set_errno(libc::EOPNOTSUPP);
    libc::EOPNOTSUPP
}

/// As wide as a register, so that it is -1 both as an `int` and as an `ssize_t`.
#[unsafe(no_mangle)]
extern "C" fn rxe_not_offered_minus_one() -> isize {
    set_errno(libc::EOPNOTSUPP);
    -1
}

#[unsafe(no_mangle)]
extern "C" fn rxe_not_offered_null() -> *mut c_void {
    set_errno(libc::EOPNOTSUPP);
    std::ptr::null_mut()
}

#[unsafe(no_mangle)]
extern "C" fn rxe_not_offered_void() {
    set_errno(libc::EOPNOTSUPP);
}

/// Vendor libraries read this flag of the real library.
#[unsafe(export_name = "verbs_allow_disassociate_destroy")]
static mut ALLOW_DISASSOCIATE_DESTROY: bool = false;
