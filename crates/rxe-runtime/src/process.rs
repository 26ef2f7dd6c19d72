//! What must happen to every engine of the process at `fork` and at exit.
//!
//! A forked child has none of the threads, and must not keep the sockets: the parent's packets
//! would be safe, but its port could not be reclaimed. So the child closes them, never drops what
//! it inherited, and gets an error from it. It can open devices of its own.

use std::cell::Cell;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::{mem, panic};

use crate::birth::FORKS;
use crate::{lock, patiently, sys};

/// Something with threads of its own, which a forked child must never drop.
pub(crate) trait Resident: Send + Sync {
    /// Closes its descriptors in a forked child. It may take no lock and allocate nothing.
    fn abandon(&self) {}

    /// Does what it owes to others as the process exits.
    fn say_goodbye(&self) {}
}

/// What the process has open. Entries whose owners are gone are swept out as new ones come.
pub(crate) struct Registry {
    residents: Vec<Weak<dyn Resident>>,
    /// Receive sockets and bells. They are listed only while they are open.
    pub(crate) sockets: Vec<RawFd>,
}

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { residents: Vec::new(), sockets: Vec::new() });

thread_local! {
    /// The registry stays locked across `fork`, so that the child finds it whole.
    static FORKING: Cell<Option<MutexGuard<'static, Registry>>> = const { Cell::new(None) };
}

pub(crate) fn registry() -> MutexGuard<'static, Registry> {
    // A child that was forked in the middle of a `Once` would wait for it for ever.
    static HOOKED: AtomicBool = AtomicBool::new(false);
    if !HOOKED.swap(true, Relaxed) {
        sys::install_hooks([before_fork, in_parent, in_child, at_exit]);
    }
    lock(&REGISTRY)
}

pub(crate) fn enrol(resident: &Arc<impl Resident + 'static>) {
    let residents = &mut registry().residents;
    residents.retain(|resident| resident.strong_count() > 0);
    residents.push(Arc::downgrade(resident) as _);
}

/// Runs `body` while no thread forks, so that a child finds no lock of it taken. It must be brief,
/// and must not make or drop any of this crate's objects.
pub fn between_forks<R>(body: impl FnOnce() -> R) -> R {
    let _registry = registry();
    body()
}

/// A descriptor that a forked child closes.
pub(crate) struct Unshared(OwnedFd);

impl Unshared {
    pub(crate) fn new(descriptor: OwnedFd) -> Self {
        registry().sockets.push(descriptor.as_raw_fd());
        Self(descriptor)
    }
}

impl AsFd for Unshared {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Unshared {
    fn drop(&mut self) {
        registry().sockets.retain(|&fd| fd != self.0.as_raw_fd());
    }
}

extern "C" fn before_fork() {
    _ = FORKING.try_with(|held| held.set(Some(lock(&REGISTRY))));
}

extern "C" fn in_parent() {
    _ = FORKING.try_with(Cell::take);
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    let Ok(Some(mut registry)) = FORKING.try_with(Cell::take) else { return };
    registry.sockets.drain(..).for_each(sys::close_abandoned);
    for resident in registry.residents.drain(..).filter_map(|resident| resident.upgrade()) {
        resident.abandon();
        mem::forget(resident);
    }
}

/// A program may exit right after its last completion; its peers must still get their ACKs.
extern "C" fn at_exit() {
    _ = panic::catch_unwind(|| {
        let _unobserved = rxe_guest::sanitizers::Unobserved::begin();
        // A signal handler may have called `exit` in the middle of anything, so no lock is waited
        // for without end.
        let residents = patiently(|| REGISTRY.try_lock().ok()).map(|all| all.residents.clone());
        residents.iter().flatten().filter_map(Weak::upgrade).for_each(|it| it.say_goodbye());
    });
}
