//! What ThreadSanitizer and valgrind must be told, to take the engine for an adapter.

use std::ffi::{CStr, c_char, c_int};
use std::mem::transmute;
use std::ptr;

use crate::Memo;

static IGNORE: Memo = Memo::new(|| address(c"AnnotateIgnoreWritesBegin"));
static HEED: Memo = Memo::new(|| address(c"AnnotateIgnoreWritesEnd"));
static RELEASE: Memo = Memo::new(|| address(c"__tsan_release"));
static ACQUIRE: Memo = Memo::new(|| address(c"__tsan_acquire"));

/// Other libraries have annotations of the same names, for other tools.
fn address(name: &CStr) -> usize {
    if crate::find(c"__tsan_init").is_null() { 0 } else { crate::find(name).expose_provenance() }
}

/// Finds out now which sanitizer there is, so that no post or poll has to.
pub fn prepare() {
    [&IGNORE, &HEED, &RELEASE, &ACQUIRE].into_iter().for_each(|memo| _ = memo.get());
}

#[inline]
fn annotate(function: &Memo) {
    type Annotation = extern "C" fn(file: *const c_char, line: c_int);
    // SAFETY: it is 0, or the address of a function of that type.
    unsafe { transmute::<usize, Option<Annotation>>(function.get()) }
        .inspect(|annotation| annotation(c"rxe".as_ptr(), 0));
}

#[inline]
fn synchronise<T>(function: &Memo, on: &T) {
    // SAFETY: it is 0, or the address of a function of that type, which only notes its argument.
    unsafe { transmute::<usize, Option<extern "C" fn(*const ())>>(function.get()) }
        .inspect(|synchronise| synchronise(ptr::from_ref(on).cast()));
}

/// ThreadSanitizer ignores this thread's reads and writes until this is dropped. It would see ours
/// in the C library, but not the atomic operations that order them.
pub struct Unobserved(());

impl Unobserved {
    /// Without that sanitizer it costs a load.
    #[inline]
    pub fn begin() -> Self {
        annotate(&IGNORE);
        Self(())
    }
}

impl Drop for Unobserved {
    #[inline]
    fn drop(&mut self) {
        annotate(&HEED);
    }
}

/// Tells ThreadSanitizer that what this thread has done comes before any later [`acquire`] of `on`.
#[inline]
pub fn release<T>(on: &T) {
    synchronise(&RELEASE, on);
}

/// The other half of [`release`].
#[inline]
pub fn acquire<T>(on: &T) {
    synchronise(&ACQUIRE, on);
}

/// Stands for the device, through which a program's threads hand things to each other: what comes
/// before a post comes before its completion, and a call that makes an object before its events.
pub static DEVICE: u8 = 0;

/// Tells valgrind that `len` bytes have values, as those do that have passed through an adapter.
#[inline]
pub fn mark_defined(address: *const u8, len: usize) {
    const MAKE_DEFINED_IF_ADDRESSABLE: usize = 0x4d43_000b;
    ask_valgrind([MAKE_DEFINED_IF_ADDRESSABLE, address.addr(), len, 0, 0, 0]);
}

/// Whether valgrind runs this process.
pub fn is_under_valgrind() -> bool {
    const RUNNING_ON_VALGRIND: usize = 0x1001;
    ask_valgrind([RUNNING_ON_VALGRIND, 0, 0, 0, 0, 0]) != 0
}

/// The answer is 0 if it is not there.
#[cfg(target_arch = "x86_64")]
#[inline]
fn ask_valgrind(request: [usize; 6]) -> usize {
    let answer;
    // SAFETY: on a real processor these instructions change only the flags. Valgrind takes them for
    // a request, which it only reads.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") &request, inout("rdx") 0_usize => answer, options(nostack),
        );
    }
    answer
}

#[cfg(not(target_arch = "x86_64"))]
fn ask_valgrind(_: [usize; 6]) -> usize {
    0
}
