//! What can go wrong, each said in one line with its cause and its fix.

use std::time::{Duration, Instant};
use std::{io, thread};

use rxe_net::steering::{Holder, port_holders};
use serde::{Deserialize, Serialize};

use crate::{Address, Escaped};

/// Why the control plane could not be reached, started or used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("no rxe daemon is listening on {0}: start `rxe-daemon --netdev IF`, or use `rxe run`")]
    NoDaemon(Address),
    #[error("no rxe daemon came to {address} within {limit:?}: start `rxe-daemon --netdev IF`")]
    Late { address: Address, limit: Duration },
    #[error("another daemon is already listening on {0}: stop it, or choose another --socket")]
    AlreadyRunning(Address),
    #[error(
        "{address} belongs to user {uid}, who is not you, root or the rxe service user: \
         set RXE_DAEMON_UID={uid} if you trust it"
    )]
    Untrusted { address: Address, uid: u32 },
    #[error(
        "user {0} stands for everyone whom this user namespace does not map, so a private daemon \
         could not tell you from them: run as another user, or make the namespace with \
         `unshare --map-root-user`"
    )]
    Anonymous(u32),
    #[error(
        "the daemon speaks control protocol version {daemon} and this program version {ours}: \
         use the same release of rxe for both, and restart the daemon"
    )]
    Version { daemon: u32, ours: u32 },
    #[error("the control socket does not speak rxe's protocol: check RXE_SOCKET")]
    Protocol,
    #[error("the rxe daemon has gone: start it again, then restart this program")]
    Gone,
    #[error("the rxe daemon does not answer: see whether it is stopped, and restart it")]
    Unresponsive,
    #[error("the rxe daemon is stopped: let it go on with `kill -CONT {pid}`")]
    Stopped { pid: u32 },
    #[error("RDMA objects cannot be used across fork: open the device again in the child")]
    Forked,
    #[error("UDP port {port} on {} is held by {holders}", Escaped(.netdev))]
    PortTaken { netdev: String, port: u16, holders: String },
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("cannot {action}: {source}")]
    Io { action: String, source: io::Error },
}

impl Error {
    /// The nearest `errno`.
    pub fn errno(&self) -> i32 {
        match self {
            Self::NoDaemon(_) | Self::Late { .. } | Self::Gone => libc::ENODEV,
            Self::AlreadyRunning(_) | Self::PortTaken { .. } => libc::EADDRINUSE,
            Self::Untrusted { .. } | Self::Anonymous(_) => libc::EACCES,
            Self::Version { .. } | Self::Protocol => libc::EPROTO,
            Self::Unresponsive | Self::Stopped { .. } => libc::ETIMEDOUT,
            Self::Forked => libc::EIO,
            Self::Refused(refusal) => refusal.errno(),
            Self::Io { source, .. } => source.raw_os_error().unwrap_or(libc::EIO),
        }
    }

    /// Whether a daemon is there, but it and this process will have nothing to do with each other.
    pub fn is_distrust(&self) -> bool {
        matches!(self, Self::Untrusted { .. } | Self::Refused(Refusal::NotAdmitted { .. }))
    }

    /// For `map_err`: says what was being attempted.
    pub fn io<E: Into<io::Error>>(action: &str) -> impl Fn(E) -> Self {
        move |source| Self::Io { action: action.into(), source: source.into() }
    }
}

/// Why the control plane turned a request down.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Refusal {
    #[error(
        "the daemon does not admit user {uid}: join the group that it was given with --group \
         (rxe, for the packaged service) and log in again"
    )]
    NotAdmitted { uid: u32 },
    #[error("only root and the daemon's own user may change its devices: try sudo")]
    NotAdministrator,
    #[error("there is no network interface '{}': choose one of {}", Escaped(.name), Escaped(.known))]
    UnknownInterface { name: String, known: String },
    #[error(
        "the daemon has no device on {netdev}: add one with `rxe link add NAME --netdev {netdev}`",
        netdev = Escaped(.0)
    )]
    NotOffered(String),
    #[error("there is no such device: `rxe link show` lists them")]
    UnknownDevice,
    #[error("a device name is 1 to 63 letters, digits, '_', '-' or '.', and starts with a letter")]
    BadName,
    #[error(
        "there is already a device {name}: choose another name, or `rxe link del {name}`",
        name = Escaped(.0)
    )]
    NameTaken(String),
    #[error(
        "{} already has the device {}: an interface takes only one",
        Escaped(.netdev),
        Escaped(.device)
    )]
    InterfaceTaken { netdev: String, device: String },
    #[error("UDP port {port} on {} is taken", Escaped(.netdev))]
    PortTaken { netdev: String, port: u16 },
    #[error("this process has no such socket on the device")]
    NotYours,
    #[error("that is not a multicast group that this socket can join or leave")]
    BadGroup,
    #[error(transparent)]
    Cm(#[from] crate::cm::Refusal),
    #[error("the limit of {limit} {} has been reached", Escaped(.what))]
    Limit { what: String, limit: u32 },
    /// Any other reason, in words. Unlike a new variant, it can be sent to every client.
    #[error("{}", Escaped(.0))]
    Environment(String),
    #[error("the daemon cannot {}: {}", Escaped(.action), io::Error::from_raw_os_error(*.errno))]
    System { action: String, errno: i32 },
}

