use super::{at, us};
use crate::driving::{Courtesy, Look, Way};

/// A thread that polls in vain, a microsecond at a time, on a shard whose traffic never ceases.
struct Poller {
    courtesy: Courtesy,
    time: u64,
}

impl Poller {
    fn new() -> Self {
        Self { courtesy: Courtesy::new(), time: 10 }
    }

    fn crowded() -> Self {
        let mut poller = Self::new();
        assert_eq!(poller.spin(1000).1, Way::Yield);
        poller.resume(3000, |courtesy, now| courtesy.yielded(now, true));
        poller
    }

    /// Naps until it has stopped doing so.
    fn firm() -> Self {
        let mut poller = Self::crowded();
        while poller.spin(1000).1 != Way::Keep {
            poller.resume(100, Courtesy::resumed);
            assert!(poller.time < 200_000);
        }
        poller
    }

    fn poll(&mut self, lasting: u64) -> Way {
        let began = self.time;
        self.time += lasting;
        self.courtesy.polled(at(began), Look::Ran(at(began - 1)), || at(self.time))
    }

    /// Polls until it gives way, and says after how long and how.
    fn spin(&mut self, at_most: u64) -> (u64, Way) {
        let mut ways = (1..=at_most).map(|count| (count, self.poll(1)));
        ways.find(|(_, way)| *way != Way::Keep).unwrap_or((at_most, Way::Keep))
    }

    fn resume(&mut self, after: u64, note: impl FnOnce(&mut Courtesy, crate::Time)) {
        self.time += after;
        note(&mut self.courtesy, at(self.time));
    }
}

#[test]
fn a_poller_with_a_cpu_to_itself_never_naps() {
    let mut poller = Poller::new();
    for round in 0..100 {
        assert!(matches!(poller.spin(1000), (100..110, Way::Yield)));
        // Now and then it meets the steward.
        poller.resume(5, |courtesy, now| courtesy.yielded(now, round % 2 == 0));
    }
}

#[test]
fn two_pollers_on_one_cpu_soon_take_turns_quickly() {
    let mut poller = Poller::new();
    for _ in 0..2 {
        assert_eq!(poller.spin(1000).1, Way::Yield);
        poller.resume(100, |courtesy, now| courtesy.yielded(now, true));
    }
    assert!(matches!(poller.spin(1000), (3, Way::Nap)));
    assert!(poller.courtesy.naps(at(poller.time)));
}

#[test]
fn a_thread_that_works_between_polls_keeps_its_cpu() {
    let mut poller = Poller::crowded();
    for _ in 0..100 {
        poller.time += 50;
        assert_eq!(poller.poll(1), Way::Keep);
    }
}

#[test]
fn without_traffic_a_poller_is_like_an_adapters() {
    let mut courtesy = Poller::crowded().courtesy;
    let mut ways =
        (20_000..60_000).map(|time| courtesy.polled(at(time), Look::Ran(at(0)), || at(time + 1)));
    assert!(ways.all(|way| way == Way::Keep));
}

#[test]
fn it_stands_firm_until_the_scheduler_has_preempted_it() {
    let mut poller = Poller::firm();
    assert_eq!(poller.spin(10_000).1, Way::Keep);
    assert!(matches!(poller.poll(3000), Way::Nap));

    let mut poller = Poller::firm();
    let ways = [(); 5].map(|()| poller.poll(200));
    assert_eq!(ways, [Way::Keep, Way::Keep, Way::Keep, Way::Keep, Way::Nap]);

    // Time away from the library is no proof of a crowd.
    let mut poller = Poller::firm();
    poller.time += 3000;
    assert_eq!(poller.spin(1000).1, Way::Yield);
}

#[test]
fn a_crowd_that_has_gone_is_forgotten() {
    assert_eq!(Poller::firm().spin(100_000).1, Way::Yield);
}

#[test]
fn it_naps_for_an_owner_that_seems_preempted_whatever_else_holds() {
    for mut poller in [Poller::new(), Poller::firm()] {
        let mut way = |held| {
            poller.courtesy.polled(at(poller.time), Look::Taken(us(held)), || at(poller.time))
        };
        assert_eq!((way(50), way(500)), (Way::Keep, Way::Nap));
    }
}
