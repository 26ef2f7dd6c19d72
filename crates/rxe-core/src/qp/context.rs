//! What the parts of a queue pair work with: its own constants, and its shard's shared resources.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::middles::Middles;
use super::{Attributes, QpKind, SharedState};
use crate::counters::{Counter, Counters};
use crate::event::Observer;
use crate::link::{Flow, Link, Run, SendError};
use crate::memory::{Accessor, Denied, KeyTable, Pd, Span};
use crate::path::Paths;
use crate::queue::{CompletionQueue, ReceiveQueue};
use crate::reorder::Pool;
use crate::wire::{Headers, Service};
use crate::{Mtu, Qpn, Srqn, Time};

/// How long to leave a link alone that had no room.
pub(crate) const BUSY_WAIT: Duration = Duration::from_micros(200);

/// What a queue pair is, as opposed to what it is doing.
pub(super) struct Identity {
    pub(super) qpn: Qpn,
    pub(super) kind: QpKind,
    pub(super) accessor: Accessor,
    pub(super) attributes: Attributes,
    pub(super) observer: Arc<dyn Observer>,
    pub(super) shared: Arc<SharedState>,
}

impl Identity {
    /// The way to the connected peer.
    #[inline]
    pub(super) fn flow(&self) -> Flow {
        Flow { route: self.attributes.route, slot: self.attributes.peer_qpn.slot() }
    }
}

/// A shared receive queue that XRC senders name by number.
#[derive(Clone)]
pub struct XrcQueue {
    /// The XRC domain, which its queue pairs have in place of a protection domain.
    pub domain: Pd,
    /// The receives.
    pub queue: Arc<ReceiveQueue>,
    /// Where they complete.
    pub cq: Arc<CompletionQueue>,
}

/// What all the queue pairs of a shard share.
pub(crate) struct Env {
    pub(crate) now: Time,
    pub(crate) port_mtu: Mtu,
    pub(crate) keys: KeyTable,
    pub(crate) xrc_queues: FxHashMap<Srqn, XrcQueue>,
    /// Whether to offer and accept the extension.
    pub(crate) extensions: bool,
    pub(crate) paths: Paths,
    pub(crate) pool: Pool,
    /// Room for the report of a NAK that is being sent.
    pub(crate) report: Vec<u8>,
    /// Whether a packet of the present turn must wait for room in a ring.
    pub(crate) found_ring_full: bool,
    pub(crate) counters: Counters,
}

/// Why a packet did not leave.
pub(super) enum Unsent {
    Link(SendError),
    Memory(Denied),
}

impl Env {
    /// A caller may have read its clock before it got the shard, and completions must not be
    /// stamped earlier than what came before them.
    #[inline]
    pub(crate) fn advance(&mut self, now: Time) {
        self.now = self.now.max(now);
    }

    /// Sends a packet whose payload `fill` supplies.
    #[inline]
    pub(super) fn send(
        &mut self,
        link: &mut impl Link,
        flow: &Flow,
        headers: &Headers,
        payload_len: u32,
        fill: impl FnOnce(&KeyTable, &mut [u8]) -> Result<(), Denied>,
    ) -> Result<(), Unsent> {
        let mut filled = Ok(());
        let write = |packet: &mut [u8]| {
            let payload = headers.encode(payload_len as usize, packet);
            if !payload.is_empty() {
                filled = fill(&self.keys, payload);
            }
            filled.is_ok()
        };
        if let Err(error) = link.send(flow, headers.packet_len(payload_len as usize), write) {
            self.refused(headers, error)?;
        }
        filled.map_err(Unsent::Memory)?;
        self.count_sent(1, payload_len);
        Ok(())
    }

    /// An unreliable packet for a ring that nobody reads is lost, as it would be at a full socket.
    /// Otherwise one stopped receiver would hold up a datagram queue pair's others.
    #[cold]
    fn refused(&mut self, headers: &Headers, error: SendError) -> Result<(), Unsent> {
        let reliable = headers.opcode.service().is_some_and(Service::is_reliable);
        if error == SendError::Stalled && !reliable {
            self.counters.count(Counter::SocketOverflows);
            return Ok(());
        }
        self.found_ring_full |= matches!(error, SendError::Full | SendError::Stalled);
        Err(Unsent::Link(error))
    }

    /// Sends a packet like `first` for each whole MTU of `source`, and returns how many left.
    /// Whatever stops the rest is for [`send`](Self::send) to find.
    #[inline]
    pub(super) fn send_run(
        &mut self,
        link: &mut impl Link,
        qp: &Identity,
        first: &Headers,
        source: impl FnOnce(&KeyTable) -> Option<Span<'_>>,
    ) -> u32 {
        let Some(source) = source(&self.keys) else { return 0 };
        let mtu = qp.attributes.mtu.bytes();
        let mut run = Middles::new(first, source, mtu as usize);
        let packets = run.packets();
        link.send_run(&qp.flow(), &mut run);
        let sent = (packets - run.packets()) as u32;
        self.count_sent(sent, mtu);
        sent
    }

    #[inline]
    pub(super) fn count_sent(&mut self, packets: u32, payload_len: u32) {
        self.counters.add(Counter::PacketsSent, packets.into());
        self.counters.add(Counter::BytesSent, u64::from(packets) * u64::from(payload_len));
    }
}
