//! A set for `repoll_wait`. Ordinary descriptors go into a real epoll set, and rsockets into a list
//! beside it. A wait looks only at those to which something has happened.

use std::collections::{HashMap, VecDeque};
use std::ffi::c_int;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::task::Wake;

use libc::epoll_event;
use rxe_sockets::{Ready, Signal};

use super::socket::Socket;
use crate::error::{Error, Result};
use crate::verbs::lock;

#[derive(Default)]
pub struct Epoll {
    interests: Mutex<HashMap<c_int, Arc<Interest>>>,
    /// Those that may be ready, in the order in which to report them.
    stirred: Arc<Mutex<VecDeque<Arc<Interest>>>>,
    pub signal: Arc<Signal>,
    /// Which kind goes first, so that neither can starve the other.
    ordinary_first: AtomicBool,
}

/// One rsocket in one set. It is the waker that the socket wakes.
struct Interest {
    socket: Weak<Socket>,
    events: u32,
    data: u64,
    /// Cleared once it has been replaced or removed, or has had its one shot.
    active: AtomicBool,
    listed: AtomicBool,
    stirred: Weak<Mutex<VecDeque<Arc<Interest>>>>,
    signal: Arc<Signal>,
}

impl Wake for Interest {
    fn wake(self: Arc<Self>) {
        if let Some(stirred) = self.stirred.upgrade().filter(|_| !self.listed.swap(true, SeqCst)) {
            lock(&stirred).push_back(Arc::clone(&self));
            self.signal.raise();
        }
    }
}

impl Interest {
    /// What to report now. Whatever happens later lists it again.
    fn look(self: &Arc<Self>) -> Option<epoll_event> {
        self.listed.store(false, SeqCst);
        let socket = self.socket.upgrade().filter(|it| self.active.load(SeqCst) && it.is_open())?;
        socket.signal.watch(&Arc::clone(self).into());
        let wanted = Ready::from_bits_truncate(self.events) | Ready::ERROR | Ready::HANG_UP;
        let events = Some((socket.ready() & wanted).bits()).filter(|&events| events != 0)?;
        let once = self.events & libc::EPOLLONESHOT as u32 != 0;
        (!once || self.active.swap(false, SeqCst)).then_some(epoll_event { events, u64: self.data })
    }
}

impl Epoll {
    pub fn control(
        &self,
        operation: c_int,
        fd: c_int,
        socket: &Arc<Socket>,
        event: Option<epoll_event>,
    ) -> Result {
        let mut interests = lock(&self.interests);
        let known = interests.get(&fd).is_some_and(|it| it.socket.as_ptr() == Arc::as_ptr(socket));
        let old = match (operation, event) {
            (libc::EPOLL_CTL_ADD, _) if known => return Err(Error::quiet(libc::EEXIST)),
            (libc::EPOLL_CTL_MOD | libc::EPOLL_CTL_DEL, _) if !known => {
                return Err(Error::quiet(libc::ENOENT));
            }
            (libc::EPOLL_CTL_DEL, _) => interests.remove(&fd),
            (libc::EPOLL_CTL_ADD | libc::EPOLL_CTL_MOD, None) => {
                return Err(Error::quiet(libc::EFAULT));
            }
            (libc::EPOLL_CTL_ADD | libc::EPOLL_CTL_MOD, Some(event)) => {
                let interest = Arc::new(Interest {
                    socket: Arc::downgrade(socket),
                    events: event.events,
                    data: event.u64,
                    active: true.into(),
                    listed: false.into(),
                    stirred: Arc::downgrade(&self.stirred),
                    signal: Arc::clone(&self.signal),
                });
                interest.wake_by_ref();
                interests.insert(fd, interest)
            }
            _ => return Err(Error::quiet(libc::EINVAL)),
        };
        if let Some(old) = old {
            old.active.store(false, SeqCst);
            // A socket keeps its wakers until it wakes them.
            socket.signal.raise();
        }
        Ok(())
    }

    /// Reports the rsockets that are ready, as far as there is room.
    fn collect(&self, events: &mut [epoll_event]) -> usize {
        let (turns, mut count) = (lock(&self.stirred).len(), 0);
        let mut level = Vec::new();
        for _ in 0..turns {
            let next = (count < events.len()).then(|| lock(&self.stirred).pop_front());
            let Some(interest) = next.flatten() else { break };
            if let Some(event) = interest.look() {
                events[count] = event;
                count += 1;
                level.extend((interest.events & libc::EPOLLET as u32 == 0).then_some(interest));
            }
        }
        level.into_iter().for_each(Wake::wake);
        count
    }

    pub fn harvest(&self, descriptor: c_int, events: &mut [epoll_event]) -> Result<usize> {
        let ordinary = |events: &mut [epoll_event]| match events.len() as c_int {
            0 => Ok(0),
            // The C library's `epoll_wait` may be a stand-in that leads back here.
            // SAFETY: the pointer and count are those of a slice, and there is no mask.
            room => usize::try_from(unsafe {
                libc::syscall(
                    libc::SYS_epoll_pwait,
                    descriptor,
                    events.as_mut_ptr(),
                    room,
                    0,
                    0_usize,
                    0_usize,
                )
            })
            .map_err(|_| io::Error::last_os_error()),
        };
        let first =
            if self.ordinary_first.fetch_not(SeqCst) { Some(ordinary(events)?) } else { None };
        let count = first.unwrap_or(0);
        let count = count + self.collect(&mut events[count..]);
        Ok(if first.is_some() { count } else { count + ordinary(&mut events[count..])? })
    }
}
