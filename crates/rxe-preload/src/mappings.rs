//! Reports the calls that unmap memory, or map something else in its place.
//!
//! Where it can, it reports first, so that no packet lands between the call and the report. UCX,
//! libfabric and Open MPI patch the C library's own functions, which these go on to call.

use std::ffi::{c_int, c_long};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use libc::{MAP_FAILED, MAP_FIXED, MAP_FIXED_NOREPLACE, MREMAP_FIXED};

pub use self::real::prepare;
use crate::Pointer;
use crate::observer::{Observer, observer, reals};

reals! {
    mmap: unsafe extern "C" fn(Pointer, usize, c_int, c_int, c_int, c_long) -> Pointer;
    mmap64: unsafe extern "C" fn(Pointer, usize, c_int, c_int, c_int, i64) -> Pointer;
    munmap: unsafe extern "C" fn(Pointer, usize) -> c_int;
    mremap: unsafe extern "C" fn(Pointer, usize, usize, c_int, ...) -> Pointer;
    shmat: unsafe extern "C" fn(c_int, Pointer, c_int) -> Pointer;
}

/// The regions that there were before a call. One that another thread registers meanwhile, in
/// memory that the call has just freed, is none of its business.
#[derive(Clone, Copy)]
pub struct Regions(&'static Observer, u64);

impl Regions {
    /// `None` if the process has never had any.
    #[inline]
    pub fn so_far() -> Option<Self> {
        observer().map(|to| Self(to, to.registrations.load(SeqCst))).filter(|all| all.1 != 0)
    }

    /// Reports the pages that start in `range`.
    pub fn lose(self, range: Range<usize>) {
        let page = page_size();
        let [start, end] = [range.start, range.end].map(|at| at.checked_next_multiple_of(page));
        if let Some((start, end)) = start.zip(end).filter(|(start, end)| start < end) {
            (self.0.unmapped)(start, end, self.1);
        }
    }

    /// Reports the pages that hold any of `range`.
    pub fn lose_around(self, range: Range<usize>) {
        self.lose(range.start - range.start % page_size()..range.end);
    }

    /// Reports the arguments of a call, unless the kernel will refuse those.
    fn lose_at(self, address: Pointer, len: usize) {
        if address.addr().is_multiple_of(page_size()) {
            self.lose(address.addr()..address.addr().saturating_add(len));
        }
    }
}

fn page_size() -> usize {
    // SAFETY: the call only reads what the kernel told the process as it started.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

#[inline]
fn map(
    wanted: Pointer,
    len: usize,
    flags: c_int,
    call: impl FnOnce() -> Option<Pointer>,
) -> Pointer {
    let Some(regions) = Regions::so_far() else { return call().unwrap_or(MAP_FAILED) };
    if flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) == MAP_FIXED {
        regions.lose_at(wanted, len);
    }
    // Whatever was registered there has been unmapped, perhaps by a call that was not seen.
    let mapped = call().unwrap_or(MAP_FAILED);
    regions.lose_at(mapped, len);
    mapped
}

macro_rules! mmap {
    ($($name:ident: $offset:ty),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            at: Pointer, len: usize, rights: c_int, flags: c_int, fd: c_int, offset: $offset,
        ) -> Pointer {
            // SAFETY: the arguments are the caller's own.
            map(at, len, flags, || Some(unsafe { real::$name()?(at, len, rights, flags, fd, offset) }))
        }
    )*};
}
mmap!(mmap: c_long, mmap64: i64);

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(address: Pointer, len: usize) -> c_int {
    Regions::so_far().inspect(|regions| regions.lose_at(address, len));
    // SAFETY: the arguments are the caller's own.
    real::munmap().map_or_else(crate::missing, |real| unsafe { real(address, len) })
}

/// It is variadic in C, which is harmless for the same reason as with `open`.
#[unsafe(no_mangle)]
unsafe extern "C" fn mremap(
    old: Pointer,
    old_len: usize,
    len: usize,
    flags: c_int,
    target: Pointer,
) -> Pointer {
    let regions = Regions::so_far();
    regions.filter(|_| flags & MREMAP_FIXED != 0).inspect(|regions| regions.lose_at(target, len));
    // SAFETY: the arguments are the caller's own.
    let new = real::mremap().map(|real| unsafe { real(old, old_len, len, flags, target) });
    if let Some((regions, new)) = regions.zip(new.filter(|&new| new != MAP_FAILED)) {
        let kept = if new == old { len.min(old_len) } else { 0 };
        regions.lose(old.addr() + kept..old.addr() + old_len);
        regions.lose(new.addr() + kept..new.addr() + len);
    }
    new.unwrap_or(MAP_FAILED)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn shmat(segment: c_int, wanted: Pointer, flags: c_int) -> Pointer {
    let regions = Regions::so_far();
    // SAFETY: the arguments are the caller's own. The call fails with the value that `mmap` does.
    let mapped = real::shmat().map_or(MAP_FAILED, |real| unsafe { real(segment, wanted, flags) });
    if let Some(regions) = regions.filter(|_| mapped != MAP_FAILED) {
        // SAFETY: the structure is plain numbers, which the call fills in or leaves at zero.
        let len = unsafe {
            let mut about: libc::shmid_ds = std::mem::zeroed();
            libc::shmctl(segment, libc::IPC_STAT, &raw mut about);
            about.shm_segsz
        };
        regions.lose_at(mapped, len);
    }
    mapped
}
