//! The `repoll` calls. Ordinary descriptors go into a real epoll set, and rsockets into a list
//! beside it. A wait looks only at those to which something has happened.

use std::collections::{HashMap, VecDeque};
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::task::Wake;
use std::{io, slice};

use libc::epoll_event;
use rxe_runtime::now;
use rxe_sockets::{Ready, Signal};

use super::socket::Socket;
use super::table::{self, Entry};
use super::wait::{self, RESERVED};
use crate::call;
use crate::error::{Error, Result};
use crate::verbs::lock;
use crate::waiting::attend::input;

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
    fn control(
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

    fn harvest(&self, descriptor: c_int, events: &mut [epoll_event]) -> Result<usize> {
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

fn find(descriptor: c_int) -> Result<Arc<Epoll>> {
    match table::get(descriptor) {
        Some(Entry::Epoll(epoll)) => Ok(epoll),
        other => Err(Error::quiet(if other.is_some() { libc::EINVAL } else { libc::EBADF })),
    }
}

#[unsafe(no_mangle)]
extern "C" fn repoll_create(flags: c_int) -> c_int {
    call::minus_one("repoll_create", || {
        if flags < 0 {
            return Err(Error::quiet(libc::EINVAL));
        }
        // SAFETY: the call takes no pointer.
        let descriptor = unsafe { libc::syscall(libc::SYS_epoll_create1, libc::EPOLL_CLOEXEC) };
        table::insert(descriptor as c_int, Entry::Epoll(Arc::default()))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn repoll_ctl(
    descriptor: c_int,
    operation: c_int,
    fd: c_int,
    event: *mut epoll_event,
) -> c_int {
    call::minus_one("repoll_ctl", || {
        let epoll = find(descriptor)?;
        if table::find(fd).is_some() {
            // SAFETY: `repoll_ctl` asks of its caller what `epoll_ctl` does.
            let event = unsafe { event.as_ref() }.filter(|_| operation != libc::EPOLL_CTL_DEL);
            return epoll.control(operation, fd, &table::socket(fd)?, event.copied()).map(|()| 0);
        }
        // SAFETY: as above.
        match unsafe { libc::syscall(libc::SYS_epoll_ctl, descriptor, operation, fd, event) } {
            0 => Ok(0),
            _ => Err(Error::quiet(call::get_errno())),
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn repoll_wait(
    descriptor: c_int,
    events: *mut epoll_event,
    room: c_int,
    timeout: c_int,
) -> c_int {
    let deadline = wait::deadline(wait::milliseconds(timeout));
    let mut watched = [input(descriptor); RESERVED + 1];
    loop {
        let step = call::run("repoll_wait", || {
            let (epoll, expired) = (find(descriptor)?, now() >= deadline);
            if room <= 0 || events.is_null() {
                return Err(Error::quiet(if room <= 0 { libc::EINVAL } else { libc::EFAULT }));
            }
            if !expired {
                epoll.signal.watch(&wait::waker(&mut watched)?);
            }
            // SAFETY: `repoll_wait` asks of its caller what `epoll_wait` does.
            let events = unsafe { slice::from_raw_parts_mut(events, room as usize) };
            let count = epoll.harvest(descriptor, events)?;
            Ok((count > 0 || expired).then_some(count as c_int))
        });
        match step {
            Ok(Some(count)) => return count,
            Ok(None) if wait::doze(&mut watched, deadline) => {}
            _ => return -1,
        }
    }
}
