//! A socket's options, and the numbers that programs know them by.

use std::ffi::c_int;
use std::time::Duration;

use libc::{IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET};
use rxe_sockets::Settings;

pub const SOL_RDMA: c_int = 0x10000;
const RDMA_SQSIZE: c_int = 0;
const RDMA_RQSIZE: c_int = 1;
const RDMA_INLINE: c_int = 2;
const RDMA_IOMAPSIZE: c_int = 3;

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub settings: Settings,
    pub nonblocking: bool,
    pub receive_timeout: Option<Duration>,
    pub send_timeout: Option<Duration>,
    pub linger: Option<Duration>,
    /// `TCP_KEEPIDLE`, which is kept while `SO_KEEPALIVE` is off.
    pub idle: Option<Duration>,
    /// These change nothing: every write leaves at once, and is copied before the call returns.
    pub no_delay: bool,
    pub urgent_inline: bool,
    pub inline_bytes: u32,
    pub error_reported: bool,
}

impl Options {
    pub fn linger(&self) -> Duration {
        self.linger.unwrap_or(Settings::LINGER)
    }

    pub fn idle(&self) -> Duration {
        self.idle.unwrap_or(Settings::KEEPALIVE)
    }

    pub fn flag(&mut self, option: (c_int, c_int)) -> Option<&mut bool> {
        match option {
            (SOL_SOCKET, libc::SO_REUSEADDR) => Some(&mut self.settings.reuse),
            (SOL_SOCKET, libc::SO_OOBINLINE) => Some(&mut self.urgent_inline),
            (IPPROTO_TCP, libc::TCP_NODELAY) => Some(&mut self.no_delay),
            (IPPROTO_IPV6, libc::IPV6_V6ONLY) => Some(&mut self.settings.v6_only),
            _ => None,
        }
    }

    pub fn size(&mut self, option: (c_int, c_int)) -> Option<&mut u32> {
        match option {
            (SOL_SOCKET, libc::SO_SNDBUF) => Some(&mut self.settings.send_buffer),
            (SOL_SOCKET, libc::SO_RCVBUF) => Some(&mut self.settings.receive_buffer),
            (SOL_RDMA, RDMA_SQSIZE) => Some(&mut self.settings.send_queue),
            (SOL_RDMA, RDMA_RQSIZE) => Some(&mut self.settings.receive_queue),
            (SOL_RDMA, RDMA_INLINE) => Some(&mut self.inline_bytes),
            (SOL_RDMA, RDMA_IOMAPSIZE) => Some(&mut self.settings.mappings),
            _ => None,
        }
    }

    pub fn timeout(&mut self, option: (c_int, c_int)) -> Option<&mut Option<Duration>> {
        match option {
            (SOL_SOCKET, libc::SO_RCVTIMEO) => Some(&mut self.receive_timeout),
            (SOL_SOCKET, libc::SO_SNDTIMEO) => Some(&mut self.send_timeout),
            _ => None,
        }
    }
}
