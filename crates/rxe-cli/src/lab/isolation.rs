//! Getting namespaces of one's own, and what to tell a user who may not.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::{fs, mem, process};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getegid, geteuid};

use super::failure::Step;
use super::{NOT_SET_UP, sys};

/// `CAP_NET_ADMIN` and `CAP_NET_RAW`, for `ip` and `tcpdump`; `CAP_SYS_CHROOT` and `CAP_SYS_ADMIN`,
/// for `rxe on`. They count only over the lab's own namespaces.
const KEPT: [u8; 4] = [12, 13, 18, 21];

/// Settings that forbid user namespaces: each with the value that does, and one that does not.
const SWITCHES: [(&str, &str, &str); 3] = [
    ("user.max_user_namespaces", "0", "15000"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
];

/// Forks the first process of new PID, mount and network namespaces, which dies with this one.
/// Returns its ID to the parent, and nothing to the child.
pub fn fork() -> io::Result<Option<Pid>> {
    let wanted = CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET;
    match unshare(wanted) {
        Err(Errno::EPERM) => become_privileged().and_then(|()| Ok(unshare(wanted)?)),
        outcome => outcome.map_err(Into::into),
    }
    .trying_to("make the lab's namespaces")?;

    let (parent_lives, parents_end) = io::pipe()?;
    if let Some(child) = sys::fork().trying_to("start the lab")? {
        mem::forget(parents_end);
        return Ok(Some(child));
    }
    drop(parents_end);
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    // The parent may have died before that, and it has no ID here to ask after.
    if poll(&mut [PollFd::new(parent_lives.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)? > 0 {
        process::exit(NOT_SET_UP.into());
    }
    Ok(None)
}

/// Enters a user namespace as the same user, because programs such as `mpirun` refuse root.
fn become_privileged() -> io::Result<()> {
    let (user, group) = (geteuid(), getegid());
    unshare(CloneFlags::CLONE_NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{} {user} 1", id_inside(user.as_raw())))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    sys::bequeath(&KEPT)
}

/// In a user namespace every stranger appears as the overflow ID, which is usually `nobody`'s. No
/// daemon admits that ID there, so its owner goes by the one below.
fn id_inside(user: u32) -> u32 {
    let overflow = setting("kernel.overflowuid").and_then(|text| text.trim().parse().ok());
    if Some(user) == overflow { user.saturating_sub(1) } else { user }
}

fn setting(name: &str) -> Option<String> {
    fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()
}

/// What could stand in a lab's way. It is read beforehand: a new user namespace has its own limits.
pub struct Obstacle(Option<String>);

impl Obstacle {
    pub fn find() -> Self {
        Self::among(setting)
    }

    fn among(read: impl Fn(&str) -> Option<String>) -> Self {
        let forbids = |name, bad| read(name).is_some_and(|value| value.trim() == bad);
        let found = SWITCHES.into_iter().find(|&(name, bad, _)| forbids(name, bad));
        Self(found.map(|(name, _, good)| format!("{name}={good}")))
    }

    /// Adds what to do about it to a refusal. AppArmor grants the namespace, and refuses its use.
    pub fn explain(&self, error: io::Error) -> io::Error {
        let advice = match (&self.0, error.kind()) {
            (Some(setting), ErrorKind::PermissionDenied | ErrorKind::StorageFull) => format!(
                "This system forbids user namespaces. Allow them with\n    sudo sysctl -w {setting}\n\
                 or run the lab as root."
            ),
            (None, ErrorKind::PermissionDenied) => "\
                A lab needs user namespaces or root, and to mount /proc and /sys. Give a container\n    \
                --security-opt seccomp=unconfined --security-opt apparmor=unconfined \
                --security-opt systempaths=unconfined\nor --privileged."
                .into(),
            (None, ErrorKind::StorageFull) => {
                "A limit on namespaces has been reached: see `sysctl user`.".into()
            }
            _ => return error,
        };
        io::Error::other(format!("{error}\n{advice}\nOn one host, `rxe run` needs none of this."))
    }
}

#[test]
fn a_refusal_on_ubuntu_names_the_apparmor_setting() {
    let ubuntu = Obstacle::among(|_| Some("1\n".into()));
    let refusal = ubuntu.explain(Errno::EACCES.into()).to_string();
    assert!(refusal.contains("sysctl -w kernel.apparmor_restrict_unprivileged_userns=0"));
    assert!(!ubuntu.explain(Errno::ENOENT.into()).to_string().contains("sysctl"));
}