impl Refusal {
    /// The nearest `errno`.
    pub fn errno(&self) -> i32 {
        match self {
            Self::NotAdmitted { .. } | Self::NotAdministrator => libc::EACCES,
            Self::UnknownInterface { .. } | Self::NotOffered(_) | Self::UnknownDevice => {
                libc::ENODEV
            }
            Self::BadName | Self::NotYours | Self::BadGroup | Self::Environment(_) => libc::EINVAL,
            Self::NameTaken(_) | Self::InterfaceTaken { .. } => libc::EEXIST,
            Self::PortTaken { .. } => libc::EADDRINUSE,
            Self::Cm(refusal) => refusal.errno(),
            Self::Limit { .. } => libc::ENOMEM,
            Self::System { errno, .. } => *errno,
        }
    }

    /// A refusal for having `limit` of `what` already.
    pub fn limit(limit: usize, what: &str) -> Self {
        Self::Limit { what: what.into(), limit: limit as u32 }
    }

    /// For `map_err`: says what the daemon was attempting.
    pub fn system(action: &str) -> impl Fn(io::Error) -> Self {
        move |e| Self::System {
            action: action.into(),
            errno: e.raw_os_error().unwrap_or(libc::EIO),
        }
    }
}

/// Repeats `attempt` for a moment while it finds the port taken, because the clients of a daemon
/// or device that has just gone are about to close their sockets. Then it names the holders.
pub(crate) fn when_port_is_free<T>(
    mut attempt: impl FnMut() -> Result<T, Error>,
) -> Result<T, Error> {
    let deadline = Instant::now() + Duration::from_secs(1);
    loop {
        match attempt() {
            Err(Error::Refused(Refusal::PortTaken { netdev, port })) => {
                if Instant::now() > deadline {
                    let holders = describe_port_holders(&port_holders(port));
                    return Err(Error::PortTaken { netdev, port, holders });
                }
                thread::sleep(Duration::from_millis(20));
            }
            outcome => return outcome,
        }
    }
}

/// Names what holds a port, and says how to free it.
pub fn describe_port_holders(holders: &[Holder]) -> String {
    const SHOWN: usize = 8;
    if holders.contains(&Holder::KernelRxe) {
        return "kernel rxe: remove its links with `rdma link del`, then `modprobe -r rdma_rxe`"
            .into();
    }
    let name = |holder: &Holder| match holder {
        Holder::Process { pid, name, stopped } => {
            format!("{} (pid {pid}{})", Escaped(name), if *stopped { ", stopped" } else { "" })
        }
        Holder::Hidden { uid } => format!("a process of user {uid} (`sudo ss -uanp` names it)"),
        Holder::KernelRxe => "kernel rxe".into(),
    };
    let names = holders.iter().take(SHOWN).map(name).collect::<Vec<_>>().join(", ");
    match holders.len() {
        0 => "a socket that cannot be seen from here: `sudo ss -uanp` names it".into(),
        1 => format!("{names}: end it"),
        2..=SHOWN => format!("{names}: end them"),
        all => format!("{names} and {} more: end them", all - SHOWN),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_in_a_refusal_can_forge_a_line() {
        let text = || String::from("eth0\n\x1b[2J");
        for refusal in [
            Refusal::NotOffered(text()),
            Refusal::NameTaken(text()),
            Refusal::InterfaceTaken { netdev: text(), device: text() },
            Refusal::Limit { what: text(), limit: 1 },
            Refusal::System { action: text(), errno: libc::EIO },
        ] {
            assert!(!refusal.to_string().contains(char::is_control), "{refusal:?}");
        }
    }
}
