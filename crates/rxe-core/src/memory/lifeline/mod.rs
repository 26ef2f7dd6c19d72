//! Lets a copy to or from registered memory fail, where it would have killed the process.
//!
//! Each copy notes where its stack was. If it faults, a signal handler asks [`rescue`], and resumes
//! the thread at that place with an error. So the copy is the C library's own, at its full speed.

#![allow(unsafe_code)]

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "arm", path = "arm.rs")]
mod arch;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::{iter, ptr};

/// How far outside the bytes of an access a processor may place its fault.
const SLACK: usize = 64;

/// The newest of all anchors. They are never freed, so a signal handler can walk them.
static ANCHORS: AtomicPtr<Anchor> = AtomicPtr::new(ptr::null_mut());

/// The memory is not mapped, or does not allow the access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault;

/// What a copy that is under way has noted. The assembly code knows the first two fields.
#[derive(Default)]
#[repr(C, align(128))]
struct Anchor {
    /// The stack pointer to resume with.
    stack: AtomicUsize,
    /// The copying thread's thread pointer, which is written last, or 0 between copies.
    thread: AtomicUsize,
    address: AtomicUsize,
    len: AtomicUsize,
    taken: AtomicBool,
    older: AtomicPtr<Anchor>,
}

fn anchors() -> impl Iterator<Item = &'static Anchor> {
    // SAFETY: each link is null, or leads to an anchor that has been leaked.
    let follow = |link: &AtomicPtr<Anchor>| unsafe { link.load(Acquire).as_ref() };
    iter::successors(follow(&ANCHORS), move |anchor| follow(&anchor.older))
}

/// The assembly code calls this by name. A call through a pointer costs 15 ns on a processor whose
/// defences against Spectre keep it from being predicted.
extern "C" fn call<F: FnMut()>(copy: &mut F) {
    copy();
}

/// Serves one copy at a time. Each shard has its own, which spares a copy the search for its
/// thread's storage.
pub(super) struct Lifeline(&'static Anchor);

impl Lifeline {
    /// Runs `copy`, and gives it up if it faults in the `len` bytes at `address`.
    ///
    /// # Safety
    ///
    /// `copy` must not panic, and must hold nothing that has a destructor.
    #[inline(always)]
    pub(super) unsafe fn attempt<F: FnMut()>(
        &self,
        address: usize,
        len: usize,
        mut copy: F,
    ) -> Result<(), Fault> {
        self.0.address.store(address, Relaxed);
        self.0.len.store(len, Relaxed);
        // SAFETY: the caller lets the copy's frames be skipped.
        let whole = unsafe { arch::attempt(&mut copy, self.0) };
        self.0.thread.store(0, Relaxed);
        if whole { Ok(()) } else { Err(Fault) }
    }
}

impl Default for Lifeline {
    fn default() -> Self {
        Self(anchors().find(|anchor| !anchor.taken.swap(true, Acquire)).unwrap_or_else(|| {
            let new: &Anchor =
                Box::leak(Box::new(Anchor { taken: true.into(), ..Anchor::default() }));
            _ = ANCHORS.fetch_update(Release, Acquire, |older| {
                new.older.store(older, Relaxed);
                Some(ptr::from_ref(new).cast_mut())
            });
            new
        }))
    }
}

/// A copy of a key table is another shard's.
impl Clone for Lifeline {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        self.0.taken.store(false, Release);
    }
}

/// Where a thread must go on, so that its copy returns a [`Fault`].
#[derive(Clone, Copy)]
pub struct Landing {
    /// The value for its stack pointer.
    pub stack: usize,
    /// The address of its next instruction.
    pub code: usize,
}

/// For the handler of a fault at `address`: the way out, if this thread took it in one of our copies.
pub fn rescue(address: usize) -> Option<Landing> {
    let thread = arch::thread();
    anchors().find_map(|anchor| {
        let stack = anchor.stack.load(Relaxed);
        let offset = address.wrapping_sub(anchor.address.load(Relaxed)).wrapping_add(SLACK);
        let is_ours =
            anchor.thread.load(Relaxed) == thread && offset < anchor.len.load(Relaxed) + 2 * SLACK;
        is_ours.then_some(Landing { stack, code: arch::land as *const () as usize })
    })
}
