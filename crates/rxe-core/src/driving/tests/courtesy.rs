use super::{at, us};
use crate::driving::{Courtesy, Look, Way};

/// A thread that polls in vain, once a microsecond, on a shard whose traffic never ceases.
struct Poller {
    courtesy: Courtesy,
    time: u64,
}

impl Poller {
    fn new() -> Self {
        Self { courtesy: Courtesy::new(), time: 10 }
    }

    fn poll(&mut self, look: Look) -> Way {
        self.time += 1;
        self.courtesy.polled(at(self.time), look, || at(self.time))
    }

    /// Polls until it gives way, and says after how long and how.
    fn spin(&mut self, at_most: u64) -> (u64, Way) {
        let mut ways = (1..=at_most).map(|count| (count, self.poll(Look::Ran(at(self.time - 1)))));
        ways.find(|(_, way)| *way != Way::Keep).unwrap_or((at_most, Way::Keep))
    }

    /// Polls until it yields, which lets a `rival` run, or else the steward.
    fn probe(&mut self, rival: bool) {
        assert_eq!(self.spin(100_000).1, Way::Yield);
        self.time += if rival { 110 } else { 20 };
        self.courtesy.yielded(at(self.time), true);
    }

    /// Naps until it stands firm, and says for how many milliseconds.
    fn nap(&mut self) -> u64 {
        let start = self.time;
        while self.spin(10).1 == Way::Nap {
            self.time += 40;
            self.courtesy.resumed(at(self.time));
        }
        (self.time - start) / 1000
    }

    fn firm() -> Self {
        let mut poller = Self::new();
        poller.probe(true);
        poller.nap();
        poller
    }
}

#[test]
fn the_clock_is_read_for_a_backlog_but_not_for_what_a_pass_has_just_left() {
    let mut courtesy = Courtesy::new();
    for _ in 0..2 {
        courtesy.reaped(at(10));
        let times = [11, 12, 13, 14].map(|time| courtesy.harvested(|| at(time)));
        assert_eq!(times, [None, None, Some(at(13)), Some(at(14))]);
    }
}

#[test]
fn a_poller_with_a_cpu_to_itself_never_naps() {
    let mut poller = Poller::new();
    (0..100).for_each(|_| poller.probe(false));
}

#[test]
fn two_pollers_on_one_cpu_soon_take_turns_quickly() {
    let mut poller = Poller::new();
    poller.probe(true);
    assert!(poller.time < 300 && poller.courtesy.naps(at(poller.time)));
    assert_eq!(poller.spin(1000), (3, Way::Nap));
}

#[test]
fn spells_of_naps_grow_while_the_crowd_stays_and_shrink_when_it_has_gone() {
    let mut poller = Poller::new();
    let spell = |poller: &mut Poller| (poller.probe(true), poller.nap()).1;
    assert_eq!([(); 5].map(|()| spell(&mut poller)), [2, 8, 32, 128, 128]);
    (0..6).for_each(|_| poller.probe(false));
    assert_eq!(spell(&mut poller), 2);
}

#[test]
fn a_thread_that_works_between_polls_keeps_its_cpu() {
    let mut poller = Poller::new();
    poller.probe(true);
    for _ in 0..100 {
        poller.time += 50;
        assert_eq!(poller.spin(1).1, Way::Keep);
    }
}

#[test]
fn a_poll_that_has_work_never_gives_way() {
    let mut poller = Poller::new();
    poller.probe(true);
    assert!((0..1000).all(|_| poller.poll(Look::Ran(at(poller.time + 1))) == Way::Keep));
}

#[test]
fn without_traffic_a_poller_is_like_an_adapters() {
    let mut poller = Poller::new();
    poller.time = 20_000;
    assert!((0..100_000).all(|_| poller.poll(Look::Ran(at(0))) == Way::Keep));
}

#[test]
fn it_stands_firm_until_the_scheduler_has_let_others_run() {
    let mut poller = Poller::firm();
    for _ in 0..4 {
        assert_eq!(poller.spin(2000).1, Way::Keep);
        poller.time += 300;
    }
    assert_eq!(poller.spin(2000).1, Way::Yield);
}

#[test]
fn it_naps_for_an_owner_that_seems_preempted_whatever_else_holds() {
    for mut poller in [Poller::new(), Poller::firm()] {
        let ways = [50, 500].map(|held| poller.poll(Look::Taken(us(held))));
        assert_eq!(ways, [Way::Keep, Way::Nap]);
    }
}
