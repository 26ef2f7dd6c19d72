//! Introduces the shards of this host to each other, and tells each when the other has gone.
//!
//! Rings go only where a packet on the wire would have gone, and vouch for no more than it could
//! have claimed: both shards are in the daemon's network namespace, at addresses of their devices.

use std::os::fd::OwnedFd;

use rxe_core::link::Ends;
use rxe_core::{Gid, Slot};
use rxe_shm::Offer;

use super::Plane;
use super::clients::ClientId;
use super::device::Device;
use super::pairs::End;
use crate::protocol::Message;
use crate::{DeviceId, LocalNews, Refusal};

impl Plane {
    /// Lets others meet a shard. One in another network namespace is never told of any.
    pub(super) fn share(
        &mut self,
        client: ClientId,
        device: DeviceId,
        slot: Slot,
    ) -> Result<(), Refusal> {
        let shares = self.clients[client].peer.in_our_network;
        self.device(device)?.shards.loan(client, slot)?.shares = shares;
        if shares {
            let news = LocalNews::Addresses(self.addresses());
            self.clients.send(client, &Message::Local(device, slot, news), Vec::new());
        }
        Ok(())
    }

    /// Gives a shard and the one that it names rings, or tells it that there are none.
    pub(super) fn introduce(&mut self, client: ClientId, device: DeviceId, slot: Slot, ends: Ends) {
        let pair = self.pair(client, device, slot, ends);
        if pair.and_then(|pair| self.offer(pair)).is_none() {
            let refusal = Message::Local(device, slot, LocalNews::Refused(ends));
            self.clients.send(client, &refusal, Vec::new());
        }
    }

    /// Passes on that a shard has given its rings up.
    pub(super) fn part(&mut self, client: ClientId, device: DeviceId, slot: Slot, ends: Ends) {
        if let Some([ours, theirs]) = self.pair(client, device, slot, ends)
            && self.pairs.part([ours, theirs])
        {
            self.tell(theirs, LocalNews::Parted(theirs.towards(ours)), Vec::new());
        }
    }

    /// Ends the pairs of shards that have closed, and of addresses that are no longer reached.
    pub(super) fn review_pairs(&mut self) {
        let mut pairs = std::mem::take(&mut self.pairs);
        for [a, b] in pairs.remove(|end| !self.is_open(end) || !self.is_reached(end)) {
            for (ours, theirs) in [(a, b), (b, a)] {
                let news = if self.is_open(theirs) { LocalNews::Parted } else { LocalNews::Gone };
                if self.is_open(ours) {
                    self.tell(ours, news(ours.towards(theirs)), Vec::new());
                }
            }
        }
        self.pairs = pairs;
    }

    /// Follows a change to the devices.
    pub(super) fn review_addresses(&mut self) {
        self.review_pairs();
        let news = LocalNews::Addresses(self.addresses());
        for (&id, device) in &self.devices {
            for (&slot, loan) in device.shards.lent.iter().filter(|(_, loan)| loan.shares) {
                self.clients.send(loan.client, &Message::Local(id, slot, news.clone()), Vec::new());
            }
        }
    }

    /// The shard that asks, and the one that its packets would reach, if both share memory.
    fn pair(&self, client: ClientId, id: DeviceId, slot: Slot, ends: Ends) -> Option<[End; 2]> {
        let ours = End { client, device: id, slot, address: ends.ours };
        let own = self.devices.get(&id)?;
        // A link-local address means nothing on another link.
        let beside = |other: &&Device| {
            other.info.udp_port == own.info.udp_port && !ends.theirs.is_link_local()
        };
        let mut devices = [own].into_iter().chain(self.devices.values().filter(beside));
        let device = devices.find(|device| device.has_address(ends.theirs))?;
        let (client, slot) = (device.shards.lent.get(&ends.slot)?.client, ends.slot);
        let theirs = End { client, device: device.info.id, slot, address: ends.theirs };
        let alike = ends.ours.is_ipv4() == ends.theirs.is_ipv4();
        Some([ours, theirs]).filter(|pair| {
            alike && pair.iter().all(|&end| self.is_open(end) && self.is_reached(end))
        })
    }

    fn offer(&mut self, pair @ [a, b]: [End; 2]) -> Option<()> {
        let listens = |end: &End| self.clients[end.client].outbox.has_room_for_descriptors();
        let len = self.pairs.ring_len(pair).filter(|_| pair.iter().all(listens))?;
        let offers = match a == b {
            true => Offer::solo(len).map(|offer| vec![offer]),
            false => Offer::pair(len).map(Vec::from),
        };
        if let Err(error) = &offers
            && self.log.allow()
        {
            tracing::warn!("cannot make shared memory, so two programs will use UDP: {error}");
        }
        for ((ours, theirs), offer) in [(a, b), (b, a)].into_iter().zip(offers.ok()?) {
            self.tell(ours, LocalNews::Met(ours.towards(theirs), offer.side), offer.descriptors);
        }
        self.pairs.insert(pair, len);
        Some(())
    }

    fn is_open(&self, end: End) -> bool {
        let loan = self.devices.get(&end.device).and_then(|d| d.shards.lent.get(&end.slot));
        loan.is_some_and(|loan| loan.client == end.client && loan.shares)
    }

    fn is_reached(&self, end: End) -> bool {
        self.devices.get(&end.device).is_some_and(|device| device.has_address(end.address))
    }

    fn addresses(&self) -> Vec<Gid> {
        self.devices.values().flat_map(Device::addresses).collect()
    }

    fn tell(&mut self, end: End, news: LocalNews, descriptors: Vec<OwnedFd>) {
        self.clients.send(end.client, &Message::Local(end.device, end.slot, news), descriptors);
    }
}
