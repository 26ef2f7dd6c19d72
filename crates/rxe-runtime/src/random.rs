//! Numbers for keys and seeds.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A number that a peer cannot work out from earlier ones.
pub(crate) fn random() -> u64 {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    // The standard hasher is SipHash under a key from the system.
    RandomState::new().hash_one((std::process::id(), COUNT.fetch_add(1, Relaxed)))
}
