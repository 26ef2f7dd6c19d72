//! Requests that were dealt with, remembered so that a late copy starts nothing new.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::Id;
use super::mad::Message;
use crate::{Gid, Time};

/// Longer than Linux repeats a request.
const LIFETIME: Duration = Duration::from_secs(80);
/// Beyond this the oldest is forgotten, and a copy of it would reach the application again.
const CAPACITY: usize = 1024;

/// A peer's address, and its ID for a request.
pub(super) type Origin = (Gid, Id);

#[derive(Debug, Default)]
pub(super) struct Ended {
    /// A hash table that is kept full doubles some time later, to make room for its tombstones.
    answers: BTreeMap<Origin, Message>,
    expiries: VecDeque<(Time, Origin)>,
}

impl Ended {
    pub fn remember(&mut self, now: Time, origin: Origin, answer: Message) {
        if self.answers.insert(origin, answer).is_none() {
            self.expiries.push_back((now + LIFETIME, origin));
        }
        self.forget_old(now);
    }

    /// What to answer a copy of the request.
    pub fn answer(&mut self, now: Time, origin: Origin) -> Option<Message> {
        self.forget_old(now);
        self.answers.get(&origin).cloned()
    }

    fn forget_old(&mut self, now: Time) {
        while let Some(&(expiry, origin)) = self.expiries.front()
            && (expiry <= now || self.expiries.len() > CAPACITY)
        {
            self.expiries.pop_front();
            self.answers.remove(&origin);
        }
    }
}
