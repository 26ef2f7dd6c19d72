//! The UDP socket that gives a datagram socket its port, and carries what RDMA cannot yet.

use std::collections::VecDeque;
use std::io::{IoSlice, IoSliceMut, Read};
use std::net::{SocketAddr, UdpSocket};

use socket2::{Domain, SockRef, Socket, Type};

use crate::{Result, Settings};

/// What keeping a datagram is reckoned to cost, besides its bytes.
const OVERHEAD: usize = 128;

pub(super) struct Detour {
    pub socket: UdpSocket,
    pub local: SocketAddr,
    arrived: VecDeque<(SocketAddr, Vec<u8>)>,
    /// How many more bytes may wait. One datagram always may.
    room: isize,
}

impl Detour {
    pub fn bind(address: SocketAddr, settings: &Settings) -> Result<Self> {
        let socket = rxe_guest::above_stdio(|| {
            Socket::new(Domain::for_address(address), Type::DGRAM, None)
        })?;
        socket.set_nonblocking(true)?;
        socket.set_reuse_address(settings.reuse)?;
        socket.set_recv_buffer_size(settings.receive_buffer as usize)?;
        if address.is_ipv6() {
            socket.set_only_v6(settings.v6_only)?;
        }
        socket.bind(&address.into())?;
        let socket = UdpSocket::from(socket);
        let (local, room) = (socket.local_addr()?, settings.receive_buffer as isize);
        Ok(Self { socket, local, arrived: VecDeque::new(), room })
    }

    /// A full socket drops the datagram, as a full network would.
    pub fn send(&self, to: SocketAddr, header: &[u8], parts: &[IoSlice<'_>]) -> Result {
        let whole = [&[IoSlice::new(header)], parts].concat();
        match SockRef::from(&self.socket).send_to_vectored(&whole, &to.into()) {
            Err(error) if error.kind() != std::io::ErrorKind::WouldBlock => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Keeps a datagram for the program, if there is room.
    pub fn keep(&mut self, from: SocketAddr, data: &[u8]) {
        if self.room > 0 {
            self.room -= (data.len() + OVERHEAD) as isize;
            self.arrived.push_back((from, data.into()));
        }
    }

    /// The sender and the length of the oldest datagram.
    pub fn oldest(&self) -> Option<(SocketAddr, usize)> {
        self.arrived.front().map(|(from, data)| (*from, data.len()))
    }

    /// Copies what fits of it.
    pub fn copy(&self, parts: &mut [IoSliceMut<'_>]) {
        self.arrived.front().inspect(|(_, data)| _ = data.as_slice().read_vectored(parts));
    }

    /// Drops it.
    pub fn release(&mut self) {
        self.room += self.arrived.pop_front().map_or(0, |(_, data)| data.len() + OVERHEAD) as isize;
    }
}
