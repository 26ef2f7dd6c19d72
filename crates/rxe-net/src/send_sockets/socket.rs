//! A sending socket, set up so that the kernel writes the headers that the ICRC expects, and says
//! when it drops a packet.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rxe_core::Gid;
use rxe_core::link::Route;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::sys;

/// It serves both address families, and is never connected.
pub(crate) struct SendSocket {
    pub socket: Socket,
    /// Whether the kernel knows segmentation. If not, it would send a batch as one long datagram.
    pub segments: bool,
    /// The charge at which the kernel takes no more.
    pub capacity: usize,
    /// At least the kernel's charge for the packets that have not left: its last word on that, and
    /// what has been sent since. Of two threads that add at once, one may go unheard.
    level: AtomicUsize,
    dual_stack: bool,
}

impl SendSocket {
    /// Opens a socket with no port yet.
    pub fn open(send_buffer: usize) -> io::Result<Self> {
        let open = |domain| {
            rxe_guest::above_stdio(|| Socket::new(domain, Type::DGRAM.nonblocking(), None))
        };
        let (socket, dual_stack) = match open(Domain::IPV6) {
            Err(e) if e.raw_os_error() == Some(libc::EAFNOSUPPORT) => (open(Domain::IPV4)?, false),
            socket => (socket?, true),
        };
        let families = [
            (libc::SOL_IP, libc::IP_MTU_DISCOVER, libc::IP_RECVERR),
            (libc::SOL_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_RECVERR),
        ];
        const { assert!(libc::IP_PMTUDISC_DO == libc::IPV6_PMTUDISC_DO) };
        for &(level, no_fragments, errors) in &families[..1 + usize::from(dual_stack)] {
            // This also makes an unconnected socket number each IPv4 batch from 0.
            sys::set_option(&socket, level, no_fragments, libc::IP_PMTUDISC_DO)?;
            // Otherwise a packet that the transmit queue turns away passes for sent.
            _ = sys::set_option(&socket, level, errors, 1);
        }
        socket.set_send_buffer_size(send_buffer)?;
        // Nothing reads this socket, and strays would take the little room that errors need.
        socket.set_recv_buffer_size(0)?;
        let nothing = libc::sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: 0 };
        _ = sys::attach_program(&socket, libc::SO_ATTACH_FILTER, &[nothing]);
        Ok(Self {
            segments: sys::set_option(&socket, libc::SOL_UDP, libc::UDP_SEGMENT, 0).is_ok(),
            capacity: socket.send_buffer_size()?,
            level: AtomicUsize::new(0),
            dual_stack,
            socket,
        })
    }

    /// Takes a port on every address, for packets that leave by `interface`, or with 0 by any.
    pub fn bind_to_all(&self, interface: u32) -> io::Result<u16> {
        let any: IpAddr = match self.dual_stack {
            true => Ipv6Addr::UNSPECIFIED.into(),
            false => Ipv4Addr::UNSPECIFIED.into(),
        };
        self.bind(&SocketAddr::new(any, 0).into(), interface)
    }

    /// Sets the socket to one route, in place of any other, and returns its new port. `scope` is
    /// the interface of a link-local source.
    pub fn dedicate(&self, route: &Route, interface: u32, scope: u32) -> io::Result<u16> {
        sys::unbind(&self.socket)?;
        let (level, class, hops) = match route.source.is_ipv4() {
            true => (libc::SOL_IP, libc::IP_TOS, libc::IP_TTL),
            false => (libc::SOL_IPV6, libc::IPV6_TCLASS, libc::IPV6_UNICAST_HOPS),
        };
        let hop_limit = if route.hop_limit == 0 { -1 } else { route.hop_limit.into() };
        sys::set_option(&self.socket, level, class, route.traffic_class.into())?;
        sys::set_option(&self.socket, level, hops, hop_limit)?;
        let source = match self.dual_stack {
            true => SocketAddrV6::new(route.source.0.into(), 0, 0, scope).into(),
            false => address(route.source, 0, scope),
        };
        self.bind(&source, interface)
    }

    fn bind(&self, address: &SockAddr, interface: u32) -> io::Result<u16> {
        if self.dual_stack {
            self.socket.set_only_v6(false)?;
        }
        // Before Linux 5.7 this takes privileges; the source address then picks the route.
        let index = interface.cast_signed();
        _ = sys::set_option(&self.socket, libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX, index);
        self.socket.bind(address)?;
        Ok(self.socket.local_addr()?.as_socket().map_or(0, |local| local.port()))
    }

    #[inline]
    pub fn level(&self) -> usize {
        self.level.load(Relaxed)
    }

    #[inline]
    pub fn charge(&self, bytes: usize) {
        self.level.store(self.level().saturating_add(bytes), Relaxed);
    }

    /// Asks the kernel for the level.
    pub fn measure(&self) -> usize {
        let level = sys::queued(&self.socket).unwrap_or(0);
        self.level.store(level, Relaxed);
        level
    }
}

/// The kernel heeds the scope only for addresses that need one.
pub(crate) fn address(gid: Gid, port: u16, scope: u32) -> SockAddr {
    match gid.ip() {
        IpAddr::V4(ip) => SocketAddr::from((ip, port)).into(),
        IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, scope).into(),
    }
}
