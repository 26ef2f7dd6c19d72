//! Whether a flow's packets may be handed to a socket that is filling up.
//!
//! Packets that wait for a neighbour's hardware address stay charged to their socket, for seconds if
//! it is dead. A few such neighbours would fill a shared socket. So once a socket is crowded, a flow
//! whose neighbour is not known sends one packet to start the search, and the rest wait here.

use std::time::{Duration, Instant};

use crate::netlink::Neighbour;

/// The level from which a socket is crowded. The kernel drops what waits beyond 208 KiB.
pub(super) const CROWD: usize = 96 << 10;
/// How long a neighbour is taken to stay known. The kernel takes several seconds to give one up.
const TRUST: Duration = Duration::from_secs(1);
/// A live neighbour answers well within this time, so until then a flow is held up, not dropped.
const GRACE: Duration = Duration::from_millis(20);
/// The kernel's own search ends after this long.
const PATIENCE: Duration = Duration::from_secs(3);
const MIN_WAIT: Duration = Duration::from_micros(100);
const MAX_WAIT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Vigil {
    trusted_until: Option<Instant>,
    ever_trusted: bool,
    searching_since: Option<Instant>,
    /// Whether a packet has been sent to start a search, since the kernel last had one going.
    scouted: bool,
    /// Whether the last search came to nothing.
    failed: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Advice {
    Send,
    /// Send one packet, and ask again.
    Scout,
    Wait(Duration),
    /// Drop what waits.
    GiveUp,
}

impl Vigil {
    #[inline]
    pub fn is_trusted(&self) -> bool {
        self.trusted_until.is_some()
    }

    /// Whether the neighbour has never been seen to be known.
    #[inline]
    pub fn is_new(&self) -> bool {
        !self.ever_trusted
    }

    pub fn is_searching(&self) -> bool {
        self.searching_since.is_some()
    }

    /// Whether the search has gone on for longer than a live neighbour takes.
    pub fn is_overdue(&self, now: Instant) -> bool {
        self.searching_since.is_some_and(|since| self.failed || now - since > GRACE)
    }

    pub fn age(&mut self, now: Instant) {
        self.trusted_until.take_if(|until| *until <= now);
    }

    pub fn scouted(&mut self) {
        self.scouted = true;
    }

    /// Ends the search, as nothing waits for it any more.
    pub fn stand_down(&mut self, now: Instant) {
        self.failed |= self.is_overdue(now);
        (self.searching_since, self.scouted) = (None, false);
    }

    pub fn advise(&mut self, neighbour: Neighbour, now: Instant) -> Advice {
        let searched = now - *self.searching_since.get_or_insert(now);
        match (neighbour, std::mem::take(&mut self.scouted)) {
            // If a packet started no search, it needs none, or went by another neighbour.
            (Neighbour::Known, _) | (Neighbour::Unknown, true) => {
                *self = Self {
                    trusted_until: Some(now + TRUST),
                    ever_trusted: true,
                    ..Self::default()
                };
                Advice::Send
            }
            _ if searched > PATIENCE => Advice::GiveUp,
            (Neighbour::Unknown, false) => Advice::Scout,
            (Neighbour::Sought, _) => Advice::Wait(self.wait(now)),
        }
    }

    /// How long until the next look. A dead neighbour costs some forty of them in all.
    pub fn wait(&self, now: Instant) -> Duration {
        let searched = self.searching_since.map_or(Duration::ZERO, |since| now - since);
        (searched / 3).clamp(MIN_WAIT, MAX_WAIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dead_neighbour_gets_one_packet_and_few_looks() {
        let (mut vigil, mut now) = (Vigil::default(), Instant::now());
        assert_eq!(vigil.advise(Neighbour::Unknown, now), Advice::Scout);
        vigil.scouted();
        let mut looks = 0;
        while let Advice::Wait(wait) = vigil.advise(Neighbour::Sought, now) {
            (now, looks) = (now + wait, looks + 1);
        }
        assert_eq!(vigil.advise(Neighbour::Sought, now), Advice::GiveUp);
        assert!(looks < 50, "{looks}");
    }

    #[test]
    fn a_link_that_seeks_no_neighbours_holds_nothing_up() {
        let (mut vigil, now) = (Vigil::default(), Instant::now());
        assert_eq!(vigil.advise(Neighbour::Unknown, now), Advice::Scout);
        vigil.scouted();
        assert_eq!(vigil.advise(Neighbour::Unknown, now), Advice::Send);
        assert!(vigil.is_trusted());
        vigil.age(now + TRUST);
        assert!(!vigil.is_trusted());
    }
}
