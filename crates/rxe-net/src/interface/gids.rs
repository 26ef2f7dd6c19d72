//! Which address has which index in a device's GID table.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use rxe_core::Gid;

use super::Interface;

/// The length of a GID table. Addresses that find no place in it are left out.
pub const MAX_GIDS: usize = 1024;
/// The index that stays empty, so that an 8-bit field can use it to stand for the higher ones.
pub const ESCAPE_INDEX: u8 = u8::MAX;
/// The indexes that programs use by habit: 0 for the link-local address, and 1 for IPv4.
const HABITUAL: usize = 2;

/// The programs that may be using a table, from the oldest to the newest. They are numbered in the
/// order in which they came.
pub type Readers = Option<RangeInclusive<u64>>;

/// A device's GIDs. No address moves while a program runs, and an index that has lost its address
/// goes to no other until every program that may have read it has gone. Index 0 is for the
/// link-local address, and repeats another on an interface that has none.
#[derive(Debug, Default)]
pub struct GidTable {
    places: Vec<Place>,
    /// The interface's addresses, IPv4 first.
    addresses: Vec<Gid>,
    up: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Free,
    Held(Gid),
    /// The address has gone. It is still known here to the readers up to this one.
    Kept(Gid, u64),
}

impl GidTable {
    /// Takes the addresses that the interface has now.
    pub fn follow(&mut self, interface: &Interface, readers: &Readers) {
        let all = interface.addresses.iter().chain(&interface.unproven_link_local);
        self.addresses = all.map(|&address| address.into()).collect();
        self.addresses.sort_by_key(|gid| !gid.is_ipv4());
        self.up = interface.up;
        let present: HashSet<_> = self.addresses.iter().collect();
        for place in &mut self.places {
            *place = match (*place, readers) {
                (Place::Held(gid) | Place::Kept(gid, _), _) if present.contains(&gid) => {
                    Place::Held(gid)
                }
                (Place::Held(gid), Some(readers)) => Place::Kept(gid, *readers.end()),
                (Place::Held(_), None) => Place::Free,
                (other, _) => other,
            };
        }
        self.fill(readers);
    }

    /// Frees the indexes that none of the `readers` has known, and says whether the table may have
    /// changed.
    pub fn release(&mut self, readers: &Readers) -> bool {
        let mut freed = readers.is_none();
        for place in &mut self.places {
            if let Place::Kept(_, last) = *place
                && readers.as_ref().is_none_or(|readers| last < *readers.start())
            {
                (*place, freed) = (Place::Free, true);
            }
        }
        if freed {
            self.fill(readers);
        }
        freed
    }

    /// The table, up to its last address.
    pub fn entries(&self) -> Vec<Option<Gid>> {
        let len = self.places.iter().rposition(|place| place.gid().is_some()).map_or(0, |n| n + 1);
        self.places[..len].iter().map(Place::gid).collect()
    }

    fn fill(&mut self, readers: &Readers) {
        self.places.resize(MAX_GIDS, Place::Free);
        self.fill_first(readers);
        self.fill_second(readers);
        let (addresses, places) = (&self.addresses, &mut self.places);
        let mut placed: HashSet<_> = places.iter().filter_map(Place::gid).collect();
        let free = places.iter_mut().enumerate().skip(HABITUAL).filter_map(|(index, place)| {
            (*place == Place::Free && index != ESCAPE_INDEX.into()).then_some(place)
        });
        for (place, &gid) in free.zip(addresses.iter().filter(|&&gid| placed.insert(gid))) {
            *place = Place::Held(gid);
        }
    }

    fn fill_first(&mut self, readers: &Readers) {
        let is_open = match self.places[0] {
            Place::Free => true,
            Place::Held(gid) => !gid.is_link_local() && readers.is_none(),
            Place::Kept(..) => false,
        };
        if !self.addresses.iter().any(|gid| gid.is_link_local()) {
            // An interface gets its link-local address as it comes up, or else is to have none.
            if let (Place::Free, true, Some(&gid)) =
                (self.places[0], self.up, self.addresses.first())
            {
                self.places[0] = Place::Held(gid);
            }
        } else if is_open {
            self.give(0, readers.is_none(), |gid| gid.is_link_local());
        }
    }

    fn fill_second(&mut self, readers: &Readers) {
        match self.places[1] {
            Place::Free if self.addresses.iter().any(|gid| gid.is_ipv4()) => {
                self.give(1, readers.is_none(), |gid| gid.is_ipv4());
            }
            Place::Free => self.give(1, readers.is_none(), |gid| !gid.is_link_local()),
            _ => {}
        }
    }

    /// Gives one of the habitual indexes to the first address that is `wanted`. One that has a
    /// higher index counts only if it `may_move`.
    fn give(&mut self, index: usize, may_move: bool, wanted: fn(Gid) -> bool) {
        let (habitual, higher) = self.places.split_at_mut(HABITUAL);
        let is_fit = |&gid: &Gid| wanted(gid) && (may_move || !higher.contains(&Place::Held(gid)));
        if let Some(place) = self.addresses.iter().copied().find(is_fit).map(Place::Held) {
            higher.iter_mut().filter(|old| **old == place).for_each(|old| *old = Place::Free);
            habitual[index] = place;
        }
    }
}

