//! What the sockets of one engine share, and the thread that attends to them.

use std::mem;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use nix::poll::PollTimeout;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use rustc_hash::FxHashMap;
use rxe_core::cm::Path;
use rxe_guest::{Thread, above_stdio, lift};
use rxe_runtime::cm::{Channel, Event, Id};
use rxe_runtime::{Context, Engine, Pd, now};

use crate::{Result, lock};

/// How often each socket is [looked at](Attended::tick).
pub(crate) const TICK: Duration = Duration::from_secs(1);

/// Tokens that no socket has.
const CHANNEL: u64 = 0;
const KICK: u64 = 1;

/// A name for a socket, queue or queue pair.
pub(crate) fn fresh_token() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(2);
    NEXT.fetch_add(1, Relaxed)
}

/// A socket, as the stack's thread sees it.
pub(crate) trait Attended: Send + Sync {
    /// The connection manager has news of it.
    fn event(self: Arc<Self>, _event: Event) {}
    /// Its descriptor has input.
    fn readable(&self) {}
    /// A [`TICK`] has passed.
    fn tick(&self) {}
}

/// Does for sockets what a kernel would while their program makes no call: it accepts and completes
/// connections, notices their end, and answers a datagram peer's introduction. Data passes it by.
pub struct Stack {
    shared: Arc<Shared>,
    contexts: Mutex<Vec<(u32, Context)>>,
    thread: Option<Thread>,
}

struct Shared {
    channel: Channel,
    epoll: Epoll,
    kick: EventFd,
    stopping: AtomicBool,
    sockets: Mutex<FxHashMap<usize, Weak<dyn Attended>>>,
}

/// A socket's place in its stack.
pub(crate) struct Ticket {
    pub stack: Arc<Stack>,
    token: usize,
}

impl Stack {
    /// Starts a stack, which ends with the last of its sockets and handles.
    pub fn new(engine: &Arc<Engine>) -> Result<Arc<Self>> {
        let shared = Arc::new(Shared {
            channel: Channel::new(engine)?,
            epoll: Epoll(lift(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?.0)?),
            kick: above_stdio(|| {
                EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            })?,
            stopping: false.into(),
            sockets: Mutex::default(),
        });
        shared.listen_to(shared.channel.as_fd(), CHANNEL)?;
        shared.listen_to(shared.kick.as_fd(), KICK)?;
        let theirs = Arc::clone(&shared);
        let thread = rxe_guest::spawn_thread("rxe-sockets", move || theirs.attend())?;
        Ok(Arc::new(Self { shared, contexts: Mutex::default(), thread: Some(thread) }))
    }

    /// Whether new sockets can use it: it is this process's, and its daemon is still there.
    pub fn is_usable(&self) -> bool {
        self.check_process().is_ok() && !self.channel().engine().is_gone()
    }

    /// Fails in a forked child, which must leave its parent's sockets and their locks alone.
    #[inline]
    pub fn check_process(&self) -> Result {
        Ok(self.channel().check_process()?)
    }

    pub(crate) fn channel(&self) -> &Channel {
        &self.shared.channel
    }

    /// A protection domain of its own for a socket, so that no peer can use another's keys.
    pub(crate) fn domain(&self, path: &Path) -> Result<Pd> {
        let mut contexts = lock(&self.contexts);
        let open = contexts.iter().position(|(id, _)| *id == path.device.id);
        let place = match open {
            Some(place) => place,
            None => {
                let context = self.channel().engine().open(path.device.into())?;
                contexts.push((path.device.id, context));
                contexts.len() - 1
            }
        };
        Ok(contexts[place].1.alloc_pd()?)
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        if self.check_process().is_err() {
            return mem::forget(thread);
        }
        self.shared.stopping.store(true, SeqCst);
        _ = self.shared.kick.write(1);
        thread.join();
    }
}

impl Shared {
    fn listen_to(&self, descriptor: BorrowedFd<'_>, token: u64) -> Result {
        Ok(self.epoll.add(descriptor, EpollEvent::new(EpollFlags::EPOLLIN, token))?)
    }

    fn socket(&self, token: usize) -> Option<Arc<dyn Attended>> {
        lock(&self.sockets).get(&token)?.upgrade()
    }

    fn attend(&self) {
        let (mut events, mut next_tick) = ([EpollEvent::empty(); 16], now() + TICK);
        while !self.stopping.load(SeqCst) {
            let left = PollTimeout::try_from(next_tick - now() + Duration::from_millis(1)).ok();
            let timeout = left.filter(|_| !lock(&self.sockets).is_empty());
            let count = self.epoll.wait(&mut events, timeout.unwrap_or(PollTimeout::NONE));
            for event in &events[..count.unwrap_or(0)] {
                match event.data() {
                    CHANNEL => self.deliver(),
                    KICK => _ = self.kick.read(),
                    token => self.socket(token as usize).iter().for_each(|it| it.readable()),
                }
            }
            if now() >= next_tick {
                let all: Vec<_> = lock(&self.sockets).values().cloned().collect();
                all.iter().filter_map(Weak::upgrade).for_each(|socket| socket.tick());
                next_tick = now() + TICK;
            }
        }
    }

    fn deliver(&self) {
        match self.channel.try_take() {
            Ok(None) => {}
            Ok(Some(delivery)) => {
                drop(delivery.receipt);
                if let Some(socket) = self.socket(delivery.token) {
                    socket.event(delivery.event);
                }
            }
            // The daemon has gone, every socket has been told, and the channel stays readable.
            Err(_) => _ = self.epoll.delete(self.channel.as_fd()),
        }
    }
}

impl Ticket {
    pub fn new(stack: &Arc<Stack>) -> Self {
        Self { stack: Arc::clone(stack), token: fresh_token() }
    }

    /// Has the stack's thread attend to `socket`.
    pub fn present(&self, socket: Weak<dyn Attended>) {
        let shared = &self.stack.shared;
        let mut sockets = lock(&shared.sockets);
        sockets.insert(self.token, socket);
        if sockets.len() == 1 {
            _ = shared.kick.write(1);
        }
    }

    /// Has it told of the events of `id`.
    pub fn follow(&self, id: &Id) -> Result {
        id.set_token(self.token);
        Ok(id.migrate(self.stack.channel())?)
    }

    /// Has it told of input on `descriptor`, until that is [ignored](Self::ignore).
    pub fn listen_to(&self, descriptor: BorrowedFd<'_>) -> Result {
        self.stack.shared.listen_to(descriptor, self.token as u64)
    }

    /// Closing is not enough, because a forked child may have the descriptor too.
    pub fn ignore(&self, descriptor: BorrowedFd<'_>) {
        _ = self.stack.shared.epoll.delete(descriptor);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if self.stack.check_process().is_ok() {
            lock(&self.stack.shared.sockets).remove(&self.token);
        }
    }
}
