//! The socket of one flow, set up so that the kernel writes the headers that the ICRC expects.

use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use rxe_core::Gid;
use rxe_core::icrc::{Envelope, Icrc};
use rxe_core::link::{Route, SendError};
use socket2::{Domain, SockAddr, Socket, Type};

use super::preset::Preset;
use crate::Settings;
use crate::sys::{self, Message};

/// The most segments that current kernels take in one batch, and that all kernels take.
const MAX_SEGMENTS: [u16; 2] = [128, 64];
/// How long a path's MTU is believed when it stands in a packet's way.
const MTU_MEMORY: Duration = Duration::from_secs(1);

pub(super) struct FlowSocket {
    pub socket: Socket,
    pub destination: SockAddr,
    pub envelope: Envelope,
    /// For the two latest packet lengths, which are usually those of data and acknowledgements.
    icrcs: [(usize, Icrc); 2],
    /// The most packets in a batch: 1 where segmentation is off or refused.
    pub max_segments: u16,
    preset: Preset,
    max_len: usize,
    path_mtu: Option<NonZeroU32>,
    measured: Instant,
}

impl FlowSocket {
    pub fn open(route: &Route, settings: &Settings) -> io::Result<Self> {
        if route.source.is_ipv4() != route.destination.is_ipv4() {
            return Err(io::Error::from_raw_os_error(libc::EAFNOSUPPORT));
        }
        let destination = address(route.destination, settings.peer_port, settings.interface);
        let socket = udp_socket(destination.domain())?;
        // Another interface of this host cannot be reached by way of this one.
        if route.destination.is_multicast() || !is_local(route.destination, settings.interface)? {
            // Before Linux 5.7 this takes privileges; the source address then picks the route.
            let index = settings.interface.cast_signed();
            let _ = sys::set_option(&socket, libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX, index);
        }
        socket.bind(&address(route.source, 0, settings.interface))?;
        set_header_fields(&socket, route, settings.interface)?;
        socket.set_send_buffer_size(settings.send_buffer)?;
        // Nothing reads this socket.
        socket.set_recv_buffer_size(0)?;

        // A kernel that does not know the option would send a batch as one long datagram.
        let segments = settings.segmentation
            && sys::set_option(&socket, libc::SOL_UDP, libc::UDP_SEGMENT, 0).is_ok();
        let envelope = Envelope {
            source: route.source,
            destination: route.destination,
            source_port: socket.local_addr()?.as_socket().map_or(0, |local| local.port()),
            destination_port: settings.peer_port,
        };
        let mut flow = Self {
            socket,
            destination,
            icrcs: [(0, Icrc::new(&envelope, 0)); 2],
            envelope,
            max_segments: if segments { MAX_SEGMENTS[0] } else { 1 },
            preset: Preset::default(),
            max_len: usize::MAX,
            path_mtu: None,
            measured: Instant::now(),
        };
        flow.measure_path();
        Ok(flow)
    }

    /// What seals packets of `len` bytes. A packet's position in its batch is its IPv4 identification.
    #[inline]
    pub fn icrc(&mut self, len: usize) -> Icrc {
        if self.icrcs[0].0 != len {
            self.icrcs.swap(0, 1);
            if self.icrcs[0].0 != len {
                self.icrcs[0] = (len, Icrc::new(&self.envelope, len));
            }
        }
        self.icrcs[0].1
    }

