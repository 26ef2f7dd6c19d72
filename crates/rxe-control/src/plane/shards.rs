//! Lends a device's receive sockets to clients, and takes them back.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rxe_core::{Gid, Slot};
use rxe_net::steering::Group;

use super::MAX_SHARDS_PER_GUEST;
use super::clients::ClientId;
use crate::protocol::MAX_GROUPS_PER_SHARD;
use crate::stats::StatsReader;
use crate::status::Totals;
use crate::{Refusal, identity};

/// How long a slot rests between holders, so that packets for the old one's QPNs die out.
const REST: Duration = Duration::from_secs(5);
/// A user with this many slots resting gets the oldest early, which keeps their number bounded.
const MAX_RESTING: usize = 32;

pub(super) struct Shards {
    pub(super) group: Group,
    pub(super) lent: BTreeMap<Slot, Loan>,
    /// A socket that was handed out may still be held, so no other user ever gets it. Its slot can
    /// pass to one, with a new socket.
    users: BTreeMap<u32, Pool>,
    /// The counters of shards that have been taken back.
    departed: Totals,
}

pub(super) struct Loan {
    pub(super) client: ClientId,
    pub(super) page: StatsReader,
    /// Whether other shards may meet it through shared memory.
    pub(super) shares: bool,
    uid: u32,
    /// How many times each multicast group has been joined.
    joined: BTreeMap<Gid, u64>,
}

#[derive(Default)]
struct Pool {
    opened: usize,
    /// Oldest first, each with the time at which it was taken back.
    resting: VecDeque<(Slot, Instant)>,
    /// The last slot that was lost because a process of the user's had kept its socket.
    lost: Option<Slot>,
}

impl Shards {
    pub(super) fn new(group: Group) -> Self {
        Self { group, lent: BTreeMap::new(), users: BTreeMap::new(), departed: Totals::default() }
    }

    /// Returns the slot, with its socket and a new statistics page, which may have an `annex`.
    pub(super) fn lend(
        &mut self,
        client: ClientId,
        uid: u32,
        annex: bool,
        now: Instant,
    ) -> Result<(Slot, [OwnedFd; 2]), Refusal> {
        let page = StatsReader::create(annex).map_err(Refusal::system("make a statistics page"))?;
        let slot = self.choose(uid, now)?;
        let copies = self.group.wake(slot).and_then(|()| {
            Ok([self.group.socket(slot).try_clone_to_owned()?, page.as_fd().try_clone_to_owned()?])
        });
        match copies {
            Ok(copies) => {
                let joined = BTreeMap::new();
                self.lent.insert(slot, Loan { client, page, shares: false, uid, joined });
                Ok((slot, copies))
            }
            Err(error) => {
                self.rest(slot, uid);
                Err(Refusal::system("hand over a receive socket")(error))
            }
        }
    }

    fn choose(&mut self, uid: u32, now: Instant) -> Result<Slot, Refusal> {
        let pool = self.users.entry(uid).or_default();
        let crowded = pool.resting.len() >= MAX_RESTING;
        if let Some(&(slot, since)) = pool.resting.front()
            && (crowded || now >= since + REST)
        {
            pool.resting.pop_front();
            return Ok(slot);
        }
        let opened = match pool.opened >= MAX_SHARDS_PER_GUEST && !identity::is_self_or_root(uid) {
            true => Err(Refusal::limit(pool.opened, "receive sockets for one user on one device")),
            false => self.open(uid, now),
        };
        let pool = self.users.entry(uid).or_default();
        pool.opened += usize::from(opened.is_ok());
        opened.or_else(|refusal| pool.resting.pop_front().map(|(slot, _)| slot).ok_or(refusal))
    }

    /// A slot with a new socket: one more, or else one that another user has finished with.
    fn open(&mut self, uid: u32, now: Instant) -> Result<Slot, Refusal> {
        let failed = |error: io::Error| match error.raw_os_error() {
            Some(libc::ENOPROTOOPT) => Refusal::Environment(
                "the daemon cannot share its port, as under qemu-user: run a native rxe-daemon"
                    .into(),
            ),
            _ => Refusal::system("open a receive socket")(error),
        };
        if let Some(slot) = self.group.grow().map_err(failed)? {
            return Ok(slot);
        }
        for (_, pool) in self.users.iter_mut().filter(|&(&owner, _)| owner != uid) {
            // A user who has kept one socket may have kept all, and each try would lose a slot.
            while let Some(&(slot, since)) = pool.resting.front()
                && now >= since + REST
                && !pool.lost.is_some_and(|lost| self.group.is_kept(lost))
            {
                let renewed = self.group.renew(slot).map_err(failed)?;
                pool.resting.pop_front();
                if renewed {
                    pool.opened -= 1;
                    return Ok(slot);
                }
                pool.lost = Some(slot);
            }
        }
        Err(Refusal::limit(usize::from(Slot::MULTICAST.0) - 1, "receive sockets on one device"))
    }

    pub(super) fn take_back(&mut self, client: ClientId, slot: Slot) -> Result<(), Refusal> {
        loan(&mut self.lent, client, slot)?;
        self.reclaim(slot);
        Ok(())
    }

    pub(super) fn take_back_all(&mut self, client: ClientId) {
        let slots: Vec<Slot> = self.loans_to(client).map(|(slot, _)| slot).collect();
        slots.into_iter().for_each(|slot| self.reclaim(slot));
    }

    fn reclaim(&mut self, slot: Slot) {
        let Some(loan) = self.lent.remove(&slot) else { return };
        self.departed.add(&loan.page.counters());
        for &group in loan.joined.keys() {
            // It fails only if the holder left the group behind our back.
            let _ = self.group.leave(slot, group);
        }
        self.rest(slot, loan.uid);
    }

