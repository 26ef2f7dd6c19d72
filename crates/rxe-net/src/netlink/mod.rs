//! Questions to the kernel about interfaces, addresses, routes, neighbours and transmit queues.
//!
//! The kernel answers within the call that asks, so nothing here waits, and nothing allocates once
//! the socket is open.

pub(crate) mod links;
mod message;
mod routes;
mod wiring;

use std::io::{self, Read};

use socket2::{Domain, Protocol, Socket, Type};

use self::message::{Reply, Request, replies};
pub use self::message::{attribute, half, messages, text, word};
pub(crate) use self::routes::{Neighbour, RouteQuery};
pub use self::wiring::Wiring;

/// The kernel makes no part of a listing longer than this.
const BUFFER_LEN: usize = 32 << 10;

/// A routing socket, which answers for the network namespace that it was opened in.
pub(crate) struct Netlink {
    socket: Socket,
    buffer: Box<[u8]>,
    sequence: u32,
}

impl Netlink {
    pub fn open() -> io::Result<Self> {
        let (domain, protocol) = (libc::AF_NETLINK, Protocol::from(libc::NETLINK_ROUTE));
        let open = || Socket::new(Domain::from(domain), Type::RAW.nonblocking(), Some(protocol));
        let socket = rxe_guest::above_stdio(open)?;
        Ok(Self { socket, buffer: vec![0; BUFFER_LEN].into(), sequence: 0 })
    }

    /// Passes the body of each answer to `each`. A listing that was changed meanwhile, and so may
    /// have gaps, ends with [`io::ErrorKind::Interrupted`].
    fn ask(&mut self, mut request: Request, mut each: impl FnMut(&[u8])) -> io::Result<()> {
        self.sequence = self.sequence.wrapping_add(1);
        self.socket.send(request.finish(self.sequence))?;
        let mut torn = false;
        loop {
            let len = (&self.socket).read(&mut self.buffer)?;
            for reply in replies(&self.buffer[..len], self.sequence) {
                torn |= reply.is_torn();
                match reply {
                    Reply::Part { body, .. } => each(body),
                    Reply::Only(body) => {
                        each(body);
                        return Ok(());
                    }
                    Reply::End { os_error: 0, .. } if torn => {
                        return Err(io::ErrorKind::Interrupted.into());
                    }
                    Reply::End { os_error: 0, .. } => return Ok(()),
                    Reply::End { os_error, .. } => {
                        return Err(io::Error::from_raw_os_error(os_error));
                    }
                }
            }
        }
    }

    /// The one answer to `request`.
    fn get<T>(&mut self, request: Request, parse: impl Fn(&[u8]) -> Option<T>) -> io::Result<T> {
        let mut answer = None;
        self.ask(request, |body| answer = parse(body))?;
        answer.ok_or(io::ErrorKind::InvalidData.into())
    }
}
