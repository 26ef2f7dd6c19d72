//! Finding a daemon and shaking hands with it.

use std::io::ErrorKind;
use std::process;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use socket2::{Domain, Socket, Type};

use super::Client;
use super::channel::{Channel, PATIENCE};
use super::silence::await_word;
use crate::protocol::{self, Admission};
use crate::{Address, DaemonInfo, Error, Notice, Refusal, Ticket, identity};

/// A connection that a daemon has admitted.
pub(crate) struct Admitted {
    pub(super) channel: Channel,
    daemon: DaemonInfo,
    address: Option<Address>,
}

impl Client {
    /// Connects to the daemon named by `RXE_SOCKET`, or else to the network namespace's service,
    /// or else to a private daemon. If there is none the error is [`Error::NoDaemon`].
    pub fn connect(on_notice: impl FnMut(Notice) + Send + 'static) -> Result<Self, Error> {
        Admitted::find(PATIENCE).1?.start(on_notice)
    }

    /// Connects to the daemon at `address`, and to no other.
    pub fn connect_to(
        address: &Address,
        on_notice: impl FnMut(Notice) + Send + 'static,
    ) -> Result<Self, Error> {
        Admitted::at(address, PATIENCE)?.start(on_notice)
    }
}

impl Admitted {
    /// Also says where: at the daemon that was found, even if it is silent, or else at the first
    /// place that was tried.
    pub(super) fn find(patience: Duration) -> (Address, Result<Self, Error>) {
        let at = |address| {
            let outcome = Self::at(&address, patience);
            (address, outcome)
        };
        if let Some(address) = Address::from_env() {
            return at(address);
        }
        // A stranger who takes the service's name must not keep a user from a private daemon.
        let mut failure = match at(Address::service()) {
            (_, Err(error @ (Error::NoDaemon(_) | Error::Untrusted { .. }))) => error,
            found => return found,
        };
        for address in Address::all_private() {
            match at(address) {
                (_, Err(Error::NoDaemon(_))) => {}
                (_, Err(error)) if error.is_distrust() => failure = error,
                found => return found,
            }
        }
        (Address::service(), Err(failure))
    }

    pub(super) fn at(address: &Address, patience: Duration) -> Result<Self, Error> {
        match (Self::call_on(address, None, patience), Ticket::from_env()) {
            (Err(refusal @ Error::Refused(Refusal::NotAdmitted { .. })), Some(ticket)) => {
                let admitted =
                    Self::call_on(&ticket.door(), Some(ticket), patience).map_err(|next| {
                        if matches!(next, Error::NoDaemon(_)) { refusal } else { next }
                    });
                Ok(Self { address: Some(address.clone()), ..admitted? })
            }
            (outcome, _) => outcome,
        }
    }

    fn call_on(
        address: &Address,
        ticket: Option<Ticket>,
        patience: Duration,
    ) -> Result<Self, Error> {
        let action = format!("connect to {address}");
        let failed = Error::io(&action);
        let target = address.to_socket_address().map_err(&failed)?;
        let socket = rxe_guest::above_stdio(|| Socket::new(Domain::UNIX, Type::STREAM, None))
            .map_err(&failed)?;
        // This also bounds the wait for room in the daemon's backlog.
        socket.set_write_timeout(Some(patience)).map_err(&failed)?;
        while let Err(error) = socket.connect(&target) {
            match error.kind() {
                ErrorKind::Interrupted => {}
                ErrorKind::ConnectionRefused | ErrorKind::NotFound => {
                    return Err(Error::NoDaemon(address.clone()));
                }
                ErrorKind::WouldBlock => return Err(Error::Unresponsive),
                _ => return Err(failed(error)),
            }
        }
        let uid = getsockopt(&socket, PeerCredentials).map_err(|e| failed(e.into()))?.uid();
        if !identity::trusts_daemon(uid) {
            return Err(Error::Untrusted { address: address.clone(), uid });
        }
        match Self::greet(socket, ticket, patience) {
            Ok(admitted) => Ok(Self { address: Some(address.clone()), ..admitted }),
            // It was on its way out.
            Err(Error::Gone) => Err(Error::NoDaemon(address.clone())),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn greet(
        socket: Socket,
        ticket: Option<Ticket>,
        patience: Duration,
    ) -> Result<Self, Error> {
        let failed = Error::io("set up the control socket");
        let channel = Channel::new(socket);
        // A daemon that refuses us may have hung up already; its reason can still be read.
        let secret = ticket.iter().flat_map(|ticket| ticket.secret.to_le_bytes());
        let _ = channel.write(&secret.chain(protocol::greeting()).collect::<Vec<_>>());
        await_word(&channel.socket, patience)?;
        let mut greeting = [0; 8];
        channel.read(&mut greeting)?;
        protocol::check_greeting(greeting)?;
        let daemon = channel.read_frame::<Admission>()?.0?;
        channel.socket.set_read_timeout(None).map_err(&failed)?;
        Ok(Self { channel, daemon, address: None })
    }

    pub(crate) fn start(
        self,
        on_notice: impl FnMut(Notice) + Send + 'static,
    ) -> Result<Client, Error> {
        let channel = Arc::new(self.channel);
        let shared = Arc::clone(&channel);
        let reader = rxe_guest::spawn_thread("rxe-control", move || shared.deliver(on_notice))
            .map_err(Error::io("start a thread"))?;
        Ok(Client {
            channel,
            daemon: self.daemon,
            address: self.address,
            threads: vec![reader],
            pid: process::id(),
            abandoned: false.into(),
        })
    }
}
