//! All of a shard's neighbours: which packets go to one, and how it comes by them.
//!
//! The first packet for an address of this host has the daemon asked for rings. No packet waits for
//! the answer: until there are rings, and whenever there are none, it is for the wire to carry.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use rustc_hash::{FxHashMap, FxHashSet};
use rxe_core::link::{Ends, Flow, Frame};
use rxe_core::{Gid, Time};

use crate::Neighbour;

/// How long a refusal holds. The socket that it was about may get another owner.
const REFUSAL: Duration = Duration::from_secs(1);
/// The most questions that the daemon has not answered. It may be stopped.
const MAX_QUESTIONS: usize = 64;

/// The daemon, as far as it deals in rings. Neither method may block.
pub trait Broker: Send {
    /// Asks for rings, and says whether the question could be sent.
    fn introduce(&self, ends: Ends) -> bool;

    /// Says that this shard has given its rings up, so that the other stops using them.
    fn part(&self, ends: Ends);
}

/// A shard's neighbours. The descriptor is readable when one of them has rung.
pub struct Neighbours {
    broker: Box<dyn Broker>,
    /// The addresses of the daemon's devices.
    addresses: FxHashSet<Gid>,
    met: Vec<Neighbour>,
    places: FxHashMap<Ends, usize>,
    /// The place of the one that was last sent to. No other has frames to publish.
    current: usize,
    /// What the daemon has been asked, and when.
    asked: FxHashMap<Ends, Time>,
    /// What not to ask for, and until when.
    refused: FxHashMap<Ends, Time>,
    /// Those whose rings or bells have failed, and that are still to be removed.
    failed: Vec<Ends>,
    has_just_filled: bool,
    bells: Epoll,
    now: Time,
}

/// What [`Neighbours::receive`] found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Received {
    /// There were frames.
    pub any: bool,
    /// Some are a neighbour's first, and were left for the next call. What it sent before them is
    /// in the socket by now, and should be handled first.
    pub newcomer: bool,
}

impl Neighbours {
    /// No neighbours, and no address at which to look for one.
    pub fn new(broker: Box<dyn Broker>) -> io::Result<Self> {
        Ok(Self {
            broker,
            addresses: Default::default(),
            met: Vec::new(),
            places: Default::default(),
            current: 0,
            asked: Default::default(),
            refused: Default::default(),
            failed: Vec::new(),
            has_just_filled: false,
            bells: Epoll(rxe_guest::lift(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?.0)?),
            now: Time::default(),
        })
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.met.is_empty()
    }

    /// Says which addresses are this host's.
    pub fn set_addresses(&mut self, addresses: impl IntoIterator<Item = Gid>) {
        self.addresses = addresses.into_iter().collect();
    }

    /// The neighbour that takes the packets of `flow`. If there could be one, it is asked for.
    #[inline]
    pub fn find(&mut self, flow: &Flow) -> Option<&mut Neighbour> {
        let ends = flow.ends();
        if self.met.get(self.current).is_none_or(|current| current.ends != ends) {
            if !self.addresses.contains(&ends.theirs) {
                return None;
            }
            self.turn_to(ends)?;
        }
        self.met.get_mut(self.current)
    }

    #[inline(never)]
    fn turn_to(&mut self, ends: Ends) -> Option<()> {
        let Some(&place) = self.places.get(&ends) else {
            self.ask(ends, self.now);
            return None;
        };
        self.publish();
        self.current = place;
        Some(())
    }

    /// Asks for a neighbour, unless that is known to be of no use. If the answer has yet to come,
    /// it returns when the question was sent.
    pub fn ask(&mut self, ends: Ends, now: Time) -> Option<Time> {
        if self.addresses.contains(&ends.theirs)
            && !self.places.contains_key(&ends)
            && self.refused.get(&ends).is_none_or(|&until| now >= until)
            && !self.asked.contains_key(&ends)
            && self.asked.len() < MAX_QUESTIONS
            && self.broker.introduce(ends)
        {
            self.asked.insert(ends, now);
        }
        self.asked.get(&ends).copied()
    }

    /// Adds a neighbour, or tells the daemon that its offer was of no use. Says which.
    pub fn add(&mut self, ends: Ends, neighbour: io::Result<Neighbour>, now: Time) -> bool {
        let watched = neighbour.and_then(|neighbour| {
            let event = EpollEvent::new(EpollFlags::EPOLLIN, token(&neighbour));
            Ok(self.bells.add(&neighbour.bell, event).map(|()| neighbour)?)
        });
        let Some(neighbour) = watched.ok().filter(|_| !self.places.contains_key(&ends)) else {
            self.broker.part(ends);
            self.refuse(ends, now);
            return false;
        };
        self.asked.remove(&ends);
        self.places.insert(ends, self.met.len());
        self.met.push(neighbour);
        true
    }

