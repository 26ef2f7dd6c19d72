//! Who may connect.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::{fs, io};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use super::{MAX_CLIENTS_PER_USER, Plane, limits};
use crate::{Mode, Refusal, Standing, identity, sys};

/// The process at the other end of a connection, as the kernel saw it when it connected.
#[derive(Clone, Debug)]
pub(super) struct Peer {
    pub(super) pid: u32,
    pub(super) uid: u32,
    /// Chosen by the process, so it must be escaped when shown.
    pub(super) name: String,
    /// Whether it runs as root or as our own user.
    pub(super) administrator: bool,
    /// Whether it is known to be in our network namespace.
    pub(super) in_our_network: bool,
}

/// On what ground a process asks to be admitted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    Credentials,
    /// It has shown the daemon's ticket.
    Ticket,
}

impl Peer {
    pub(super) fn require_administrator(&self) -> Result<(), Refusal> {
        if self.administrator { Ok(()) } else { Err(Refusal::NotAdministrator) }
    }
}

impl Plane {
    /// Decides whether the process that connected `socket` may stay.
    pub(super) fn admit(&self, socket: BorrowedFd<'_>, claim: Claim) -> Result<Peer, Refusal> {
        let credentials = getsockopt(&socket, PeerCredentials)
            .map_err(io::Error::from)
            .map_err(Refusal::system("read credentials"))?;
        let (pid, uid) = (credentials.pid() as u32, credentials.uid());
        let real = self.mode == Mode::Embedded || identity::is_real("uid", uid);
        let administrator = real && identity::is_self_or_root(uid);
        let is_member = |group| {
            identity::is_real("gid", group)
                && (credentials.gid() == group || sys::peer_groups(socket).contains(&group))
        };
        if !(administrator || claim == Claim::Ticket || real && self.group.is_some_and(is_member)) {
            return Err(Refusal::NotAdmitted { uid });
        }
        if self.clients.count_for(uid) >= MAX_CLIENTS_PER_USER {
            return Err(Refusal::limit(MAX_CLIENTS_PER_USER, "connections for one user"));
        }
        let name = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
        let name = String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(b"?")).into_owned();
        let in_our_network = self.mode == Mode::Embedded || is_in_our_network(socket, pid);
        Ok(Peer { pid, uid, name, administrator, in_our_network })
    }

    pub(super) fn standing(&self, peer: &Peer) -> Standing {
        // The kernel gives the ID 0 for a process outside our PID namespace.
        let (encloses, ticket) = (peer.pid != 0, (peer.uid == 0).then_some(self.ticket));
        Standing { encloses, cramped: limits::is_cramped(), mark: self.mark, ticket }
    }
}

/// A socket with a path can be reached from any network namespace. The end that is accepted belongs
/// to that of the process which connected, but only Linux 5.14 and later will name it.
fn is_in_our_network(socket: BorrowedFd<'_>, pid: u32) -> bool {
    let ours = UnixDatagram::unbound().ok().and_then(|own| sys::network_cookie(own.as_fd()));
    let link = |process: &str| fs::read_link(format!("/proc/{process}/ns/net")).ok();
    match (ours, sys::network_cookie(socket)) {
        (Some(ours), Some(theirs)) => ours == theirs,
        _ => link("self").is_some_and(|ours| Some(ours) == link(&pid.to_string())),
    }
}