    fn rest(&mut self, slot: Slot, uid: u32) {
        self.group.park(slot);
        self.users.entry(uid).or_default().resting.push_back((slot, Instant::now()));
    }

    pub(super) fn join(&mut self, client: ClientId, slot: Slot, group: Gid) -> Result<(), Refusal> {
        let joined = &mut loan(&mut self.lent, client, slot)?.joined;
        if !group.is_multicast() {
            return Err(Refusal::BadGroup);
        }
        if !joined.contains_key(&group) {
            if joined.len() >= MAX_GROUPS_PER_SHARD {
                return Err(Refusal::limit(joined.len(), "multicast groups for one socket"));
            }
            self.group.join(slot, group).map_err(|error| match error.raw_os_error() {
                Some(libc::ENOBUFS | libc::ENOMEM) => Refusal::limit(
                    joined.len(),
                    "multicast groups for one socket \
                     (raise net.ipv4.igmp_max_memberships or net.core.optmem_max)",
                ),
                _ => Refusal::system("join the multicast group")(error),
            })?;
        }
        *joined.entry(group).or_default() += 1;
        Ok(())
    }

    pub(super) fn leave(
        &mut self,
        client: ClientId,
        slot: Slot,
        group: Gid,
    ) -> Result<(), Refusal> {
        let joined = &mut loan(&mut self.lent, client, slot)?.joined;
        let times = joined.get_mut(&group).ok_or(Refusal::BadGroup)?;
        *times -= 1;
        if *times > 0 {
            return Ok(());
        }
        joined.remove(&group);
        self.group.leave(slot, group).map_err(Refusal::system("leave the multicast group"))
    }

    pub(super) fn loan(&mut self, client: ClientId, slot: Slot) -> Result<&mut Loan, Refusal> {
        loan(&mut self.lent, client, slot)
    }

    pub(super) fn loans_to(&self, client: ClientId) -> impl Iterator<Item = (Slot, &Loan)> {
        self.lent.iter().filter(move |(_, l)| l.client == client).map(|(&slot, loan)| (slot, loan))
    }

    pub(super) fn held_by(&self, client: ClientId) -> usize {
        self.loans_to(client).count()
    }

    /// The counters of every shard that there has been.
    pub(super) fn totals(&self) -> Totals {
        let mut totals = self.departed.clone();
        self.lent.values().for_each(|loan| totals.add(&loan.page.counters()));
        totals
    }
}

fn loan(lent: &mut BTreeMap<Slot, Loan>, to: ClientId, slot: Slot) -> Result<&mut Loan, Refusal> {
    lent.get_mut(&slot).filter(|loan| loan.client == to).ok_or(Refusal::NotYours)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLIENT: ClientId = ClientId(1);

    fn shards() -> Shards {
        Shards::new(Group::bind(1, 0, 4096).unwrap())
    }

    fn borrow_and_return(shards: &mut Shards, uid: u32, now: Instant) -> u16 {
        let (slot, _) = shards.lend(CLIENT, uid, true, now).unwrap();
        shards.take_back(CLIENT, slot).unwrap();
        slot.0
    }

    #[test]
    fn a_slot_rests_and_then_goes_oldest_first_to_the_same_user_only() {
        let (mut shards, start) = (shards(), Instant::now());
        assert_eq!([1, 2].map(|_| borrow_and_return(&mut shards, 1000, start)), [1, 2]);
        let later = Instant::now() + REST;
        assert_eq!(borrow_and_return(&mut shards, 1001, later), 3);
        assert_eq!([1, 2].map(|_| borrow_and_return(&mut shards, 1000, later)), [1, 2]);
    }

    #[test]
    fn rapid_turnover_opens_a_bounded_number_of_sockets() {
        let (mut shards, start) = (shards(), Instant::now());
        let highest = (0..200).map(|_| borrow_and_return(&mut shards, 1000, start)).max();
        assert_eq!(highest, Some(MAX_RESTING as u16));
    }

    #[test]
    fn a_full_device_passes_on_the_slots_of_a_user_who_has_left_but_not_of_one_who_kept_them() {
        crate::plane::limits::prepare();
        let (mut shards, start) = (shards(), Instant::now());
        let mut fill = |uid| {
            let loans = std::iter::from_fn(|| shards.lend(CLIENT, uid, true, start).ok());
            let sockets: Vec<_> = loans.map(|(_, [socket, _])| socket).collect();
            shards.take_back_all(CLIENT);
            sockets
        };
        let (kept, closed) = (fill(4001), fill(4002).len());
        assert_eq!((kept.len(), closed), (512, 510));

        let mut take_all = |uid| {
            let later = Instant::now() + REST;
            let loans = std::iter::from_fn(|| shards.lend(CLIENT, uid, true, later).ok());
            loans.map(|(slot, _)| slot.0).collect::<Vec<_>>()
        };
        assert_eq!(take_all(4003), Vec::from_iter(513..=1022));
        drop(kept);
        assert_eq!(take_all(4004), Vec::from_iter(2..=512));
    }

    #[test]
    fn only_its_holder_can_use_or_return_a_slot() {
        let mut shards = shards();
        let (slot, _) = shards.lend(CLIENT, 1000, true, Instant::now()).unwrap();
        let group = std::net::IpAddr::from([239, 1, 1, 1]).into();
        assert_eq!(shards.join(ClientId(2), slot, group), Err(Refusal::NotYours));
        assert_eq!(shards.take_back(ClientId(2), slot), Err(Refusal::NotYours));
        assert_eq!(shards.take_back(CLIENT, Slot::CONTROL), Err(Refusal::NotYours));
        assert_eq!(shards.held_by(CLIENT), 1);
    }
}
