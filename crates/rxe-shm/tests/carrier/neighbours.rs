use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rxe_core::link::{Ends, Flow, Link, Route, SendError};
use rxe_core::{Gid, Slot, Time};
use rxe_shm::{Broker, MAX_STALL, Neighbour, Neighbours, Offer, RING_LENS};

const HERE: Gid = Gid([1; 16]);
const START: Time = Time(1 << 40);
const RING_LEN: usize = RING_LENS[1];

struct Daemon(Sender<(&'static str, u16)>);

impl Broker for Daemon {
    fn introduce(&self, ends: Ends) -> bool {
        self.0.send(("introduce", ends.slot.0)).is_ok()
    }

    fn part(&self, ends: Ends) {
        _ = self.0.send(("part", ends.slot.0));
    }
}

struct Shard {
    slot: u16,
    rings: Neighbours,
    told: Receiver<(&'static str, u16)>,
}

fn to(slot: u16) -> Flow {
    let route = Route { source: HERE, destination: HERE, traffic_class: 0x20, hop_limit: 0 };
    Flow { route, slot: Slot(slot) }
}

impl Shard {
    fn new(slot: u16) -> Self {
        let (daemon, told) = mpsc::channel();
        let mut rings = Neighbours::new(Box::new(Daemon(daemon))).unwrap();
        rings.set_addresses([HERE]);
        Self { slot, rings, told }
    }

    fn take_up(&mut self, slot: u16, offer: Offer) -> bool {
        let ends = to(slot).ends();
        self.rings.add(ends, Neighbour::new(ends, offer, |fd| Box::new(fd)), START)
    }

    /// Returns the memory of their rings.
    fn meet(&mut self, other: &mut Self) -> File {
        let [ours, theirs] = Offer::pair(RING_LEN).unwrap();
        let memory = ours.descriptors[0].try_clone().unwrap().into();
        assert!(self.take_up(other.slot, ours) && other.take_up(self.slot, theirs));
        memory
    }

    fn send(&mut self, slot: u16, len: usize) -> Result<(), SendError> {
        let sent = self.rings.find(&to(slot)).unwrap().send(&to(slot), len, |_| true);
        self.rings.flush();
        sent
    }

    /// The lengths of all the frames that wait.
    fn receive(&mut self) -> Vec<usize> {
        let mut lens = Vec::new();
        while self.rings.receive(START, |frame| lens.push(frame.bytes.len())).any {
            if let Some(ends) = self.rings.take_failed() {
                self.rings.remove(ends, START, |_| {});
            }
        }
        lens
    }

    fn is_rung(&self) -> bool {
        poll(&mut [PollFd::new(self.rings.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
    }

    fn told(&self) -> Vec<(&'static str, u16)> {
        self.told.try_iter().collect()
    }
}

fn pair() -> (Shard, Shard) {
    let (mut a, mut b) = (Shard::new(1), Shard::new(2));
    a.meet(&mut b);
    (a, b)
}

#[test]
fn the_daemon_is_asked_once_for_a_local_address_and_again_only_long_after_a_refusal() {
    let mut a = Shard::new(1);
    let remote = Flow { route: Route { destination: Gid([2; 16]), ..to(2).route }, ..to(2) };
    assert!([remote, to(3), to(3)].iter().all(|flow| a.rings.find(flow).is_none()));
    assert_eq!(a.told(), [("introduce", 3)]);
    a.rings.refuse(to(3).ends(), START);
    let later = START + Duration::from_secs(1);
    assert_eq!([START, later].map(|now| a.rings.ask(to(3).ends(), now)), [None, Some(later)]);
}

#[test]
fn a_first_frame_lets_the_socket_go_first_and_has_the_addresses_that_the_daemon_vouched_for() {
    let (mut a, mut b) = pair();
    a.send(2, 100).unwrap();
    let mut routes = Vec::new();
    assert!(b.rings.receive(START, |_| panic!("too early")).newcomer);
    assert!(!b.rings.receive(START, |frame| routes.push(*frame.route)).newcomer);
    assert_eq!(routes, [Route { hop_limit: 64, ..to(1).route }]);
}

#[test]
fn only_a_neighbour_that_sleeps_is_rung() {
    let (mut a, mut b) = pair();
    a.send(2, 100).unwrap();
    assert_eq!((b.is_rung(), b.receive(), b.rings.may_sleep()), (false, vec![100], true));
    (0..2).for_each(|_| a.send(2, 200).unwrap());
    assert_eq!((b.is_rung(), b.receive(), b.rings.may_sleep()), (true, vec![200, 200], true));
    assert!(!b.is_rung());
}

#[test]
fn a_shard_can_be_its_own_neighbour() {
    let mut a = Shard::new(1);
    assert!(a.take_up(1, Offer::solo(RING_LEN).unwrap()) && a.rings.may_sleep());
    a.send(1, 100).unwrap();
    assert_eq!((a.is_rung(), a.receive()), (true, vec![100]));
}

#[test]
fn a_full_ring_still_takes_an_ack_and_stalls_until_its_reader_wakes_the_writer() {
    let (mut a, mut b) = pair();
    let sent = std::iter::from_fn(|| a.send(2, 24).ok()).count();
    assert_eq!((a.send(2, 24), a.send(2, 20)), (Err(SendError::Full), Ok(())));
    assert_eq!([START, START + MAX_STALL].map(|now| a.rings.resumes(now)), [false, true]);
    assert_eq!((a.send(2, 24), a.rings.may_sleep()), (Err(SendError::Stalled), true));
    assert_eq!((b.receive().len(), a.is_rung(), a.rings.resumes(START)), (sent + 1, true, true));
    a.send(2, 24).unwrap();
}

#[test]
fn a_neighbour_is_stopped_only_while_it_leaves_frames_unread() {
    let ((mut a, mut b), mut now) = (pair(), START);
    let mut is_stopped = |a: &mut Shard| {
        now = now + Duration::from_millis(5);
        a.rings.find(&to(2)).unwrap().is_stopped(&to(2), now)
    };
    assert!(!is_stopped(&mut a) && !is_stopped(&mut a));
    a.send(2, 100).unwrap();
    assert!(is_stopped(&mut a) && is_stopped(&mut a));
    b.receive();
    a.send(2, 100).unwrap();
    assert!(!is_stopped(&mut a));
}

#[test]
fn a_neighbour_that_scribbles_is_dropped_and_the_others_carry_on() {
    let [mut a, mut b, mut c] = [1, 2, 3].map(Shard::new);
    let memory = b.meet(&mut a);
    c.meet(&mut a);
    memory.write_all_at(&vec![0x7f; 2 * RING_LEN], 0).unwrap();
    c.send(1, 100).unwrap();
    assert_eq!((a.receive(), a.told()), (vec![100], vec![("part", 2)]));
    a.send(3, 200).unwrap();
    assert_eq!((a.rings.find(&to(2)).is_none(), c.receive()), (true, vec![200]));
}

#[test]
fn what_a_neighbour_sent_before_it_closed_is_still_read() {
    let (mut a, mut b) = pair();
    assert!(b.rings.may_sleep());
    (0..3).for_each(|_| a.send(2, 100).unwrap());
    drop(a);
    let ends = std::iter::repeat_with(|| (b.rings.may_sleep(), b.rings.take_failed()).1);
    let (ends, mut frames) = (ends.take(3).flatten().next().unwrap(), 0);
    b.rings.remove(ends, START, |_| frames += 1);
    assert_eq!((frames, b.rings.is_empty(), b.is_rung()), (3, true, false));
}

#[test]
fn an_offer_that_lacks_a_descriptor_is_given_back() {
    let (mut a, [mut offer, _]) = (Shard::new(1), Offer::pair(RING_LEN).unwrap());
    offer.descriptors.pop();
    assert_eq!((a.take_up(2, offer), a.told()), (false, vec![("part", 2)]));
}
