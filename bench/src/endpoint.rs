//! A polled UDP socket, set up as RoCEv2 needs: unconnected, and never fragmenting.

#![allow(unsafe_code)]

use std::io::{self, ErrorKind};
use std::net::{SocketAddrV4, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use socket2::SockRef;

/// Nothing is ever resent, so a silence this long ends the run.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Endpoint {
    socket: UdpSocket,
    peer: SocketAddrV4,
}

impl Endpoint {
    pub fn open(local: SocketAddrV4, peer: SocketAddrV4, buffer: usize) -> io::Result<Self> {
        let socket = UdpSocket::bind(local)?;
        socket.set_nonblocking(true)?;
        SockRef::from(&socket).set_recv_buffer_size(buffer)?;
        SockRef::from(&socket).set_send_buffer_size(buffer)?;
        let endpoint = Self { socket, peer };
        endpoint.set_option(libc::SOL_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_DO)?;
        endpoint.set_option(libc::SOL_UDP, libc::UDP_GRO, 1)?;
        eprintln!("ready");
        Ok(endpoint)
    }

    /// The receive buffer that was granted, as the kernel accounts for it.
    pub fn buffer(&self) -> io::Result<usize> {
        SockRef::from(&self.socket).recv_buffer_size()
    }

    /// Has the kernel cut what is sent into packets of `len` bytes.
    pub fn segment(&self, len: usize) -> io::Result<()> {
        self.set_option(libc::SOL_UDP, libc::UDP_SEGMENT, len as i32)
    }

    pub fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        poll(|| self.socket.send_to(bytes, self.peer))
    }

    /// Tells the peer to stop, with an empty datagram.
    pub fn hang_up(&self) -> io::Result<()> {
        self.send(&[]).map(drop)
    }

    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        poll(|| self.socket.recv(buffer))
    }

    fn set_option(&self, level: i32, name: i32, value: i32) -> io::Result<()> {
        let (fd, pointer) = (self.socket.as_raw_fd(), (&raw const value).cast());
        // SAFETY: the kernel reads the bytes of `value` and no more.
        match unsafe { libc::setsockopt(fd, level, name, pointer, size_of_val(&value) as _) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

fn poll(mut attempt: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    let mut since = None;
    loop {
        // Reading the clock on every turn would add to the latency.
        for _ in 0..1000 {
            match attempt() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
        }
        if since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return Err(io::Error::new(ErrorKind::TimedOut, "the peer is silent"));
        }
    }
}
