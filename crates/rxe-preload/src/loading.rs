//! Gives our libraries to a program that opens the system's by a path, or by a longer name.
//!
//! `dlopen` resolves a name by its caller's `RUNPATH`, `$ORIGIN` and link-map namespace, and knows
//! the caller by its return address. So our `dlopen` must jump to the C library's and not call it,
//! which takes a few instructions for each architecture.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::AtomicPtr;

use crate::{Pointer, next};

/// The names that the preloaded libraries answer to, each after what it starts with.
const LIBRARIES: [(&[u8], &CStr); 2] =
    [(b"libibverbs", c"libibverbs.so.1"), (b"librdmacm", c"librdmacm.so.1")];

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlopen(name: *const c_char, flags: c_int) -> Pointer {
    // Each saves the arguments, lets `prepare` change the first, and jumps to where that says.
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "push rsi", "push rsi", "push rdi",
        "mov rdi, rsp",
        "call {prepare}",
        "pop rdi", "pop rsi", "pop rsi",
        "jmp rax",
        prepare = sym prepare,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x0, x1, [sp, #-32]!", "str x30, [sp, #16]",
        "mov x0, sp",
        "bl {prepare}",
        "mov x16, x0",
        "ldr x30, [sp, #16]", "ldp x0, x1, [sp], #32",
        "br x16",
        prepare = sym prepare,
    );
    #[cfg(target_arch = "arm")]
    naked_asm!(
        "push {{r0, r1, r2, lr}}",
        "mov r0, sp",
        "bl {prepare}",
        "mov r12, r0",
        "pop {{r0, r1, r2, lr}}",
        "bx r12",
        prepare = sym prepare,
    );
}

/// Replaces `name` if it is one of ours, and returns the next `dlopen`.
///
/// # Safety
///
/// `name` must be null or a C string.
unsafe extern "C" fn prepare(name: &mut *const c_char) -> Pointer {
    static REAL: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    // SAFETY: the caller's promise.
    let asked = (!name.is_null()).then(|| unsafe { CStr::from_ptr(*name) });
    if let Some(ours) = asked.and_then(|asked| substitute(asked.to_bytes())) {
        *name = ours.as_ptr();
    }
    next(&REAL, "dlopen\0")
}

/// Ours for `/usr/lib/libibverbs.so`, `libibverbs.so.1.14.44.0`, or a Python wheel's own copy such
/// as `libibverbs-0a1b2c3d.so.1`.
fn substitute(path: &[u8]) -> Option<&'static CStr> {
    let file = path.rsplit(|&byte| byte == b'/').next()?;
    let (rest, ours) =
        LIBRARIES.iter().find_map(|&(stem, ours)| Some((file.strip_prefix(stem)?, ours)))?;
    let rest = match rest.split_at_checked(9) {
        Some(([b'-', hash @ ..], rest)) if hash.iter().all(u8::is_ascii_hexdigit) => rest,
        _ => rest,
    };
    (matches!(rest, b".so" | b".so.1") || rest.starts_with(b".so.1.")).then_some(ours)
}
