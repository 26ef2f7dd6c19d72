//! The resource limits that a daemon inherits.

use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, rlim_t, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;

/// Below these hard limits a daemon turns clients away, keeps them from shared memory, or dies.
const NEEDS: [(Resource, rlim_t); 5] = [
    (Resource::RLIMIT_NOFILE, 1024),
    (Resource::RLIMIT_FSIZE, 64 << 20),
    (Resource::RLIMIT_AS, 256 << 20),
    (Resource::RLIMIT_DATA, 256 << 20),
    (Resource::RLIMIT_CPU, RLIM_INFINITY),
];

/// Whether this process has hard limits that would hinder a daemon's clients.
pub fn is_cramped() -> bool {
    NEEDS.iter().any(|&(resource, need)| getrlimit(resource).is_ok_and(|(_, hard)| hard < need))
}

/// What every daemon does.
pub(super) fn prepare() {
    // Each client takes five descriptors, so the usual soft limit would stop at 200 of them.
    raise_soft(Resource::RLIMIT_NOFILE);
    // Shared memory counts as a file. Past the limit the call must fail, and not end the daemon.
    _ = SigSet::from(Signal::SIGXFSZ).thread_block();
}

/// Frees a private daemon, as far as it may, of what was meant for the program that started it.
pub(super) fn shed() {
    for (resource, need) in NEEDS {
        if getrlimit(resource).is_ok_and(|(_, hard)| hard < need) {
            let ample = if resource == Resource::RLIMIT_NOFILE { 65536 } else { RLIM_INFINITY };
            _ = setrlimit(resource, ample, ample);
        }
        raise_soft(resource);
    }
    // This one may be another daemon's mark.
    raise_soft(Resource::RLIMIT_LOCKS);
    let mut everywhere = CpuSet::new();
    (0..CpuSet::count()).for_each(|cpu| _ = everywhere.set(cpu));
    _ = sched_setaffinity(Pid::from_raw(0), &everywhere);
}

fn raise_soft(resource: Resource) {
    if let Ok((_, hard)) = getrlimit(resource) {
        // If this fails, clients past the old limit get a refusal that says so.
        _ = setrlimit(resource, hard, hard);
    }
}
