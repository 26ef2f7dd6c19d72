//! Tells `rxe-check` of the births and deaths of handles, in a process that is being checked.

use std::sync::Arc;

use rxe_check::{Call, checker};

use crate::kind::Kind;

/// Memory that is kept from being used again.
struct Remains<T>(T);
// SAFETY: it is never used, and dropping it only frees memory.
unsafe impl<T> Send for Remains<T> {}

pub fn born(kind: Kind, address: usize) {
    let Some(checker) = checker() else { return };
    // The connection manager keeps the contexts and domains that it opens.
    let is_owed = match kind {
        Kind::Context => Call::is("ibv_open_device"),
        Kind::Pd => Call::is("ibv_alloc_pd") || Call::is("ibv_alloc_parent_domain"),
        _ => true,
    };
    checker.objects.born(kind.name(), address, is_owed);
}

/// The header's inline functions read the C structure of a dead object before we hear of the call.
/// A weak reference keeps its memory, and nothing that it owned.
pub fn died<T: 'static>(kind: Kind, address: usize, object: &Arc<T>) {
    let Some(checker) = checker() else { return };
    if kind.is_in_a_context() {
        // SAFETY: the object is live, and begins with a pointer.
        checker.objects.check_parent(kind.name(), address, unsafe {
            Arc::as_ptr(object).cast::<usize>().read()
        });
    }
    checker.objects.died(kind.name(), address, Box::new(Remains(Arc::downgrade(object))));
}

/// Frees something that is no handle, at once or when the checker forgets it. Dropping `memory` must
/// do nothing else.
pub fn free<T: 'static>(kind: &'static str, address: usize, memory: T) {
    if let Some(checker) = checker() {
        checker.objects.died(kind, address, Box::new(Remains(memory)));
    }
}

/// Hears that an object is being destroyed which needs `parent` for that.
pub fn needs(kind: Kind, address: usize, parent: usize) {
    checker().inspect(|it| it.objects.check_parent(kind.name(), address, parent));
}

#[inline]
pub fn is_dead(address: usize) -> bool {
    checker().is_some_and(|checker| checker.objects.is_dead(address))
}
