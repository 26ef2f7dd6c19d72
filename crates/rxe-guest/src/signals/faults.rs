//! Resumes a thread whose copy of registered memory has faulted.

use std::ffi::c_void;

use libc::{mcontext_t, siginfo_t, ucontext_t};
use rxe_core::memory::{self, Landing};

/// Whether an instruction has faulted. The signal can also be sent.
pub(super) fn is_real(info: &siginfo_t) -> bool {
    info.si_code > 0 && (info.si_signo, info.si_code) != (libc::SIGBUS, libc::BUS_MCEERR_AO)
}

/// Says whether the fault was ours. If so, the copy fails as the handler returns.
///
/// # Safety
///
/// The arguments must be null, or those of a handler of `SIGSEGV` or `SIGBUS`.
pub(super) unsafe fn rescue(info: *mut siginfo_t, context: *mut c_void) -> bool {
    // SAFETY: the caller's promise, and a real fault has an address.
    unsafe {
        let fault = info.as_ref().filter(|info| is_real(info) && !context.is_null());
        let landing = fault.and_then(|fault| memory::rescue(fault.si_addr().addr()));
        landing.map(|at| resume(&mut (*context.cast::<ucontext_t>()).uc_mcontext, at)).is_some()
    }
}

#[cfg(target_arch = "x86_64")]
fn resume(registers: &mut mcontext_t, Landing { stack, code }: Landing) {
    const BACKWARDS: libc::greg_t = 1 << 10;
    registers.gregs[libc::REG_RSP as usize] = stack as _;
    registers.gregs[libc::REG_RIP as usize] = code as _;
    registers.gregs[libc::REG_EFL as usize] &= !BACKWARDS;
}

#[cfg(target_arch = "aarch64")]
fn resume(registers: &mut mcontext_t, Landing { stack, code }: Landing) {
    (registers.sp, registers.pc) = (stack as _, code as _);
}

#[cfg(target_arch = "arm")]
fn resume(registers: &mut mcontext_t, Landing { stack, code }: Landing) {
    // The C library's copy may be Thumb code, and may have been in a conditional block.
    const THUMB: libc::c_ulong = 1 << 5;
    const IF_THEN: libc::c_ulong = 0x0600_fc00;
    (registers.arm_sp, registers.arm_pc) = (stack as _, (code & !1) as _);
    registers.arm_cpsr &= !(THUMB | IF_THEN);
    registers.arm_cpsr |= if code & 1 == 1 { THUMB } else { 0 };
}

/// No copy is rescued there.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "arm")))]
fn resume(_: &mut mcontext_t, _: Landing) {}
