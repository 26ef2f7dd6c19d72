//! A shard's part in the daemon's introductions.

use std::os::fd::OwnedFd;
use std::time::Duration;

use rxe_control::LocalNews;
use rxe_core::link::{Ends, Reach};
use rxe_shm::{Neighbour, Offer};

use super::Driver;
use crate::clock::now;
use crate::process::Unshared;

/// How long a new connection waits to hear whether it will have rings. The daemon may be stopped.
const PATIENCE: Duration = Duration::from_millis(100);

impl Driver {
    /// Asks for rings to the peer of a new connection, if it is on this host. The answer is waited
    /// for, so that the connection does not start on the wire.
    pub(crate) fn approach(&self, ends: Ends) {
        let asked_at = || self.lock().wire.rings()?.ask(ends, now());
        while let Some(left) = asked_at().map(|at| at + PATIENCE - now()).filter(|l| !l.is_zero()) {
            self.answered.sleep(left, || asked_at().is_some());
        }
        // A poster may have found the shard taken.
        self.flush(now());
    }

    /// Acts on what the daemon says.
    pub(super) fn hear(&self, news: LocalNews, descriptors: Vec<OwnedFd>) {
        _ = match news {
            LocalNews::Addresses(addresses) => {
                self.with(|_, wire| _ = wire.rings().map(|rings| rings.set_addresses(addresses)))
            }
            LocalNews::Met(ends, side) => {
                let offer = Offer { side, descriptors };
                let neighbour = Neighbour::new(ends, offer, |fd| Box::new(Unshared::new(fd)));
                self.with(|shard, wire| wire.meet(ends, neighbour, shard, now()))
            }
            LocalNews::Refused(ends) => {
                self.with(|_, wire| _ = wire.rings().map(|rings| rings.refuse(ends, now())))
            }
            LocalNews::Parted(ends) => self.with(|shard, wire| wire.part(ends, shard, now())),
            LocalNews::Gone(ends) => self.with(|shard, wire| {
                wire.part(ends, shard, now());
                shard.set_reach(ends, Reach::Gone, now());
            }),
        };
        self.answered.ring();
        // A thread that sleeps has not asked a new neighbour to wake it.
        self.handover.recall();
        self.kick();
    }
}
