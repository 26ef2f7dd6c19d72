//! The control plane as one user's detached process, which exits when it is idle.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;
use tokio::signal::unix::{SignalKind, signal};

use super::run::{self, Shared};
use super::{IDLE_EXIT, Plane, Settings, listener};
use crate::client::connect::Admitted;
use crate::{Address, Client, Error, Mode, Notice, sys};

impl Client {
    /// Connects like [`Client::connect`], but starts a private daemon if there is none.
    ///
    /// `daemon` is a command that calls [`serve_private`]. The daemon is sure to have a device on
    /// each of `netdevs`; if there are none, a private daemon is sure to have one on loopback.
    pub fn connect_or_spawn(
        daemon: impl Fn() -> Command,
        netdevs: &[String],
        on_notice: impl FnMut(Notice) + Send + 'static,
    ) -> Result<Self, Error> {
        let client = find_or_spawn(daemon)?.start(on_notice)?;
        if netdevs.is_empty() && client.daemon().mode == Mode::Private {
            client.ensure_device(None)?;
        }
        for netdev in netdevs {
            client.ensure_device(Some(netdev))?;
        }
        Ok(client)
    }
}

/// Whoever binds the address starts the daemon and hands it the listener. The others connect to
/// that listener, and wait in its backlog until the daemon is up.
fn find_or_spawn(daemon: impl Fn() -> Command) -> Result<Admitted, Error> {
    let address = Address::from_env().unwrap_or_else(Address::private);
    let deadline = Instant::now() + Duration::from_secs(5);
    loop {
        let absence = match Admitted::find() {
            Err(error @ Error::NoDaemon(_)) => error,
            Err(Error::Untrusted { address: taken, uid }) if taken != address => {
                Error::Untrusted { address: taken, uid }
            }
            outcome => return outcome,
        };
        match listener::listen(&address) {
            _ if Instant::now() > deadline => return Admitted::find().map_err(|_| absence),
            Ok(listener) => {
                spawn(daemon(), listener).map_err(Error::io("start a private daemon"))?
            }
            // Its owner is between `bind` and `listen`, or is just exiting.
            Err(Error::AlreadyRunning(_)) => thread::sleep(Duration::from_millis(5)),
            Err(error) => return Err(error),
        }
    }
}

fn spawn(mut daemon: Command, listener: UnixListener) -> io::Result<()> {
    daemon.stdin(OwnedFd::from(listener)).stdout(Stdio::null()).stderr(Stdio::null());
    // Later programs share the daemon, and did not ask for this one's faults or capture.
    daemon.env_remove(rxe_net::Settings::FAULT_VARIABLE);
    daemon.env_remove(rxe_net::Settings::CAPTURE_VARIABLE);
    // The command returns as soon as it has detached. If SIGCHLD is ignored it has no status.
    match daemon.spawn()?.wait() {
        Ok(status) if !status.success() => Err(io::Error::other(status.to_string())),
        _ => Ok(()),
    }
}

/// Detaches, and serves the listener on standard input until no client has come for a while.
///
/// The process must have started no threads and opened no files.
pub fn serve_private() -> Result<(), Error> {
    let failed = Error::io::<io::Error>("start a private daemon");
    // A pipe inherited from a shell or a test runner would keep its reader waiting for us.
    sys::close_inherited().map_err(&failed)?;
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned().map_err(&failed)?);
    listener.local_addr().map_err(&failed)?;
    let detached =
        nix::unistd::daemon(false, false).and_then(|()| SigSet::empty().thread_set_mask());
    detached.map_err(Error::io("detach"))?;
    listener::raise_descriptor_limit();
    run::runtime()?.block_on(async {
        let mut terminate = signal(SignalKind::terminate()).map_err(&failed)?;
        let shared = Shared::new(Plane::new(Mode::Private, &Settings::default()))?;
        let listener = run::register(listener)?;
        let serve = async {
            tokio::select! {
                () = shared.accept(&listener) => {}
                () = shared.idle_for(IDLE_EXIT) => {}
                _ = terminate.recv() => {}
            }
        };
        shared.run(serve).await;
        Ok(())
    })
}
