//! The packets that a send request is cut into.

use std::ops::Range;

use zerocopy::IntoBytes;

use super::QpKind;
use super::context::{Env, Identity, Unsent};
use super::handle::Wqe;
use crate::completion::Notice;
use crate::link::{Flow, Link};
use crate::memory::{Denied, KeyTable};
use crate::queue::Entry;
use crate::wire::{AtomicEth, Deth, Extra, Headers, Marks, Opcode, Operation, Position, Reth};
use crate::work::{Remote, SendFlags, Sge, Target, Work};
use crate::{Mtu, Psn};

impl Entry<'_, Wqe> {
    #[inline]
    pub(super) fn sges(&self) -> &[Sge] {
        &self.list[..usize::from(self.value.sges)]
    }

    /// Fills `payload` from the message, starting `offset` bytes in.
    #[inline(always)]
    fn read(
        &self,
        keys: &KeyTable,
        qp: &Identity,
        offset: u32,
        payload: &mut [u8],
    ) -> Result<(), Denied> {
        if !self.value.inline {
            return keys.gather(qp.accessor.pd, self.sges(), offset, payload);
        }
        payload.copy_from_slice(&self.list.as_bytes()[offset as usize..][..payload.len()]);
        Ok(())
    }
}

impl Wqe {
    /// The offset and length of the bytes that packets `from..to` carry.
    #[inline]
    pub(super) fn bytes(&self, from: u64, to: u64, mtu: Mtu) -> (u32, u32) {
        let offset =
            |seq: u64| ((seq - self.first) * u64::from(mtu.bytes())).min(self.length.into()) as u32;
        (offset(from), offset(to) - offset(from))
    }

    /// Whether packet `seq` needs a receive at the peer.
    pub(super) fn claims_receive(&self, seq: u64) -> bool {
        match self.request.work {
            Work::Send(_) => seq == self.first,
            Work::Write { immediate, .. } => immediate.is_some() && seq + 1 == self.end,
            _ => false,
        }
    }
}

/// Writes a requester's packets.
#[derive(Clone, Copy)]
pub(super) struct Outgoing<'a> {
    pub(super) qp: &'a Identity,
    /// The PSN of packet 0.
    pub(super) origin: Psn,
    pub(super) marks: Marks,
}

