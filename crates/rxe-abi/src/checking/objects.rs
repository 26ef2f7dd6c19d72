//! The births and deaths of handles.

use std::sync::Arc;

use rxe_check::{Call, checker};

use crate::handle::Object;
use crate::verbs::{Ah, CompChannel, Context, Cq, Mr, Mw, Pd, Qp, Srq};

/// The kinds whose C structure begins with a pointer to their context.
const IN_A_CONTEXT: [&str; 8] =
    [Pd::NAME, Mr::NAME, Mw::NAME, Ah::NAME, Cq::NAME, CompChannel::NAME, Qp::NAME, Srq::NAME];

pub fn born<T: Object>(address: usize) {
    let Some(checker) = checker() else { return };
    // The connection manager keeps the contexts and domains that it opens.
    let is_owed = match T::NAME {
        Context::NAME => Call::is("ibv_open_device"),
        Pd::NAME => Call::is("ibv_alloc_pd") || Call::is("ibv_alloc_parent_domain"),
        _ => true,
    };
    checker.objects.born(T::NAME, address, is_owed);
}

/// The header's inline functions read the C structure of a dead object before we hear of the call.
/// A weak reference keeps its memory, and nothing that it owned.
pub fn died<T: Object>(address: usize, object: &Arc<T>) {
    struct Remains<T>(#[expect(dead_code, reason = "it is only kept")] std::sync::Weak<T>);
    // SAFETY: it is never upgraded, and dropping it only frees memory.
    unsafe impl<T> Send for Remains<T> {}

    let Some(checker) = checker() else { return };
    if IN_A_CONTEXT.contains(&T::NAME) {
        // SAFETY: the object is live, and begins with a pointer.
        checker
            .objects
            .check_parent(T::NAME, address, unsafe { Arc::as_ptr(object).cast::<usize>().read() });
    }
    checker.objects.died(T::NAME, address, Box::new(Remains(Arc::downgrade(object))));
}

#[inline]
pub fn is_dead(address: usize) -> bool {
    checker().is_some_and(|checker| checker.objects.is_dead(address))
}
