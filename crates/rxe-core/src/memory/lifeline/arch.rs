//! On other processors a copy is a plain call, and its fault is the program's.

use super::Anchor;

#[inline(always)]
pub(super) unsafe fn attempt(
    argument: *mut (),
    body: unsafe extern "C" fn(*mut ()),
    _: &Anchor,
) -> bool {
    // SAFETY: the caller vouches for the pair.
    unsafe { body(argument) };
    true
}

/// No anchor is ever filled in, so nothing comes here.
pub(super) extern "C" fn land() {}

pub(super) fn thread() -> usize {
    usize::MAX
}
