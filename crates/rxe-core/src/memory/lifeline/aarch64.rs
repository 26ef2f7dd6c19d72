//! A call that can be abandoned, on 64-bit ARM.

use std::arch::{asm, naked_asm};

use super::{Anchor, call};

/// Saves the registers that a call preserves, fills in `anchor`, calls `copy`, and returns true.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn attempt<F: FnMut()>(copy: &mut F, anchor: &Anchor) -> bool {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-160]!",
        ".cfi_def_cfa_offset 160",
        ".cfi_offset x29, -160",
        ".cfi_offset x30, -152",
        "mov x29, sp",
        "stp x19, x20, [sp, #16]",
        "stp x21, x22, [sp, #32]",
        "stp x23, x24, [sp, #48]",
        "stp x25, x26, [sp, #64]",
        "stp x27, x28, [sp, #80]",
        "stp d8, d9, [sp, #96]",
        "stp d10, d11, [sp, #112]",
        "stp d12, d13, [sp, #128]",
        "stp d14, d15, [sp, #144]",
        "mrs x9, tpidr_el0",
        "stp x29, x9, [x1]",
        "bl {call}",
        "mov w0, #1",
        "ldp x29, x30, [sp], #160",
        "ret",
        ".cfi_endproc",
        call = sym call::<F>,
    )
}

/// Given the stack that [`attempt`] noted, returns false from it.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn land() {
    naked_asm!(
        "ldp x19, x20, [sp, #16]",
        "ldp x21, x22, [sp, #32]",
        "ldp x23, x24, [sp, #48]",
        "ldp x25, x26, [sp, #64]",
        "ldp x27, x28, [sp, #80]",
        "ldp d8, d9, [sp, #96]",
        "ldp d10, d11, [sp, #112]",
        "ldp d12, d13, [sp, #128]",
        "ldp d14, d15, [sp, #144]",
        "mov w0, #0",
        "ldp x29, x30, [sp], #160",
        "ret",
    )
}

pub(super) fn thread() -> usize {
    let pointer;
    // SAFETY: it only reads the thread pointer.
    unsafe {
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, preserves_flags))
    };
    pointer
}
