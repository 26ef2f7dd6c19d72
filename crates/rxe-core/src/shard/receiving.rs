//! How a packet finds its queue pair.

use super::{Shard, schedule};
use crate::counters::Counter;
use crate::frame::Joined;
use crate::link::{Batch, Frame};
use crate::qp::Arrival;
use crate::sequel::{Rest, Sequel};
use crate::wire::{self, Extra, Opcode, Operation, Packet, Service};
use crate::{Qpn, Time, icrc};

/// A sender that asks for no ACK in this many bytes is not waiting for one.
const UNHURRIED_BYTES: usize = 128 << 10;

impl Shard {
    /// Checks and handles the packets of a batch. Whatever they call for is sent by the next
    /// [`transmit`](Self::transmit), so that one ACK answers them all.
    ///
    /// Returns whether any ended a one-sided request, which no application is told to poll for.
    #[inline]
    pub fn receive(&mut self, batch: Batch<'_>, now: Time) -> bool {
        self.env.advance(now);
        let (route, mut one_sided) = (batch.route, false);
        self.unasked += batch.bytes.len();
        let (mut packets, mut rider) = (icrc::verify_batch(batch), None);
        while let Some(verified) = rider.take().or_else(|| packets.next()) {
            let handled = verified.and_then(|(bytes, ipv4_id)| {
                let packet = Packet::parse(bytes)?;
                rider = wire::rider(bytes).map(|rider| Ok((rider, ipv4_id)));
                one_sided |= ends_unannounced(packet.headers.opcode);
                if packet.headers.ack_request || !expects_ack(packet.headers.opcode) {
                    self.unasked = 0;
                }
                self.handle(&Arrival { packet, route: &route, ipv4_id }, Rest::Batch(&mut packets))
            });
            if let Err(reason) = handled {
                self.env.counters.count(reason);
            }
        }
        if self.unasked >= UNHURRIED_BYTES {
            self.unhurried_at = now;
        }
        one_sided
    }

    /// The same for the packets of a frame.
    #[inline(never)]
    pub fn receive_frame(&mut self, frame: Frame<'_>, now: Time) -> bool {
        self.env.advance(now);
        let (route, mut one_sided) = (frame.route, false);
        let packets = Joined::parse(&frame).inspect_err(|&reason| self.env.counters.count(reason));
        let Ok(mut packets) = packets else { return false };
        while let Some(packet) = packets.next() {
            one_sided |= ends_unannounced(packet.headers.opcode);
            let arrival = Arrival { packet, route, ipv4_id: 0 };
            if let Err(reason) = self.handle(&arrival, Rest::Frame(&mut packets)) {
                self.env.counters.count(reason);
            }
        }
        one_sided
    }

    /// Handles a packet, and as many of the `rest` as only continue it.
    #[inline(always)]
    fn handle<'b>(&mut self, arrival: &Arrival<'b>, rest: Rest<'_, 'b>) -> Result<(), Counter> {
        self.env.counters.count(Counter::PacketsReceived);
        self.env.counters.add(Counter::BytesReceived, arrival.packet.payload.len() as u64);
        self.dispatch(arrival)?;
        if let Some(sequel) = Sequel::of(&arrival.packet, rest) {
            self.deliver_sequel(sequel);
        }
        Ok(())
    }

    /// When a sender last showed that it was not waiting for this end.
    #[inline]
    pub fn unhurried_at(&self) -> Time {
        self.unhurried_at
    }

    #[inline(always)]
    fn dispatch(&mut self, arrival: &Arrival<'_>) -> Result<(), Counter> {
        let (opcode, qpn) = (arrival.packet.headers.opcode, arrival.packet.headers.destination);
        if opcode.service().is_none() {
            if opcode != Opcode::CNP {
                return Err(Counter::UnknownOpcode);
            }
            if let Some(qp) = self.qps.get_mut(&qpn.index()).filter(|_| qpn.slot() == self.slot) {
                qp.slow_down(arrival.route, &mut self.env);
            }
            return Err(Counter::Congestion);
        }
        match qpn.slot() == self.slot {
            true => self.deliver(qpn.index(), arrival),
            false => self.deliver_to_group(arrival),
        }
    }

    #[inline(always)]
    fn deliver(&mut self, index: u16, arrival: &Arrival<'_>) -> Result<(), Counter> {
        let qp = self.qps.get_mut(&index).ok_or(Counter::UnknownQp)?;
        qp.receive(arrival, &mut self.env)?;
        schedule(qp, index, &mut self.ready);
        Ok(())
    }

    #[inline(never)]
    fn deliver_sequel(&mut self, sequel: Sequel<'_, '_>) {
        let (qpn, len) = (sequel.leader.headers.destination, sequel.leader.payload.len());
        let Some(qp) = self.qps.get_mut(&qpn.index()).filter(|_| qpn.slot() == self.slot) else {
            return;
        };
        let packets = u64::from(qp.receive_sequel(sequel, &self.env).unwrap_or(0));
        self.env.counters.add(Counter::PacketsReceived, packets);
        self.env.counters.add(Counter::BytesReceived, packets * len as u64);
    }

    #[inline(never)]
    fn deliver_to_group(&mut self, arrival: &Arrival<'_>) -> Result<(), Counter> {
        let groups = std::mem::take(&mut self.groups);
        let members = groups
            .get(&arrival.route.destination)
            .filter(|_| arrival.packet.headers.destination == Qpn::MULTICAST);
        let delivered = members.map_or(Err(Counter::UnknownQp), |members| {
            let deliver = |&index: &u16| {
                let withheld = self.echoes.withholds(arrival, Qpn::from_parts(self.slot, index));
                if withheld { Ok(()) } else { self.deliver(index, arrival) }
            };
            members.iter().map(deliver).fold(Ok(()), Result::and)
        });
        self.groups = groups;
        delivered
    }
}

#[inline]
fn expects_ack(opcode: Opcode) -> bool {
    opcode.service().is_some_and(Service::is_reliable) && !opcode.operation().is_response()
}

/// Whether a packet ends a request that completes no receive.
#[inline]
fn ends_unannounced(opcode: Opcode) -> bool {
    let operation = opcode.operation();
    opcode.position().ends()
        && opcode.extra() == Extra::None
        && operation != Operation::Send
        && !operation.is_response()
}
