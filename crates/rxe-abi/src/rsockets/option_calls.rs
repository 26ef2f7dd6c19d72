//! `rsetsockopt`, `rgetsockopt` and `rfcntl`.

use std::ffi::{c_int, c_long, c_void};
use std::time::Duration;

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET, linger, socklen_t, timeval};

use super::memory::{read, write};
use super::options::SOL_RDMA;
use super::socket::{Role, Socket, State};
use super::table;
use crate::call;
use crate::error::{Error, Result};

const UNKNOWN: Error = Error::quiet(libc::ENOPROTOOPT);
/// The path MTU on ordinary Ethernet, for a socket that has no path yet.
const USUAL_MTU: u32 = 1024;

impl State {
    fn set_number(&mut self, option: (c_int, c_int), value: c_int) -> Result {
        let options = &mut self.options;
        let count = u32::try_from(value).map_err(|_| Error::quiet(libc::EINVAL));
        if let Some(flag) = options.flag(option) {
            *flag = value != 0;
            return Ok(());
        }
        if let Some(size) = options.size(option) {
            match self.role {
                Role::Stream(_) if option.0 == SOL_RDMA => return Err(Error::quiet(libc::EINVAL)),
                // Its buffers have been made. Programs set these at any time, and expect no error.
                Role::Stream(_) | Role::Datagram(_) => {}
                // Linux doubles these, and programs choose their numbers accordingly.
                _ if option.0 == SOL_SOCKET => *size = 2 * count?,
                _ => *size = count?,
            }
            options.settings = options.settings.fitted();
            return Ok(());
        }
        match option {
            (SOL_SOCKET, libc::SO_KEEPALIVE) => {
                options.settings.keepalive = (value != 0).then(|| options.idle());
            }
            (IPPROTO_TCP, libc::TCP_KEEPIDLE) => {
                options.idle = Some(Duration::from_secs(count?.into()));
                options.settings.keepalive = options.settings.keepalive.and(options.idle);
            }
            (IPPROTO_IP, libc::IP_TOS) | (IPPROTO_IPV6, libc::IPV6_TCLASS) => {
                options.settings.traffic_class = value.max(0) as u8;
            }
            // The path and the queue pair's retries decide these.
            (IPPROTO_TCP, libc::TCP_MAXSEG | libc::TCP_KEEPINTVL | libc::TCP_KEEPCNT) => {}
            _ => return Err(UNKNOWN),
        }
        Ok(())
    }

    fn number(&mut self, socket: &Socket, option: (c_int, c_int)) -> Result<c_int> {
        let options = &mut self.options;
        if let Some(flag) = options.flag(option) {
            return Ok((*flag).into());
        }
        if let Some(size) = options.size(option) {
            return Ok(*size as c_int);
        }
        let by_kind = |stream, datagram| if socket.is_stream { stream } else { datagram };
        Ok(match option {
            (SOL_SOCKET, libc::SO_KEEPALIVE) => options.settings.keepalive.is_some().into(),
            (SOL_SOCKET, libc::SO_TYPE) => by_kind(libc::SOCK_STREAM, libc::SOCK_DGRAM),
            (SOL_SOCKET, libc::SO_PROTOCOL) => by_kind(IPPROTO_TCP, libc::IPPROTO_UDP),
            (SOL_SOCKET, libc::SO_DOMAIN) if socket.ipv6 => libc::AF_INET6,
            (SOL_SOCKET, libc::SO_DOMAIN) => libc::AF_INET,
            (SOL_SOCKET, libc::SO_ACCEPTCONN) => matches!(self.role, Role::Listener(_)).into(),
            (SOL_SOCKET, libc::SO_ERROR) => {
                let error = if let Role::Stream(it) = &self.role { it.error() } else { None };
                let fresh = error.filter(|_| !std::mem::replace(&mut options.error_reported, true));
                fresh.map_or(0, |error| error.errno())
            }
            (IPPROTO_TCP, libc::TCP_KEEPIDLE) => options.idle().as_secs() as c_int,
            (IPPROTO_TCP, libc::TCP_MAXSEG) => self.mtu() as c_int,
            (IPPROTO_IP, libc::IP_TOS) | (IPPROTO_IPV6, libc::IPV6_TCLASS) => {
                options.settings.traffic_class.into()
            }
            _ => return Err(UNKNOWN),
        })
    }

    fn mtu(&self) -> u32 {
        if let Role::Stream(stream) = &self.role { stream.mtu() } else { USUAL_MTU }
    }

