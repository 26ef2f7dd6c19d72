//! A call that can be abandoned, on 32-bit ARM.

use std::arch::{asm, naked_asm};

use super::{Anchor, call};

/// Saves the registers that a call preserves, fills in `anchor`, calls `copy`, and returns true.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn attempt<F: FnMut()>(copy: &mut F, anchor: &Anchor) -> bool {
    naked_asm!(
        ".fpu vfpv3-d16",
        "push {{r4-r12, lr}}",
        "vpush {{d8-d15}}",
        "mov r3, sp",
        "str r3, [r1]",
        "mrc p15, 0, r3, c13, c0, 3",
        "str r3, [r1, #4]",
        "bl {call}",
        "mov r0, #1",
        "add sp, sp, #64",
        "pop {{r4-r12, pc}}",
        call = sym call::<F>,
    )
}

/// Given the stack that [`attempt`] noted, returns false from it.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn land() {
    naked_asm!(".fpu vfpv3-d16", "mov r0, #0", "vpop {{d8-d15}}", "pop {{r4-r12, pc}}")
}

pub(super) fn thread() -> usize {
    let pointer;
    // SAFETY: it only reads the thread pointer.
    unsafe {
        asm!("mrc p15, 0, {}, c13, c0, 3", out(reg) pointer, options(nostack, nomem, preserves_flags));
    }
    pointer
}
