//! How a thread that waits for sockets is woken.

use std::cell::RefCell;
use std::mem::{self, ManuallyDrop};
use std::os::fd::{AsRawFd, RawFd};
use std::process;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Wake, Waker};

use nix::sys::eventfd::{EfdFlags, EventFd};
use rxe_runtime::Uncancellable;

use crate::{Error, Result};

thread_local! {
    /// It has no destructor, so that sockets can still be closed while the thread or process ends.
    static OWN: RefCell<ManuallyDrop<Option<Arc<Bell>>>> =
        const { RefCell::new(ManuallyDrop::new(None)) };
    static SWEEPER: Sweeper = const { Sweeper };
}

/// Lets go of the thread's bell as the thread ends.
struct Sweeper;

impl Drop for Sweeper {
    fn drop(&mut self) {
        Bell::replace_own(None);
    }
}

/// A thread's waker. A thread that waits mostly runs the protocol itself, and so rings its own
/// bell, which costs no system call.
pub struct Bell {
    descriptor: EventFd,
    rung: AtomicBool,
    /// How often other threads have written to the descriptor, or are about to, since it was read.
    unread: AtomicU64,
    /// A forked child leaves the descriptor alone. It is the parent's, or by now another file.
    process: u32,
}

impl Bell {
    /// Silences this thread's bell. The descriptor is readable once another thread has rung it.
    pub fn prepare() -> Result<(Waker, RawFd)> {
        let process = process::id();
        let bell = match Self::with_own(Arc::clone) {
            Some(bell) if bell.process == process => bell,
            _ => {
                let bell = Self::new(process)?;
                Self::replace_own(Some(Arc::clone(&bell)));
                _ = SWEEPER.try_with(|_| {});
                bell
            }
        };
        bell.rung.store(false, SeqCst);
        let descriptor = bell.descriptor.as_raw_fd();
        Ok((bell.into(), descriptor))
    }

    /// Whether this thread's bell has rung since it was [prepared](Self::prepare).
    pub fn has_rung() -> bool {
        Self::with_own(|own| own.hear()).unwrap_or(true)
    }

    fn replace_own(new: Option<Arc<Self>>) {
        let old = OWN.with_borrow_mut(|own| mem::replace(&mut **own, new));
        mem::forget(old.filter(|old| old.process != process::id()));
    }

    fn with_own<T>(act: impl FnOnce(&Arc<Self>) -> T) -> Option<T> {
        OWN.with(|own| own.try_borrow().ok()?.as_ref().map(act))
    }

    fn new(process: u32) -> Result<Arc<Self>> {
        let descriptor = rxe_guest::above_stdio(|| {
            EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
        })
        .map_err(|errno| Error::new(errno, format_args!("cannot wait: {errno}")))?;
        Ok(Arc::new(Self { descriptor, rung: false.into(), unread: 0.into(), process }))
    }

    fn hear(&self) -> bool {
        if self.unread.load(SeqCst) > 0 {
            let _guard = Uncancellable::begin();
            self.unread.fetch_sub(self.descriptor.read().unwrap_or(0), SeqCst);
        }
        self.rung.load(SeqCst)
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        if !self.rung.swap(true, SeqCst)
            && Self::with_own(|own| Arc::ptr_eq(own, &self)) != Some(true)
        {
            let _guard = Uncancellable::begin();
            self.unread.fetch_add(1, SeqCst);
            _ = self.descriptor.write(1);
        }
    }
}
