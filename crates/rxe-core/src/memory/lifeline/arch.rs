//! On other processors a copy is a plain call, and its fault is the program's.

use super::{Anchor, call};

#[inline(always)]
pub(super) unsafe fn attempt<F: FnMut()>(copy: &mut F, _: &Anchor) -> bool {
    call(copy);
    true
}

/// No anchor is ever filled in, so nothing comes here.
pub(super) extern "C" fn land() {}

pub(super) fn thread() -> usize {
    usize::MAX
}
