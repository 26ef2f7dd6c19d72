//! A datagram socket's queue pair on one device.

use std::collections::VecDeque;
use std::io::{IoSlice, IoSliceMut};
use std::net::SocketAddr;

use nix::errno::Errno;
use rxe_core::Qpn;
use rxe_core::cm::{DATAGRAM_QKEY, Path};
use rxe_core::completion::{Completion, Notice, Status};
use rxe_core::link::Route;
use rxe_core::memory::Access;
use rxe_core::qp::QpKind;
use rxe_core::wire::GRH_LEN;
use rxe_core::work::{Target, Work};
use rxe_runtime::cm::Id;

use super::wire;
use crate::memory::{Memory, total};
use crate::outbox::Outbox;
use crate::{Error, Result, Settings, Signal, Stack};

pub(super) struct Port {
    pub device: u32,
    /// The longest datagram, with its header. Each takes this much of a buffer.
    pub mtu: u32,
    /// Dropped before the memory that it receives into.
    outbox: Outbox,
    slots: Memory,
    pub arrived: VecDeque<Arrival>,
}

/// A datagram that waits in a slot.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub from: SocketAddr,
    pub len: usize,
    slot: u64,
    header: usize,
}

impl Port {
    pub fn new(
        stack: &Stack,
        id: &Id,
        path: &Path,
        settings: &Settings,
        signal: &Signal,
    ) -> Result<Self> {
        let (pd, mtu) = (stack.domain(path)?, path.mtu.bytes());
        let count = (settings.receive_buffer / mtu).min(settings.receive_queue);
        let outbox = Outbox::new(&pd, QpKind::Ud, settings, count, signal)?;
        id.prepare(&outbox.qp)?;
        let slots = Memory::new(&pd, count as usize * (GRH_LEN + mtu as usize), Access::empty())?;
        let port = Self { device: path.device.id, mtu, outbox, slots, arrived: VecDeque::new() };
        (0..count).try_for_each(|slot| port.expect(slot.into())).map(|()| port)
    }

    pub fn qpn(&self) -> Qpn {
        self.outbox.qp.qpn()
    }

    /// Takes in what has completed.
    pub fn update(&mut self) -> Result {
        let mut outcome = Ok(());
        if !self.outbox.cq.is_empty() {
            self.outbox.cq.clone().poll(usize::MAX, |completion| {
                outcome = outcome.clone().and_then(|()| self.complete(completion));
            })?;
        }
        outcome
    }

    pub fn has_room(&self) -> bool {
        self.outbox.room() >= self.mtu
    }

    pub fn send(&mut self, route: Route, qpn: Qpn, header: &[u8], parts: &[IoSlice<'_>]) -> Result {
        if !self.has_room() {
            return Err(Error::WOULD_BLOCK);
        }
        let target = Target::Datagram { route, qpn, qkey: DATAGRAM_QKEY };
        let payload = (parts, 0..total(parts));
        self.outbox.send((Work::Send(Notice::None), target), header, payload, self.mtu)
    }

    /// Copies what fits of a datagram.
    pub fn copy(&self, arrival: Arrival, parts: &mut [IoSliceMut<'_>]) {
        let at = self.start(arrival.slot) + GRH_LEN + arrival.header;
        self.slots.scatter(at, parts, 0..arrival.len);
    }

    /// Drops the oldest datagram.
    pub fn release(&mut self) -> Result {
        self.arrived.pop_front().map_or(Ok(()), |arrival| self.expect(arrival.slot))
    }

    fn complete(&mut self, Completion { id, status, kind, byte_len, .. }: Completion) -> Result {
        if status != Status::Success {
            let failure = self.outbox.qp.failure();
            let lost = || rxe_runtime::Error::DeviceLost.into();
            return Err(failure.map_or_else(lost, |why| Error::new(Errno::EIO, why)));
        }
        if !kind.is_receive() {
            self.outbox.finish(id);
            return Ok(());
        }
        let parsed = wire::parse_header(&self.slots.value(self.start(id) + GRH_LEN));
        let arrival = parsed.and_then(|(from, header)| {
            let len = (byte_len as usize).checked_sub(GRH_LEN + header)?;
            Some(Arrival { from, len, slot: id, header })
        });
        self.arrived.extend(arrival);
        if arrival.is_some() { Ok(()) } else { self.expect(id) }
    }

    fn expect(&self, slot: u64) -> Result {
        self.outbox.expect(slot, &[self.slots.sge(self.start(slot), GRH_LEN as u32 + self.mtu)])
    }

    fn start(&self, slot: u64) -> usize {
        slot as usize * (GRH_LEN + self.mtu as usize)
    }
}
