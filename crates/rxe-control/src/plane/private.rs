//! The control plane as one user's detached process, which exits when it has no programs left.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};

use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::geteuid;
use tokio::signal::unix::{SignalKind, signal};

use super::door::Door;
use super::run::{self, Shared};
use super::views::Views;
use super::{IDLE_EXIT, Plane, Settings, limits, listener};
use crate::{Address, Error, Mode, identity, sys};

/// Starts a private daemon on `address`. `daemon` is a command that calls [`serve_private`].
///
/// Whoever binds the address hands the daemon the listener. The others get
/// [`Error::AlreadyRunning`], connect to that listener, and wait in its backlog until it is up.
pub fn start_private(mut daemon: Command, address: &Address) -> Result<(), Error> {
    let uid = geteuid().as_raw();
    if !identity::is_real("uid", uid) {
        return Err(Error::Anonymous(uid));
    }
    let listener = OwnedFd::from(listener::listen(address)?);
    daemon.stdin(listener).stdout(Stdio::null()).stderr(Stdio::null());
    // Later programs share the daemon, and did not ask for this one's faults, capture or libraries.
    for name in [rxe_net::Settings::FAULT_VARIABLE, rxe_net::Settings::CAPTURE_VARIABLE] {
        daemon.env_remove(name);
    }
    daemon.env_remove("LD_PRELOAD");
    // A subreaper would adopt the daemon, and then wait for it among its own children.
    let adopts = prctl::get_child_subreaper() == Ok(true);
    _ = prctl::set_child_subreaper(false);
    // The command returns as soon as it has detached. If SIGCHLD is ignored it has no status.
    let started = daemon.spawn().and_then(|mut child| match child.wait() {
        Ok(status) if !status.success() => Err(io::Error::other(status.to_string())),
        _ => Ok(()),
    });
    _ = prctl::set_child_subreaper(adopts);
    started.map_err(Error::io("start a private daemon"))
}

/// Detaches, and serves the listener on standard input until it has had no client for a while, and
/// nothing that `rxe run` started is left.
///
/// The process must have started no threads and opened no files.
pub fn serve_private() -> Result<(), Error> {
    let failed = Error::io::<io::Error>("start a private daemon");
    // A pipe inherited from a shell or a test runner would keep its reader waiting for us.
    sys::close_inherited().map_err(&failed)?;
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned().map_err(&failed)?);
    listener.local_addr().map_err(&failed)?;
    // It has no terminal to lose and no settings to read again, so a hang-up means nothing.
    let detached = nix::unistd::daemon(false, false)
        .and_then(|()| SigSet::from(Signal::SIGHUP).thread_set_mask());
    detached.map_err(Error::io("detach"))?;
    // Clients learn the daemon's process ID from the socket, which has that of the last to listen.
    socket2::SockRef::from(&listener).listen(libc::SOMAXCONN).map_err(&failed)?;
    limits::shed();
    limits::prepare();
    run::runtime()?.block_on(async {
        let mut terminate = signal(SignalKind::terminate()).map_err(&failed)?;
        let mut interrupt = signal(SignalKind::interrupt()).map_err(&failed)?;
        let plane = Plane::new(Mode::Private, &Settings::default());
        let (door, mark) = (Door::open(plane.ticket)?, plane.mark);
        let (shared, listener) = (Shared::new(plane)?, run::register(listener)?);
        let mut views = Views::new(&listener, None)?;
        let deserted = async {
            shared.idle_for(IDLE_EXIT).await;
            while mark.is_borne() {
                shared.idle_for(IDLE_EXIT).await;
            }
        };
        let serve = async {
            tokio::select! {
                () = shared.accept(&listener) => {}
                () = door.accept(&shared) => {}
                () = views.keep(&shared) => {}
                () = deserted => {}
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        shared.run(serve).await;
        Ok(())
    })
}
