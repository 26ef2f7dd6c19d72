//! One UDP port shared by many processes.
//!
//! The sockets of an interface form an `SO_REUSEPORT` group, and a BPF program picks the member
//! from the high bits of each packet's destination QPN. Closing a member would move the last one
//! into its place, so members stay open for as long as the group does and are reused.

mod holder;
mod program;
mod remnant;
#[cfg(test)]
mod tests;

use std::io;
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU32;
use std::os::fd::{AsFd, BorrowedFd};

use nix::net::if_::if_indextoname;
use nix::sys::socket::{setsockopt, sockopt};
use rxe_core::{Gid, Slot};
use socket2::{Domain, InterfaceIndexOrAddress, Socket, Type};

use self::remnant::Remnant;
use crate::sys::{attach_program, set_option};

pub use holder::{Holder, port_holders};

/// The receive buffer that each socket asks for unless told otherwise.
pub const DEFAULT_SOCKET_BUFFER: usize = 4 << 20;

/// The receive sockets of one interface, indexed by [`Slot`]. They are non-blocking.
#[derive(Debug)]
pub struct Group {
    members: Vec<Socket>,
    /// Sockets that were to be renewed, and that somebody else still has open.
    remnants: Vec<(Slot, Remnant)>,
    /// Who has joined which IPv4 multicast group.
    joined: Vec<(Ipv4Addr, Slot)>,
    ifindex: u32,
    address: SocketAddr,
    buffer: usize,
}

impl Group {
    /// Takes `port` on an interface, or any free port if it is 0, and opens [`Slot::CONTROL`].
    ///
    /// Fails with [`io::ErrorKind::AddrInUse`] while any other socket has the port there.
    pub fn bind(ifindex: u32, port: u16, buffer: usize) -> io::Result<Self> {
        let any: IpAddr = match Socket::new(Domain::IPV6, Type::DGRAM, None) {
            Err(e) if e.raw_os_error() == Some(libc::EAFNOSUPPORT) => Ipv4Addr::UNSPECIFIED.into(),
            _ => Ipv6Addr::UNSPECIFIED.into(),
        };
        let mut group = Self {
            members: Vec::new(),
            remnants: Vec::new(),
            joined: Vec::new(),
            ifindex,
            address: (any, port).into(),
            buffer,
        };
        let control = group.open()?;
        // Binding before allowing reuse keeps us from joining the remains of another group.
        control.bind(&group.address.into())?;
        control.set_reuse_port(true)?;
        group.address = control.local_addr()?.as_socket().unwrap_or(group.address);
        group.members.push(control);
        group.wake(Slot::CONTROL)?;
        Ok(group)
    }

    /// The UDP port.
    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// The receive buffer that the system granted, in the units of `net.core.rmem_max`.
    pub fn granted_buffer(&self) -> usize {
        self.members[0].recv_buffer_size().map_or(0, |doubled| doubled / 2)
    }

