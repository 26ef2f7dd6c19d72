//! A call that can be abandoned, on x86-64.

use std::arch::{asm, naked_asm};

use super::{Anchor, call};

/// Saves the registers that a call preserves, fills in `anchor`, calls `copy`, and returns true.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn attempt<F: FnMut()>(copy: &mut F, anchor: &Anchor) -> bool {
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 56",
        ".cfi_adjust_cfa_offset 56",
        "mov [rsp], rbx",
        "mov [rsp + 8], rbp",
        "mov [rsp + 16], r12",
        "mov [rsp + 24], r13",
        "mov [rsp + 32], r14",
        "mov [rsp + 40], r15",
        "mov rax, fs:0",
        "mov [rsi], rsp",
        "mov [rsi + 8], rax",
        "call {call}",
        "mov eax, 1",
        "add rsp, 56",
        ".cfi_adjust_cfa_offset -56",
        "ret",
        ".cfi_endproc",
        call = sym call::<F>,
    )
}

/// Given the stack that [`attempt`] noted, returns false from it.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn land() {
    naked_asm!(
        "pop rbx",
        "pop rbp",
        "pop r12",
        "pop r13",
        "pop r14",
        "pop r15",
        "add rsp, 8",
        "xor eax, eax",
        "ret",
    )
}

pub(super) fn thread() -> usize {
    let pointer;
    // SAFETY: the first word of a thread's control block is the block's address.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer
}
