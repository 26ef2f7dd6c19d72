//! The `repoll` calls.

use std::ffi::c_int;
use std::slice;
use std::sync::Arc;

use libc::epoll_event;
use rxe_runtime::now;

use super::epoll::Epoll;
use super::table::{self, Entry};
use super::wait::{self, RESERVED};
use crate::call;
use crate::error::{Error, Result};
use crate::waiting::attend::input;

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