impl Outgoing<'_> {
    #[inline(always)]
    pub(super) fn psn(&self, seq: u64) -> Psn {
        self.origin + seq as u32
    }

    /// Sends the request packet that covers `packets`: one, unless it is a READ's.
    #[inline]
    pub(super) fn emit(
        &self,
        entry: Entry<'_, Wqe>,
        packets: Range<u64>,
        wants_ack: bool,
        env: &mut Env,
        link: &mut impl Link,
    ) -> Result<(), Unsent> {
        let (qp, wqe, work) = (self.qp, entry.value, &entry.value.request.work);
        let (offset, bytes) = wqe.bytes(packets.start, packets.end, packet_size(qp));
        let mut headers = self.headers(wqe, packets);
        headers.ack_request = qp.kind.service().is_reliable() && (wants_ack || !work.pushes());
        let flow = match wqe.request.target {
            Target::Datagram { route, qpn, .. } => Flow { route, slot: qpn.slot() },
            _ => qp.flow(),
        };

        let has_payload = work.pushes() || matches!(work, Work::AtomicWrite { .. });
        env.send(link, &flow, &headers, if has_payload { bytes } else { 0 }, |keys, payload| {
            if let Work::AtomicWrite { value, .. } = work {
                payload.copy_from_slice(value);
                return Ok(());
            }
            entry.read(keys, qp, offset, payload)
        })
    }

    /// Sends some of the `packets` in the middle of a SEND or WRITE, and returns how many.
    #[inline(never)]
    pub(super) fn emit_middles(
        &self,
        entry: Entry<'_, Wqe>,
        packets: Range<u64>,
        env: &mut Env,
        link: &mut impl Link,
    ) -> u32 {
        let (qp, headers) = (self.qp, self.headers(entry.value, packets.start..packets.start + 1));
        let (offset, len) = entry.value.bytes(packets.start, packets.end, qp.attributes.mtu);
        // An inline request has no buffers in its list, so its packets are sent singly.
        env.send_run(link, qp, &headers, |keys| {
            keys.stretch(qp.accessor.pd, entry.sges(), offset, len)
        })
    }

    #[inline(always)]
    pub(super) fn headers(&self, wqe: &Wqe, packets: Range<u64>) -> Headers {
        let qp = self.qp;
        let (offset, bytes) = wqe.bytes(packets.start, packets.end, packet_size(qp));
        let position = match wqe.sliced {
            true => Position::Only,
            false => Position::new(packets.start == wqe.first, packets.end == wqe.end),
        };
        let mut headers =
            Headers::new(Opcode::default(), qp.attributes.peer_qpn, self.psn(packets.start));
        headers.marks = self.marks;
        if !wqe.request.work.pushes() {
            headers.marks.remove(Marks::ELASTIC);
        }
        let (operation, notice) = describe(wqe, offset, bytes, &mut headers);
        let extra;
        (extra, headers.extra) = match notice {
            Notice::None => (Extra::None, 0),
            Notice::Immediate(data) => (Extra::Immediate, data),
            Notice::Invalidate(rkey) => (Extra::Invalidate, rkey.0),
        };
        headers.opcode = Opcode::new(qp.kind.service(), operation, position, extra);
        headers.solicited = position.ends()
            && wqe.request.flags.contains(SendFlags::SOLICITED)
            && (operation == Operation::Send || extra == Extra::Immediate);
        match wqe.request.target {
            Target::Connected => {}
            Target::Xrc(srqn) => headers.srqn = srqn,
            Target::Datagram { qpn, qkey, .. } => {
                let qkey = if qkey >> 31 == 0 { qkey } else { qp.attributes.qkey };
                (headers.destination, headers.deth) = (qpn, Deth { qkey, source: qp.qpn });
            }
        }
        headers
    }
}

/// A datagram is never split; whether it fits the port is checked apart.
#[inline]
pub(super) fn packet_size(qp: &Identity) -> Mtu {
    if qp.kind == QpKind::Ud { Mtu::B4096 } else { qp.attributes.mtu }
}

/// Fills in the headers that name remote memory, for `bytes` bytes at `offset` in the message.
#[inline]
fn describe(wqe: &Wqe, offset: u32, bytes: u32, headers: &mut Headers) -> (Operation, Notice) {
    let reth = |Remote { address, rkey }, length| Reth {
        address: address.wrapping_add(offset.into()),
        rkey,
        length,
    };
    let atomic =
        |Remote { address, rkey }, operand, compare| AtomicEth { address, rkey, operand, compare };
    let operation = match wqe.request.work {
        Work::Send(notice) => return (Operation::Send, notice),
        Work::Write { remote, immediate } => {
            headers.reth = reth(remote, if wqe.sliced { bytes } else { wqe.length });
            return (Operation::Write, immediate.map_or(Notice::None, Notice::Immediate));
        }
        Work::Read { remote } => {
            headers.reth = reth(remote, bytes);
            Operation::Read
        }
        Work::CompareSwap { remote, compare, swap } => {
            headers.atomic = atomic(remote, swap, compare);
            Operation::CompareSwap
        }
        Work::FetchAdd { remote, add } => {
            headers.atomic = atomic(remote, add, 0);
            Operation::FetchAdd
        }
        Work::AtomicWrite { remote, .. } => {
            headers.reth = reth(remote, bytes);
            Operation::AtomicWrite
        }
        Work::Flush { remote, length, whole_region, placement } => {
            headers.reth = reth(remote, length);
            headers.flush = u8::from(whole_region) << 4 | placement & 0x0f;
            Operation::Flush
        }
        // These have no packets to describe.
        Work::Bind(_) | Work::Invalidate(_) => Operation::Reserved,
    };
    (operation, Notice::None)
}