    /// The socket of a slot that this group has opened.
    pub fn socket(&self, slot: Slot) -> BorrowedFd<'_> {
        self.member(slot).as_fd()
    }

    /// Opens the next slot, or returns `None` if all are open. Its socket receives only packets
    /// for that slot and for multicast groups, and its holder cannot change that.
    pub fn grow(&mut self) -> io::Result<Option<Slot>> {
        let slot = Slot(self.members.len() as u16);
        if slot == Slot::MULTICAST {
            return Ok(None);
        }
        let socket = self.open_member(slot)?;
        self.steer(slot)?;
        self.members.push(socket);
        Ok(Some(slot))
    }

    /// Gives a slot a socket that nobody has ever had, and says whether that worked. It does not if
    /// somebody else has the old one open, and the slot must then never be used again.
    ///
    /// All slots must be open. The new socket joins as the last member, which the kernel moves
    /// into the place of the old one, whenever that is closed for good. Until then it stays behind
    /// all the others, so that no slot in use is ever the one to be moved.
    pub fn renew(&mut self, slot: Slot) -> io::Result<bool> {
        debug_assert_eq!(self.last().0 + 1, Slot::MULTICAST.0);
        self.remnants.retain(|(_, remnant)| remnant.exists());
        let new = self.open_member(slot)?;
        let old = Remnant::watch(self.member(slot))?;
        self.members[usize::from(slot.0)] = new;
        // A remnant that has gone meanwhile may have been given the new socket in its place.
        let undisturbed = self.remnants.iter().all(|(_, remnant)| remnant.exists());
        if old.exists() {
            self.remnants.push((slot, old));
            return Ok(false);
        }
        Ok(undisturbed)
    }

    /// Whether somebody still has the socket that kept a slot from being renewed.
    pub fn is_kept(&self, slot: Slot) -> bool {
        self.remnants.iter().any(|(kept, remnant)| *kept == slot && remnant.exists())
    }

    /// Empties a slot that nobody reads, and keeps packets from piling up in it.
    pub fn park(&self, slot: Slot) {
        let socket = self.member(slot);
        // Only memory is at stake, and a UDP socket accepts any size.
        let _ = socket.set_recv_buffer_size(0);
        drain(socket);
    }

    /// Readies a new or parked slot for a reader.
    pub fn wake(&self, slot: Slot) -> io::Result<()> {
        let socket = self.member(slot);
        if slot != Slot::CONTROL {
            drain(socket);
        }
        socket.set_nonblocking(true)?;
        // Only a privileged process may exceed `net.core.rmem_max`; others are quietly capped.
        setsockopt(socket, sockopt::RcvBufForce, &self.buffer)
            .or_else(|_| socket.set_recv_buffer_size(self.buffer))
    }

    /// Makes a slot receive a multicast group.
    pub fn join(&mut self, slot: Slot, group: Gid) -> io::Result<()> {
        let interface = InterfaceIndexOrAddress::Index(self.ifindex);
        match group.ip() {
            IpAddr::V4(address) => {
                self.member(slot).join_multicast_v4_n(&address, &interface)?;
                self.joined.push((address, slot));
                self.steer(self.last()).inspect_err(|_| _ = self.leave(slot, group))
            }
            IpAddr::V6(group) => self.member(slot).join_multicast_v6(&group, self.ifindex),
        }
    }

    /// Undoes [`Group::join`].
    pub fn leave(&mut self, slot: Slot, group: Gid) -> io::Result<()> {
        let interface = InterfaceIndexOrAddress::Index(self.ifindex);
        match group.ip() {
            IpAddr::V4(group) => {
                self.joined.retain(|&membership| membership != (group, slot));
                self.member(slot)
                    .leave_multicast_v4_n(&group, &interface)
                    .and(self.steer(self.last()))
            }
            IpAddr::V6(group) => self.member(slot).leave_multicast_v6(&group, self.ifindex),
        }
    }

    fn steer(&self, last: Slot) -> io::Result<()> {
        let mut groups = self.joined.clone();
        groups.sort_unstable();
        groups.dedup_by_key(|(group, _)| *group);
        attach_program(
            &self.members[0],
            libc::SO_ATTACH_REUSEPORT_CBPF,
            &program::steer(last, &groups),
        )
    }

    fn last(&self) -> Slot {
        Slot(self.members.len() as u16 - 1)
    }

    fn member(&self, slot: Slot) -> &Socket {
        &self.members[usize::from(slot.0)]
    }

    fn open_member(&self, slot: Slot) -> io::Result<Socket> {
        let socket = self.open()?;
        socket.set_reuse_port(true)?;
        attach_program(&socket, libc::SO_ATTACH_FILTER, &program::filter(slot))?;
        set_option(&socket, libc::SOL_SOCKET, libc::SO_LOCK_FILTER, 1)?;
        socket.bind(&self.address.into())?;
        Ok(socket)
    }

    fn open(&self) -> io::Result<Socket> {
        let socket =
            Socket::new(Domain::for_address(self.address), Type::DGRAM.nonblocking(), None)?;
        if !is_known(socket.bind_device_by_index_v4(NonZeroU32::new(self.ifindex)))? {
            socket.bind_device(Some(if_indextoname(self.ifindex)?.as_bytes()))?;
        }
        is_known(socket.set_multicast_all_v4(false))?;
        if self.address.is_ipv6() {
            socket.set_only_v6(false)?;
            is_known(socket.set_multicast_all_v6(false))?;
            // Kernel rxe and adapters send a zero UDP checksum over IPv6 too.
            is_known(set_option(&socket, libc::SOL_UDP, libc::UDP_NO_CHECK6_RX, 1))?;
        }
        Ok(socket)
    }
}

/// Whether an option was set, or is one that the system does not know. `qemu-user` knows few.
fn is_known(outcome: io::Result<()>) -> io::Result<bool> {
    match outcome {
        Err(error) if error.raw_os_error() == Some(libc::ENOPROTOOPT) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// Discards what is queued. The bound keeps a flood from holding the caller for ever.
fn drain(socket: &Socket) {
    for _ in 0..1 << 16 {
        if socket.recv_with_flags(&mut [MaybeUninit::uninit()], libc::MSG_DONTWAIT).is_err() {
            return;
        }
    }
}