    /// Sends the first few `messages` and tells how many. An error concerns the first.
    #[inline]
    pub fn send<'a>(
        &mut self,
        messages: impl ExactSizeIterator<Item = Message<'a>> + Clone,
    ) -> io::Result<usize> {
        let Self { socket, destination, preset, .. } = self;
        let sent = sys::send(socket, destination, preset.segment_len, messages.clone());
        match (&sent, messages.clone().next()) {
            (Ok(_), Some(message)) if messages.len() == 1 => preset.note(message, socket),
            (Err(_), _) if preset.clear(socket) => {
                return sys::send(socket, destination, 0, messages);
            }
            _ => {}
        }
        sent
    }

    /// Refuses a packet that the path is known not to carry.
    #[inline]
    pub fn check_len(&mut self, len: usize) -> Result<(), SendError> {
        if len > self.max_len && self.measured.elapsed() > MTU_MEMORY {
            self.measure_path();
        }
        if len > self.max_len {
            return Err(SendError::TooLong { path_mtu: self.path_mtu });
        }
        Ok(())
    }

    /// Learns that the kernel refused a packet of `len` bytes as too long.
    pub fn note_too_long(&mut self, len: usize) {
        self.measure_path();
        if len <= self.max_len {
            (self.max_len, self.path_mtu) = (len - 1, None);
        }
    }

    /// Learns that the kernel refused a batch of `packets` that it takes singly.
    pub fn note_refused_batch(&mut self, packets: u16) {
        let smaller = MAX_SEGMENTS.into_iter().find(|&limit| limit < packets);
        self.max_segments = self.max_segments.min(smaller.unwrap_or(1));
    }

    #[cold]
    fn measure_path(&mut self) {
        let (level, name, headers) = match self.destination.is_ipv4() {
            true => (libc::SOL_IP, libc::IP_MTU, 20 + 8),
            false => (libc::SOL_IPV6, libc::IPV6_MTU, 40 + 8),
        };
        // Only a connected socket tells the MTU, and the flow's own must never be connected.
        let ask = || {
            let probe = udp_socket(self.destination.domain())?;
            if let Ok(Some(device)) = self.socket.device() {
                probe.bind_device(Some(&device))?;
            }
            let mut source = self.socket.local_addr()?.as_socket().ok_or(io::ErrorKind::Other)?;
            source.set_port(0);
            probe.bind(&source.into())?;
            probe.connect(&self.destination)?;
            sys::option(&probe, level, name)
        };
        self.path_mtu = ask().ok().and_then(|[mtu]| NonZeroU32::new(mtu));
        self.max_len =
            self.path_mtu.map_or(usize::MAX, |mtu| (mtu.get() as usize).saturating_sub(headers));
        self.measured = Instant::now();
    }
}

fn udp_socket(domain: Domain) -> io::Result<Socket> {
    Socket::new(domain, Type::DGRAM.nonblocking(), None)
}

/// The kernel heeds the scope only for addresses that need one.
fn address(gid: Gid, port: u16, interface: u32) -> SockAddr {
    match gid.ip() {
        IpAddr::V4(ip) => SocketAddr::from((ip, port)).into(),
        IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, interface).into(),
    }
}

fn is_local(gid: Gid, interface: u32) -> io::Result<bool> {
    let address = address(gid, 0, interface);
    Ok(udp_socket(address.domain())?.bind(&address).is_ok())
}

/// Forbidding fragments also makes an unconnected socket number each IPv4 batch from 0.
fn set_header_fields(socket: &Socket, route: &Route, interface: u32) -> io::Result<()> {
    let multicast = route.destination.is_multicast();
    let (level, no_fragments, class, hops) = match route.source.ip() {
        IpAddr::V4(source) => {
            if multicast {
                socket.set_multicast_if_v4(&source)?;
            }
            let hops = if multicast { libc::IP_MULTICAST_TTL } else { libc::IP_TTL };
            (libc::SOL_IP, libc::IP_MTU_DISCOVER, libc::IP_TOS, hops)
        }
        IpAddr::V6(_) => {
            if multicast {
                socket.set_multicast_if_v6(interface)?;
            }
            let hops = if multicast { libc::IPV6_MULTICAST_HOPS } else { libc::IPV6_UNICAST_HOPS };
            (libc::SOL_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_TCLASS, hops)
        }
    };
    const { assert!(libc::IP_PMTUDISC_DO == libc::IPV6_PMTUDISC_DO) };
    sys::set_option(socket, level, no_fragments, libc::IP_PMTUDISC_DO)?;
    for (name, value) in [(class, route.traffic_class), (hops, route.hop_limit)] {
        if value != 0 {
            sys::set_option(socket, level, name, value.into())?;
        }
    }
    Ok(())
}
