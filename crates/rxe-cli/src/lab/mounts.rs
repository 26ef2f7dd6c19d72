//! The few files that differ inside a lab, and between its hosts.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};

use super::failure::Step;
use super::host::Host;

/// A directory that every host sees, and that goes with the lab even if that is killed.
pub const COMMON: &str = "/dev/shm/rxe-lab";
const SHARED_MEMORY: &str = "/dev/shm";

const NONE: Option<&str> = None;
const PLAIN: MsFlags = MsFlags::MS_NOSUID.union(MsFlags::MS_NODEV);

/// Shows the lab's own processes, and makes its hosts' names resolve.
pub fn for_lab(hosts: u8) -> io::Result<()> {
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)
        .trying_to("keep the lab's mounts to itself")?;
    fresh("proc", "/proc", MsFlags::MS_NOEXEC)?;
    let names: String = Host::all(hosts).map(|host| format!("{} {host}\n", host.ipv4())).collect();
    replace("/etc/hosts", &format!("127.0.0.1 localhost\n::1 localhost\n{names}"))?;
    fresh("tmpfs", SHARED_MEMORY, MsFlags::empty())?;
    fs::create_dir(COMMON)?;
    fresh("tmpfs", COMMON, MsFlags::empty())?;
    // That cache would answer from the real file.
    let cache = "/var/run/nscd";
    if Path::new(cache).is_dir() { fresh("tmpfs", cache, MsFlags::empty()) } else { Ok(()) }
}

/// Shows a host's own interfaces, and keeps MPI and UCX from taking two hosts for one.
pub fn for_host() -> io::Result<()> {
    keeping("/sys/fs/cgroup", || fresh("sysfs", "/sys", MsFlags::MS_NOEXEC))?;
    replace(
        "/proc/sys/kernel/random/boot_id",
        &fs::read_to_string("/proc/sys/kernel/random/uuid")?,
    )?;
    keeping(COMMON, || fresh("tmpfs", SHARED_MEMORY, MsFlags::empty()))
}

/// Brings a directory back, if there was one, after `cover` has hidden it.
fn keeping(directory: &str, cover: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let kept = File::open(directory);
    cover()?;
    let Ok(kept) = kept else { return Ok(()) };
    fs::create_dir_all(directory)?;
    bind(&format!("/proc/self/fd/{}", kept.as_raw_fd()), directory)
}

fn fresh(kind: &str, target: &str, flags: MsFlags) -> io::Result<()> {
    let attempt = |more| mount(Some(kind), target, Some(kind), PLAIN | flags | more, NONE);
    // A user namespace may not have more of it than the mount that it covers.
    match attempt(MsFlags::empty()) {
        Err(Errno::EPERM) => attempt(MsFlags::MS_RDONLY),
        outcome => outcome,
    }
    .trying_to(format_args!("mount {target}"))
}

/// Covers a file with one that is only in memory.
fn replace(file: &str, text: &str) -> io::Result<()> {
    // Any directory that is sure to exist would do, for this moment.
    const SCRATCH: &str = "/sys";
    let draft = format!("{SCRATCH}/draft");
    fresh("tmpfs", SCRATCH, MsFlags::empty())?;
    fs::write(&draft, text)?;
    fs::set_permissions(&draft, std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
    bind(&draft, file)?;
    umount2(SCRATCH, MntFlags::MNT_DETACH).trying_to(format_args!("uncover {SCRATCH}"))
}

fn bind(source: &str, target: &str) -> io::Result<()> {
    mount(Some(source), target, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)
        .trying_to(format_args!("cover {target}"))
}
