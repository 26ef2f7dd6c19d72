//! The [`Trace`] of a call that is made too often to unwind the stack each time.
//!
//! Unwinding costs ten times as much as a post. So it is done once for each place, and notes where
//! on the stack each return address lay. A later call that finds the same there is from the same place.

#![allow(unsafe_code)]

use std::ptr;

use rustc_hash::FxHashMap;

use crate::trace::Trace;

/// How often a process unwinds for this. Calls from places that are still unknown then get no trace.
const UNWINDINGS: u32 = 10_000;
/// How many places are kept for one stack pointer.
const RIVALS: usize = 32;

#[derive(Default)]
pub(crate) struct Sites {
    /// By the stack pointer, the newest last.
    known: FxHashMap<usize, Vec<(Vec<Return>, Trace)>>,
    unwindings: u32,
}

/// A return address on the stack.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
struct Return {
    slot: usize,
    address: usize,
}

impl Return {
    /// # Safety
    ///
    /// The slot must be on this thread's stack.
    unsafe fn is_there(self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { ptr::with_exposed_provenance::<usize>(self.slot).read_volatile() == self.address }
    }
}

impl Sites {
    #[inline(never)]
    pub fn here(&mut self) -> Trace {
        let local = 0_usize;
        let depth = ptr::from_ref(std::hint::black_box(&local)).addr();
        let is_under_way = |returns: &[Return]| {
            // SAFETY: the first slot is in this frame. One that matches shows that the caller is
            // the same function at the same depth, and the next slot is at the top of its frame.
            returns.iter().all(|it| unsafe { it.is_there() })
        };
        let rivals = self.known.get(&depth).map_or(&[][..], Vec::as_slice);
        match rivals.iter().rev().find(|(returns, _)| is_under_way(returns)) {
            Some(&(_, trace)) => trace,
            None if self.unwindings == UNWINDINGS => Trace::default(),
            None => self.learn(depth),
        }
    }

    #[cold]
    #[inline(never)]
    fn learn(&mut self, depth: usize) -> Trace {
        self.unwindings += 1;
        let (stack, mut returns) = (unwind(), Vec::new());
        let callers = stack.iter().filter(|it| it.slot > depth);
        let trace = Trace::of(callers.inspect(|&&it| returns.push(it)).map(|it| it.address));
        if trace.is_empty() {
            return Trace::here();
        }
        // The frame of a signal, for one, has its return address elsewhere.
        // SAFETY: the unwinder has just found these frames.
        if returns.iter().all(|it| unsafe { it.is_there() }) {
            let rivals = self.known.entry(depth).or_default();
            rivals.drain(..rivals.len().saturating_sub(RIVALS - 1));
            rivals.push((returns, trace));
        }
        trace
    }
}

/// On x86-64 a call leaves its return address just below the caller's frame.
#[cfg(target_arch = "x86_64")]
fn unwind() -> Vec<Return> {
    use std::ffi::{c_int, c_void};

    type Visit = unsafe extern "C" fn(*mut c_void, &mut Vec<Return>) -> c_int;
    unsafe extern "C" {
        #[allow(improper_ctypes, reason = "the unwinder only passes the pointer on")]
        fn _Unwind_Backtrace(visit: Visit, found: &mut Vec<Return>) -> c_int;
        fn _Unwind_GetIP(frame: *mut c_void) -> usize;
        fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
    }

    /// Anything but zero ends the walk.
    unsafe extern "C" fn visit(frame: *mut c_void, found: &mut Vec<Return>) -> c_int {
        // SAFETY: the frame is the unwinder's own.
        let (address, bottom) = unsafe { (_Unwind_GetIP(frame), _Unwind_GetCFA(frame)) };
        if address != 0 {
            found.push(Return { slot: bottom.saturating_sub(size_of::<usize>()), address });
        }
        (address == 0 || found.len() == crate::trace::UNWOUND).into()
    }

    let mut found = Vec::new();
    // SAFETY: `visit` takes that list.
    unsafe { _Unwind_Backtrace(visit, &mut found) };
    found
}

/// Elsewhere each function chooses the place, so every call unwinds.
#[cfg(not(target_arch = "x86_64"))]
fn unwind() -> Vec<Return> {
    Vec::new()
}
