//! What `rxe fail` has ordered so far, which holds for later shards too.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rxe_net::Faults;

use crate::driver::Driver;
use crate::{between_forks, lock};

/// Whether the process's ports have been ordered down.
pub(crate) static DOWN: AtomicBool = AtomicBool::new(false);
/// The faults that were last ordered, in place of those that it started with.
pub(crate) static FAULTS: Mutex<Option<Faults>> = Mutex::new(None);

pub(crate) fn is_port_down() -> bool {
    DOWN.load(SeqCst)
}

/// Applies the orders so far to a shard.
pub(crate) fn apply(driver: &Driver) {
    if rxe_check::checker().is_some() {
        let faults = between_forks(|| *lock(&FAULTS));
        _ = driver.with(|_, wire| wire.disturb(faults, is_port_down()));
    }
}
