//! `ulimit -l`, as Linux applies it to an adapter's regions.

use std::fs;

use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{SysconfVar, sysconf};

use super::Objects;
use crate::locked;

impl Objects {
    /// The bytes that an adapter would lock for a region, if `ulimit -l` has room for them. Pages
    /// count once for each region that they are in.
    pub fn admit_pinning(&self, start: usize, length: usize) -> Result<u64, String> {
        let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(4096) as u64;
        let end = (start as u64).saturating_add(length as u64);
        let bytes = (end.div_ceil(page) - start as u64 / page).saturating_mul(page);
        let total = locked(&self.living, |living| living.pinned).saturating_add(bytes);
        #[allow(clippy::useless_conversion, reason = "the type differs between processors")]
        match getrlimit(Resource::RLIMIT_MEMLOCK).map(|(soft, _)| (u64::from(soft), soft)) {
            Ok((limit, soft)) if soft != libc::RLIM_INFINITY && total > limit && !is_exempt() => {
                let (total, limit) = (total >> 10, limit >> 10);
                Err(format!("an adapter would lock {total} KiB in all, but `ulimit -l` is {limit}"))
            }
            _ => Ok(bytes),
        }
    }

    /// Sets the bytes that are locked for an object, and returns what they were.
    pub fn pin(&self, address: usize, bytes: u64) -> u64 {
        locked(&self.living, |living| {
            let Some(life) = living.objects.get_mut(&address) else { return 0 };
            living.pinned = living.pinned - life.pinned + bytes;
            std::mem::replace(&mut life.pinned, bytes)
        })
    }
}

/// Whether the thread has `CAP_IPC_LOCK`, and in the first user namespace, where alone it counts.
fn is_exempt() -> bool {
    const IPC_LOCK: u64 = 1 << 14;
    let read = |name| fs::read_to_string(format!("/proc/thread-self/{name}")).unwrap_or_default();
    let status = read("status");
    let held = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    held.and_then(|held| u64::from_str_radix(held.trim(), 16).ok()).unwrap_or(0) & IPC_LOCK != 0
        && read("uid_map").split_whitespace().eq(["0", "0", "4294967295"])
}
