//! `rpoll` and `rselect`, over rsockets and ordinary descriptors alike. They may unwind.

use std::ffi::{c_int, c_short};
use std::mem::{self, ManuallyDrop};
use std::slice;
use std::task::Waker;

use libc::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI, fd_set, nfds_t, pollfd, timeval};
use rxe_core::Time;
use rxe_runtime::now;
use rxe_sockets::Ready;

use super::option_calls::{duration, to_timeval};
use super::table;
use super::wait::{self, RESERVED};
use crate::call;
use crate::error::Error;
use crate::waiting::attend::input;

/// As many descriptors as Linux lets a process have.
const MAX_DESCRIPTORS: usize = 1 << 20;

/// Fills in the rsockets of `fds`, counts those that are ready, and lists the others in `watched`.
///
/// Without a `waker`, the first that is not ready runs the protocol if `drive` says so.
fn survey(
    fds: &mut [pollfd],
    watched: &mut Vec<pollfd>,
    waker: Option<&Waker>,
    mut drive: bool,
) -> c_int {
    watched.truncate(RESERVED);
    let mut count = 0;
    for fd in fds {
        fd.revents = 0;
        let Some(socket) = table::find(fd.fd) else {
            watched.push(*fd);
            continue;
        };
        let wanted =
            Ready::from_bits_truncate(fd.events as u16 as u32) | Ready::ERROR | Ready::HANG_UP;
        let mut ready = socket.ready() & wanted;
        let look_again = match waker {
            _ if !ready.is_empty() => false,
            Some(waker) => {
                socket.signal.watch(waker);
                true
            }
            None => mem::take(&mut drive) && socket.signal.drive(),
        };
        if look_again {
            ready = socket.ready() & wanted;
        }
        fd.revents = ready.bits() as c_short;
        count += c_int::from(!ready.is_empty());
    }
    count
}

fn poll(name: &str, fds: &mut [pollfd], deadline: Time) -> c_int {
    let mut watched = ManuallyDrop::new(Vec::with_capacity(RESERVED + fds.len()));
    watched.resize(RESERVED, input(-1));
    let outcome = loop {
        let expired = now() >= deadline;
        let Ok(ours) = call::run(name, || Ok(survey(fds, &mut watched, None, expired))) else {
            break -1;
        };
        let others = &mut watched[RESERVED..];
        // SAFETY: the pointer and count are those of a slice.
        let theirs = unsafe { wait::glance(others.as_mut_ptr(), others.len()) };
        if theirs < 0 {
            break -1;
        }
        if ours + theirs > 0 || expired {
            let mut others = others.iter().peekable();
            for fd in fds.iter_mut() {
                *fd = *others.next_if(|other| other.fd == fd.fd).unwrap_or(fd);
            }
            break ours + theirs;
        }
        let prepare = || {
            let waker = wait::waker(&mut watched)?;
            Ok(survey(fds, &mut watched, Some(&waker), false))
        };
        match call::run(name, prepare) {
            Ok(ready) if ready > 0 || wait::doze(&mut watched, deadline) => {}
            _ => break -1,
        }
    };
    drop(ManuallyDrop::into_inner(watched));
    outcome
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rpoll(fds: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int {
    let fds = match count as usize {
        0 => &mut [],
        // SAFETY: `rpoll` asks of its caller what `poll` does.
        count @ ..=MAX_DESCRIPTORS if !fds.is_null() => unsafe {
            slice::from_raw_parts_mut(fds, count)
        },
        _ => return call::minus_one("rpoll", || Err(Error::quiet(libc::EINVAL))),
    };
    poll("rpoll", fds, wait::deadline(wait::milliseconds(timeout)))
}

/// For each of `select`'s sets, what to ask `poll` for, and what of its answer counts.
const SETS: [(c_short, c_short); 3] =
    [(POLLIN, POLLIN | POLLHUP | POLLERR), (POLLOUT, POLLOUT | POLLERR), (POLLPRI, POLLPRI)];

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rselect(
    count: c_int,
    read: *mut fd_set,
    write: *mut fd_set,
    except: *mut fd_set,
    timeout: Option<&mut timeval>,
) -> c_int {
    let limit = timeout.as_deref().copied();
    let begin = || match usize::try_from(count) {
        Ok(..=MAX_DESCRIPTORS) => Ok(wait::deadline(limit.map(duration).transpose()?)),
        _ => Err(Error::quiet(libc::EINVAL)),
    };
    let Ok(deadline) = call::briskly("rselect", begin) else { return -1 };
    // A program may make sets longer than `fd_set`, so they are reached word by word.
    let sets = [read, write, except].into_iter().zip(SETS).filter(|(set, _)| !set.is_null());
    let bit = |set: *mut fd_set, fd: c_int| {
        let (word, bit) = (fd as u32 / usize::BITS, fd as u32 % usize::BITS);
        (set.cast::<usize>().wrapping_add(word as usize), 1 << bit)
    };
    let asked = (0..count).map(|fd| {
        // SAFETY: `rselect` asks of its caller what `select` does.
        let wanted =
            sets.clone().filter(|(set, _)| unsafe { *bit(*set, fd).0 & bit(*set, fd).1 != 0 });
        pollfd { fd, events: wanted.fold(0, |events, (_, (ask, _))| events | ask), revents: 0 }
    });
    let mut fds = ManuallyDrop::new(asked.filter(|fd| fd.events != 0).collect::<Vec<_>>());
    let counts = |fd: &pollfd, (ask, answer)| fd.events & ask != 0 && fd.revents & answer != 0;

    let mut found = 0;
    let outcome = loop {
        if poll("rselect", &mut fds, deadline) < 0 {
            break -1;
        }
        if fds.iter().any(|fd| fd.revents & POLLNVAL != 0) {
            call::set_errno(libc::EBADF);
            break -1;
        }
        if fds.iter().any(|fd| SETS.iter().any(|&set| counts(fd, set))) || now() >= deadline {
            break 0;
        }
        // These have hung up, which `poll` always reports and their sets never do.
        fds.iter_mut().filter(|fd| fd.revents != 0).for_each(|fd| fd.fd = !fd.fd);
    };
    for (set, kind) in sets.filter(|_| outcome == 0) {
        for fd in fds.iter() {
            let (word, bit) = bit(set, fd.fd.max(!fd.fd));
            found += c_int::from(counts(fd, kind));
            // SAFETY: as above.
            unsafe { *word = if counts(fd, kind) { *word | bit } else { *word & !bit } };
        }
    }
    drop(ManuallyDrop::into_inner(fds));
    timeout.into_iter().for_each(|timeout| *timeout = to_timeval(deadline - now()));
    if outcome < 0 { outcome } else { found }
}
