//! Which call of the C libraries a thread is in.

use std::cell::Cell;

use arrayvec::ArrayString;

type Name = ArrayString<32>;

thread_local! {
    /// The call that the program made. Ours call each other.
    static OUTERMOST: Cell<Option<Name>> = const { Cell::new(None) };
}

/// Says whether this is the program's own call, which it must then [`leave`].
#[inline(never)]
pub(crate) fn enter(name: &str) -> bool {
    !is_entered() && OUTERMOST.replace(Name::from(name).ok()).is_none()
}

#[inline]
pub(crate) fn leave() {
    OUTERMOST.set(None);
}

pub(crate) fn is_entered() -> bool {
    OUTERMOST.get().is_some()
}

pub(crate) fn current() -> Name {
    OUTERMOST.get().or_else(|| Name::from("a call").ok()).unwrap_or_default()
}

pub(crate) fn is(name: &str) -> bool {
    *current() == *name
}

pub(crate) fn is_destroying() -> bool {
    ["_destroy_", "_dealloc_", "_dereg_", "_close_", "_free_", "_ack_cm_"]
        .iter()
        .any(|it| current().contains(it))
}
