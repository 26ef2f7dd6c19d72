//! Which descriptors are rsockets, and what becomes of them at `fork` and at exit.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::{io, mem};

use rxe_sockets::Stack;

use super::epoll::Epoll;
use super::socket::Socket;
use crate::call;
use crate::error::{Error, Result};

static TABLE: RwLock<Table> = RwLock::new(Table { entries: Vec::new(), stack: None });

thread_local! {
    /// The table stays locked across `fork`, so that the child finds it whole.
    static FORKING: Cell<Option<RwLockWriteGuard<'static, Table>>> = const { Cell::new(None) };
}

struct Table {
    /// By descriptor. Each is a real one, so that no file can have the same number.
    entries: Vec<Option<Entry>>,
    /// It stays until the process ends, so that a program's only socket is cheap to replace.
    stack: Option<Arc<Stack>>,
}

#[derive(Clone)]
pub enum Entry {
    Socket(Arc<Socket>),
    Epoll(Arc<Epoll>),
}

pub fn stack() -> Result<Arc<Stack>> {
    if let Some(stack) = read().stack.clone().filter(|stack| stack.is_usable()) {
        return Ok(stack);
    }
    let stack = Stack::new(&crate::cm::devices::engine()?)?;
    // After the engine's own hook, and so run before it, while its threads still send.
    static HOOKED: AtomicBool = AtomicBool::new(false);
    if !HOOKED.swap(true, Relaxed) {
        // SAFETY: the hook is a plain function, and this library is never unloaded.
        unsafe { libc::atexit(at_exit) };
    }
    let old = write().stack.replace(Arc::clone(&stack));
    old.into_iter().filter(|old| old.check_process().is_err()).for_each(mem::forget);
    Ok(stack)
}

/// Files `entry` under a descriptor that has just been made, or fails as that did.
pub fn insert(descriptor: c_int, entry: Entry) -> Result<c_int> {
    let place = usize::try_from(descriptor).map_err(|_| io::Error::last_os_error())?;
    let mut table = write();
    let len = table.entries.len().max(place + 1);
    table.entries.resize(len, None);
    let stale = table.entries[place].replace(entry);
    drop(table);
    // The program has closed it with `close`.
    stale.into_iter().for_each(Entry::close);
    Ok(descriptor)
}

/// A descriptor for a socket, which has no other use.
pub fn placeholder() -> c_int {
    // SAFETY: the call takes no pointer.
    unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) }
}

pub fn get(descriptor: c_int) -> Option<Entry> {
    read().entries.get(usize::try_from(descriptor).ok()?)?.clone()
}

pub fn find(descriptor: c_int) -> Option<Arc<Socket>> {
    if let Entry::Socket(socket) = get(descriptor)? { Some(socket) } else { None }
}

/// A socket that this process may use.
pub fn socket(descriptor: c_int) -> Result<Arc<Socket>> {
    let socket = find(descriptor).ok_or(Error::quiet(libc::EBADF))?;
    socket.stack.check_process()?;
    Ok(socket)
}

pub fn close(descriptor: c_int) -> Result {
    let place = usize::try_from(descriptor).unwrap_or(usize::MAX);
    let entry = write().entries.get_mut(place).and_then(Option::take);
    entry.ok_or(Error::quiet(libc::EBADF))?.close();
    // SAFETY: the descriptor was the entry's.
    unsafe { libc::close(descriptor) };
    Ok(())
}

impl Entry {
    fn close(self) {
        match self {
            Self::Socket(socket) if socket.stack.check_process().is_err() => mem::forget(socket),
            Self::Socket(socket) => socket.close(),
            Self::Epoll(epoll) => epoll.signal.raise(),
        }
    }
}

fn read() -> RwLockReadGuard<'static, Table> {
    watch_forks();
    TABLE.read().unwrap_or_else(PoisonError::into_inner)
}

fn write() -> RwLockWriteGuard<'static, Table> {
    watch_forks();
    TABLE.write().unwrap_or_else(PoisonError::into_inner)
}

/// A reader's hold on the table must not reach a child either.
fn watch_forks() {
    static HOOKED: AtomicBool = AtomicBool::new(false);
    if !HOOKED.load(Relaxed) && !HOOKED.swap(true, Relaxed) {
        // SAFETY: the hooks are plain functions, and this library is never unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    }
}

extern "C" fn before_fork() {
    _ = FORKING.try_with(|held| held.set(Some(write())));
}

extern "C" fn in_parent() {
    _ = FORKING.try_with(Cell::take);
}

/// A set keeps only its ordinary descriptors. Its locks and its waiters are the parent's threads'.
extern "C" fn in_child() {
    let Ok(Some(mut table)) = FORKING.try_with(Cell::take) else { return };
    for entry in table.entries.iter_mut().flatten() {
        if let Entry::Epoll(epoll) = entry {
            mem::forget(mem::take(epoll));
        }
    }
}

/// A kernel would still deliver what the program has written, and then end its streams.
extern "C" fn at_exit() {
    call::quietly(|| {
        // A signal handler may have called `exit` in the middle of a call.
        let entries = TABLE.try_read().ok()?.entries.clone();
        let sockets = entries.iter().flatten().filter_map(|entry| match entry {
            Entry::Socket(socket) => socket.parting(),
            Entry::Epoll(_) => None,
        });
        rxe_sockets::Stream::part(&sockets.collect::<Vec<_>>());
        Some(())
    });
}
