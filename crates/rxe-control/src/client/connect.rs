//! Finding a daemon and shaking hands with it.

use std::io::ErrorKind;
use std::process;
use std::sync::Arc;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use socket2::{Domain, Socket, Type};

use super::Client;
use super::channel::{Channel, PATIENCE};
use crate::protocol::{self, Admission};
use crate::{Address, DaemonInfo, Error, Notice, identity, sys};

/// A connection that a daemon has admitted.
pub(crate) struct Admitted {
    channel: Channel,
    daemon: DaemonInfo,
    address: Option<Address>,
}

impl Client {
    /// Connects to the daemon named by `RXE_SOCKET`, or else to the network namespace's service,
    /// or else to this user's private daemon. If there is none the error is [`Error::NoDaemon`].
    pub fn connect(on_notice: impl FnMut(Notice) + Send + 'static) -> Result<Self, Error> {
        Admitted::find()?.start(on_notice)
    }
}

impl Admitted {
    pub(crate) fn find() -> Result<Self, Error> {
        if let Some(address) = Address::from_env() {
            return Self::at(&address);
        }
        match Self::at(&Address::service()) {
            // A stranger who takes the service's name must not keep a user from a private daemon.
            Err(first @ (Error::NoDaemon(_) | Error::Untrusted { .. })) => {
                Self::at(&Address::private())
                    .map_err(|next| if matches!(next, Error::NoDaemon(_)) { first } else { next })
            }
            outcome => outcome,
        }
    }

    fn at(address: &Address) -> Result<Self, Error> {
        let action = format!("connect to {address}");
        let failed = Error::io(&action);
        let target = address.to_socket_address().map_err(&failed)?;
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None).map_err(&failed)?;
        // This also bounds the wait for room in the daemon's backlog.
        socket.set_write_timeout(Some(PATIENCE)).map_err(&failed)?;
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
        match Self::greet(socket) {
            Ok(admitted) => Ok(Self { address: Some(address.clone()), ..admitted }),
            // It was on its way out.
            Err(Error::Gone) => Err(Error::NoDaemon(address.clone())),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn greet(socket: Socket) -> Result<Self, Error> {
        let failed = Error::io("set up the control socket");
        socket.set_read_timeout(Some(PATIENCE)).map_err(&failed)?;
        let channel = Channel::new(socket);
        // A daemon that refuses us may have hung up already; its reason can still be read.
        let _ = channel.write(&protocol::greeting());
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
        let reader = sys::spawn_thread("rxe-control", move || shared.deliver(on_notice))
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