    /// Only the state and the segment sizes mean anything here.
    fn tcp_info(&self) -> libc::tcp_info {
        const ESTABLISHED: u8 = 1;
        const CLOSE: u8 = 7;
        const LISTEN: u8 = 10;
        let tcpi_state = match &self.role {
            Role::Stream(it) if it.connected().is_ok() && it.error().is_none() => ESTABLISHED,
            Role::Listener(_) => LISTEN,
            _ => CLOSE,
        };
        let (tcpi_snd_mss, tcpi_rcv_mss) = (self.mtu(), self.mtu());
        // SAFETY: the structure is plain numbers.
        libc::tcp_info { tcpi_state, tcpi_snd_mss, tcpi_rcv_mss, ..unsafe { std::mem::zeroed() } }
    }
}

/// A time as C gives it.
pub fn duration(time: timeval) -> Result<Duration> {
    let (seconds, micros) = (u64::try_from(time.tv_sec), u64::try_from(time.tv_usec));
    let whole = seconds.ok().zip(micros.ok()).ok_or(Error::quiet(libc::EINVAL))?;
    Ok(Duration::from_secs(whole.0).saturating_add(Duration::from_micros(whole.1)))
}

pub fn to_timeval(time: Duration) -> timeval {
    timeval { tv_sec: time.as_secs() as _, tv_usec: time.subsec_micros() as _ }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rsetsockopt(
    descriptor: c_int,
    level: c_int,
    name: c_int,
    value: *const c_void,
    len: socklen_t,
) -> c_int {
    call::minus_one("rsetsockopt", || {
        let (socket, option) = (table::socket(descriptor)?, (level, name));
        let mut state = socket.state();
        // SAFETY: `rsetsockopt` asks of its caller what `setsockopt` does, and the types are numbers.
        unsafe {
            if let Some(timeout) = state.options.timeout(option) {
                *timeout = Some(duration(read(value, len)?)?).filter(|time| !time.is_zero());
            } else if option == (SOL_SOCKET, libc::SO_LINGER) {
                let linger { l_onoff, l_linger } = read(value, len)?;
                let time = Duration::from_secs((l_linger as u32).into());
                state.options.linger = (l_onoff != 0).then_some(time);
            } else {
                state.set_number(option, read(value, len)?)?;
            }
        }
        match &state.role {
            Role::Stream(stream) => stream.set_keepalive(state.options.settings.keepalive)?,
            Role::Listener(listener) => listener.configure(state.options.settings)?,
            _ => {}
        }
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rgetsockopt(
    descriptor: c_int,
    level: c_int,
    name: c_int,
    to: *mut c_void,
    len: *mut socklen_t,
) -> c_int {
    call::minus_one("rgetsockopt", || {
        let (socket, option) = (table::socket(descriptor)?, (level, name));
        let mut state = socket.state();
        let time = state.options.linger;
        let l_linger = time.unwrap_or_default().as_secs() as c_int;
        // SAFETY: `rgetsockopt` asks of its caller what `getsockopt` does.
        unsafe {
            match (state.options.timeout(option).copied(), option) {
                (Some(timeout), _) => write(to_timeval(timeout.unwrap_or_default()), to, len),
                (_, (SOL_SOCKET, libc::SO_LINGER)) => {
                    write(linger { l_onoff: time.is_some().into(), l_linger }, to, len)
                }
                (_, (IPPROTO_TCP, libc::TCP_INFO)) => write(state.tcp_info(), to, len),
                _ => write(state.number(&socket, option)?, to, len),
            }
        }
        .map(|()| 0)
    })
}

/// C declares it variadic. Linux's ABIs pass an integer there as they pass a fixed one.
#[unsafe(no_mangle)]
extern "C" fn rfcntl(descriptor: c_int, command: c_int, argument: c_long) -> c_int {
    call::minus_one("rfcntl", || {
        let socket = table::socket(descriptor)?;
        let nonblocking = &mut socket.state().options.nonblocking;
        match command {
            libc::F_GETFL => {
                return Ok(libc::O_RDWR | (c_int::from(*nonblocking) * libc::O_NONBLOCK));
            }
            libc::F_SETFL => *nonblocking = argument as c_int & libc::O_NONBLOCK != 0,
            // No rsocket survives `exec`.
            libc::F_GETFD => return Ok(libc::FD_CLOEXEC),
            libc::F_SETFD => {}
            _ => return Err(Error::NOT_OFFERED),
        }
        Ok(0)
    })
}