    /// Notes that the daemon has no rings to give.
    pub fn refuse(&mut self, ends: Ends, now: Time) {
        self.asked.remove(&ends);
        // Sweeping only before the table would grow keeps the cost of an entry constant.
        if self.refused.len() == self.refused.capacity() {
            self.refused.retain(|_, until| now < *until);
        }
        self.refused.insert(ends, now + REFUSAL);
    }

    /// Removes a neighbour, after passing what it has sent to `handle`.
    pub fn remove(&mut self, ends: Ends, now: Time, handle: impl FnMut(Frame<'_>)) {
        self.failed.retain(|&failed| failed != ends);
        let Some(place) = self.places.remove(&ends) else { return };
        self.publish();
        _ = self.met[place].drain(handle);
        self.discard(place, now);
    }

    /// Not inlined, so that the neighbour is off the stack while its frames are handled.
    #[inline(never)]
    fn discard(&mut self, place: usize, now: Time) {
        let neighbour = self.met.swap_remove(place);
        if let Some(moved) = self.met.get(place) {
            self.places.insert(moved.ends, place);
        }
        // Closing is not enough while a forked child has the descriptor.
        _ = self.bells.delete(&neighbour.bell);
        self.refuse(neighbour.ends, now);
    }

    /// A neighbour that must be [`remove`](Self::remove)d, because it has closed its bell or broken
    /// the rules of its ring.
    #[inline]
    pub fn take_failed(&mut self) -> Option<Ends> {
        self.failed.pop()
    }

    /// Passes some of each neighbour's frames to `handle`.
    #[inline]
    pub fn receive(&mut self, now: Time, mut handle: impl FnMut(Frame<'_>)) -> Received {
        self.now = now;
        let mut received = Received::default();
        for neighbour in &mut self.met {
            if !neighbour.has_frames() {
                continue;
            }
            received.any = true;
            if neighbour.is_first_heard() {
                received.newcomer = true;
            } else if neighbour.receive(&mut handle).is_err() {
                self.broker.part(neighbour.ends);
                self.failed.push(neighbour.ends);
            }
        }
        received
    }

    /// Whether [`receive`](Self::receive) would find any.
    pub fn has_frames(&mut self) -> bool {
        self.met.iter_mut().any(Neighbour::has_frames)
    }

    /// Whether packets that were refused should be offered again.
    #[inline]
    pub fn resumes(&mut self, now: Time) -> bool {
        self.met.iter_mut().fold(false, |any, neighbour| any | neighbour.resumes(now))
    }

    /// Shows the neighbours what was sent to them. Says whether a ring has just filled, so that
    /// whoever sleeps has one more thing to wait for.
    #[inline]
    pub fn flush(&mut self) -> bool {
        self.publish();
        std::mem::take(&mut self.has_just_filled)
    }

    #[inline]
    fn publish(&mut self) {
        if let Some(current) = self.met.get_mut(self.current) {
            current.publish();
            self.has_just_filled |= current.has_just_filled();
        }
    }

    /// When [`resumes`](Self::resumes) is due even if no neighbour does anything.
    pub fn deadline(&self, now: Time) -> Time {
        self.met.iter().map(|neighbour| neighbour.deadline(now)).min().unwrap_or(Time::NEVER)
    }

    /// Has every neighbour ring when there is something to do, and says whether there is nothing.
    ///
    /// Only this quiets the bells. So whichever thread calls it, any other that sleeps on the
    /// descriptor can still count on being woken.
    pub fn may_sleep(&mut self) -> bool {
        if self.met.is_empty() {
            return true;
        }
        let mut rung = [EpollEvent::empty(); 32];
        let count = self.bells.wait(&mut rung, EpollTimeout::ZERO).unwrap_or(0);
        let mut idle = true;
        for neighbour in &mut self.met {
            let rang = rung[..count].iter().any(|event| event.data() == token(neighbour));
            if rang && !neighbour.bell.answer() && !self.failed.contains(&neighbour.ends) {
                self.failed.push(neighbour.ends);
            }
            idle &= neighbour.may_sleep();
        }
        idle && self.failed.is_empty()
    }
}

impl AsFd for Neighbours {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bells.0.as_fd()
    }
}

fn token(neighbour: &Neighbour) -> u64 {
    neighbour.bell.as_fd().as_raw_fd() as u64
}