impl Place {
    fn gid(&self) -> Option<Gid> {
        if let Self::Held(gid) = *self { Some(gid) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOBODY: Readers = None;
    const RUNNING: Readers = Some(3..=5);

    /// An interface with these addresses, which is up unless the word `down` is among them.
    fn interface(addresses: &str) -> Interface {
        Interface {
            name: "eth0".into(),
            index: 2,
            mac: [0; 6],
            mtu: 1500,
            up: !addresses.contains("down"),
            loopback: false,
            addresses: addresses.split_whitespace().flat_map(str::parse).collect(),
            unproven_link_local: Vec::new(),
        }
    }

    fn table(history: &[&str], readers: &Readers) -> GidTable {
        let mut table = GidTable::default();
        history.iter().for_each(|addresses| table.follow(&interface(addresses), readers));
        table
    }

    fn show(table: &GidTable) -> String {
        let show = |entry: &Option<Gid>| entry.map_or("-".into(), |gid| gid.to_string());
        table.entries().iter().map(show).collect::<Vec<_>>().join(" ")
    }

    /// The table after the interface has had each list of addresses in turn.
    fn after(history: &[&str], readers: &Readers) -> String {
        show(&table(history, readers))
    }

    #[test]
    fn link_local_comes_first_and_ipv4_second() {
        assert_eq!(after(&["fd00::1 fe80::1 10.0.0.1"], &NOBODY), "fe80::1 10.0.0.1 fd00::1");
        assert_eq!(after(&["fd00::1 fe80::1 fe80::2"], &NOBODY), "fe80::1 fd00::1 fe80::2");
    }

    #[test]
    fn index_zero_waits_for_the_link_and_repeats_an_address_if_none_is_link_local() {
        assert_eq!(after(&["down 10.0.0.1"], &RUNNING), "- 10.0.0.1");
        assert_eq!(after(&["down 10.0.0.1", "10.0.0.1 fe80::1"], &RUNNING), "fe80::1 10.0.0.1");
        assert_eq!(after(&["127.0.0.1 ::1"], &NOBODY), "127.0.0.1 127.0.0.1 ::1");
    }

    #[test]
    fn a_late_address_displaces_none() {
        let late = ["10.0.0.1", "10.0.0.1 fe80::1"];
        assert_eq!(after(&late, &RUNNING), "10.0.0.1 10.0.0.1 fe80::1");
        let late = ["fe80::1 fd00::1", "fe80::1 fd00::1 10.0.0.1"];
        assert_eq!(after(&late, &NOBODY), "fe80::1 fd00::1 10.0.0.1");
    }

    #[test]
    fn a_hole_goes_to_another_address_only_once_its_readers_have_gone() {
        let history = ["fe80::1 10.0.0.1", "fe80::1 10.0.0.2"];
        assert_eq!(after(&history, &NOBODY), "fe80::1 10.0.0.2");
        let mut table = table(&history, &RUNNING);
        assert!(!table.release(&Some(5..=9)));
        assert_eq!(show(&table), "fe80::1 - 10.0.0.2");
        assert!(table.release(&Some(6..=9)));
        table.follow(&interface("fe80::1 10.0.0.2 10.0.0.3"), &Some(6..=9));
        assert_eq!(show(&table), "fe80::1 10.0.0.3 10.0.0.2");
    }

    #[test]
    fn an_address_moves_to_its_habitual_index_once_nothing_runs_and_is_never_at_both() {
        let mut table = table(&["10.0.0.1", "10.0.0.2 fe80::1"], &RUNNING);
        table.release(&Some(6..=9));
        assert_eq!(show(&table), "- - 10.0.0.2 fe80::1");
        table.release(&NOBODY);
        assert_eq!(show(&table), "fe80::1 10.0.0.2");
        assert_eq!(after(&["10.0.0.1", "10.0.0.1 fe80::1"], &NOBODY), "fe80::1 10.0.0.1");
    }

    #[test]
    fn index_zero_takes_a_new_link_local_address_only_once_nothing_runs() {
        let history = ["fe80::1 10.0.0.1", "down 10.0.0.1", "10.0.0.1", "10.0.0.1 fe80::9"];
        assert_eq!(after(&history[..3], &RUNNING), "- 10.0.0.1");
        let mut table = table(&history, &RUNNING);
        assert_eq!(show(&table), "- 10.0.0.1 fe80::9");
        table.release(&NOBODY);
        assert_eq!(show(&table), "fe80::9 10.0.0.1");
    }

    #[test]
    fn an_address_that_returns_has_its_old_index() {
        let history = ["fe80::1 10.0.0.1 fd00::1 fd00::2", "down", "fd00::2 fd00::1 fe80::1"];
        assert_eq!(after(&history[..2], &RUNNING), "");
        assert_eq!(after(&history, &RUNNING), "fe80::1 - fd00::1 fd00::2");
    }

    #[test]
    fn every_index_but_the_escape_is_used() {
        let addresses: String = (1..2000).map(|n| format!("fd00::{n:x} ")).collect();
        let entries = table(&[&addresses], &NOBODY).entries();
        let empty: Vec<_> = (0..MAX_GIDS).filter(|&index| entries[index].is_none()).collect();
        assert_eq!((entries.len(), empty), (MAX_GIDS, vec![ESCAPE_INDEX.into()]));
    }
}
