//! The wait for duplicate address detection.

use std::net::IpAddr;
use std::thread;
use std::time::{Duration, Instant};

use crate::netlink::Netlink;

/// Linux takes one to two seconds, unless it is set to ask more often.
const PATIENCE: Duration = Duration::from_secs(3);
const INTERVAL: Duration = Duration::from_millis(20);

/// Returns once `address` is no longer being tested on the interface `index`, or after 3 s.
pub fn await_proof(index: u32, address: IpAddr) {
    let Ok(mut netlink) = Netlink::open() else { return };
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        let mut waiting = false;
        // If the kernel cannot be asked, the first packet will tell.
        _ = netlink.addresses(|owner, own, proven| {
            waiting |= (owner, own, proven) == (index, address, false);
        });
        if !waiting {
            return;
        }
        thread::sleep(INTERVAL);
    }
}
