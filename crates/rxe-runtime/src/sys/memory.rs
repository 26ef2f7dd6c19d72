//! Asking the kernel about the application's memory, and reaching it without risking a fault.

#![allow(unsafe_code)]

use std::io::IoSliceMut;
use std::ops::Range;
use std::{fs, io, ptr};

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::{SysconfVar, gettid, sysconf};
use rxe_core::memory::{Fault, Guard};
use rxe_guest::{Memo, sanitizers};

/// Has the kernel do the copying, so that a bad address is an error and not a signal. It names
/// the calling thread, because the main one may have exited.
pub(crate) struct KernelCopy;

impl Guard for KernelCopy {
    fn read(&self, address: usize, into: &mut [u8]) -> Result<(), Fault> {
        let (len, from) = (into.len(), [RemoteIoVec { base: address, len: into.len() }]);
        let copied = process_vm_readv(gettid(), &mut [IoSliceMut::new(into)], &from);
        if copied == Ok(len) { Ok(()) } else { Err(Fault) }
    }

    unsafe fn write(&self, address: usize, from: &[u8]) -> Result<(), Fault> {
        let to = [RemoteIoVec { base: address, len: from.len() }];
        let copied = process_vm_writev(gettid(), &[io::IoSlice::new(from)], &to);
        sanitizers::mark_defined(ptr::without_provenance(address), copied.unwrap_or(0));
        if copied == Ok(from.len()) { Ok(()) } else { Err(Fault) }
    }

    fn probe(&self, address: usize) -> Result<(), Fault> {
        // This futex call atomically adds 0 to the word, and wakes nobody who would mind.
        const ADD_NOTHING: libc::c_int = libc::FUTEX_OP_ADD << 28;
        let (unused, operation) = (0_u32, libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG);
        // SAFETY: the kernel checks both addresses, and changes the value at neither.
        let result = unsafe {
            libc::syscall(
                libc::SYS_futex,
                &raw const unused,
                operation,
                0,
                0_usize,
                address,
                ADD_NOTHING,
            )
        };
        if result < 0 { Err(Fault) } else { Ok(()) }
    }
}

/// Whether this system lets on-demand regions work. Emulators and some sandboxes do not.
pub fn on_demand_works() -> bool {
    static WORKS: Memo = Memo::new(|| {
        KernelCopy.read(ptr::from_ref(&7_u8).expose_provenance(), &mut [0]).is_ok().into()
    });
    WORKS.holds()
}

/// Whether all of `range` is mapped, and readable or `writable`. If it is, its pages are brought
/// in, as an adapter's driver does, so that the first packets do not wait for page faults.
pub(crate) fn populate(range: Range<usize>, writable: bool) -> bool {
    // Kernels before 5.14 refuse the advice, and emulators ignore it. Only one that follows it
    // notices that the first page is not there.
    static ADVICE_WORKS: Memo = Memo::new(|| (advise(0..1, false) == Err(Errno::ENOMEM)).into());
    if range.is_empty() {
        true
    } else if ADVICE_WORKS.holds() {
        advise(range, writable).is_ok()
    } else {
        fs::read("/proc/thread-self/maps")
            .is_ok_and(|maps| covers(&String::from_utf8_lossy(&maps), range, writable))
    }
}

fn advise(range: Range<usize>, writable: bool) -> Result<(), Errno> {
    let page = sysconf(SysconfVar::PAGE_SIZE)?.ok_or(Errno::EINVAL)? as usize;
    let start = range.start / page * page;
    let advice = if writable { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
    // SAFETY: this advice changes no byte of memory, and the kernel checks the range.
    Errno::result(unsafe {
        libc::madvise(ptr::without_provenance_mut(start), range.end - start, advice)
    })
    .map(drop)
}

/// Whether the text of `/proc/self/maps` shows all of `range` with the protection wanted.
fn covers(maps: &str, range: Range<usize>, writable: bool) -> bool {
    let wanted = if writable { "rw" } else { "r" };
    let suitable = maps.lines().filter_map(|line| {
        let (addresses, rest) = line.split_once(' ')?;
        let (start, end) = addresses.split_once('-').filter(|_| rest.starts_with(wanted))?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    });
    suitable
        .fold(range.start, |next, mapping| if mapping.contains(&next) { mapping.end } else { next })
        >= range.end
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_covered_only_by_adjacent_mappings_with_the_protection_wanted() {
        let maps = "1000-2000 rw-p 0 0:0 0\n2000-3000 r--p 0 0:0 0 /a b\n4000-5000 rw-p 0 0:0 0\n";
        assert!(covers(maps, 0x1800..0x3000, false));
        assert!(covers(maps, 0x4000..0x5000, true));
        assert!(!covers(maps, 0x1800..0x2001, true));
        assert!(!covers(maps, 0x2800..0x4001, false));
        assert!(!covers(maps, 0xfff..0x1001, false));
    }
}
