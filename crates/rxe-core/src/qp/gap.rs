//! A responder that waits for one packet: what it has told the requester, and what it keeps meanwhile.

use std::time::Duration;

use super::context::{Env, Identity};
use crate::reorder::{Held, MAX_DISTANCE, Reorder};
use crate::wire::{Headers, Marks, Operation, Packet, Report};
use crate::{Psn, Time};

/// How long a packet may wait for one that was merely slower. A stray from an earlier connection
/// must not lie in wait for its number to come up. Only a repair is known to take longer.
const MAX_REORDERING: Duration = Duration::from_millis(100);
const MAX_REPORT_LEN: u32 = 1024;

/// What the requester has been told about the expected packet.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Told {
    #[default]
    Nothing,
    Missing,
    NotReady,
}

#[derive(Default)]
pub(super) struct Gap {
    told: Told,
    /// Requests that came after it.
    early: Reorder,
    /// The PSN after the furthest of them, kept or not.
    reach: Psn,
}

impl Gap {
    /// Whether packets are simply arriving in order.
    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.told == Told::Nothing
    }

    pub(super) fn is_missing(&self) -> bool {
        self.told == Told::Missing
    }

    /// Takes a request that is ahead of the `expected` one, and says whether to send a NAK. Only the
    /// first earns one, unless the requester wants an `update`.
    #[inline]
    pub(super) fn keep(
        &mut self,
        request: &Packet<'_>,
        expected: Psn,
        update: bool,
        qp: &Identity,
        env: &mut Env,
    ) -> bool {
        let first = match self.told {
            // After an RNR NAK the requester sends everything again anyway.
            Told::NotReady => return false,
            told => told == Told::Nothing,
        };
        if first {
            (self.told, self.reach) = (Told::Missing, expected + 1);
        }
        let end = request.headers.psn.since(expected).saturating_add(span(&request.headers, qp));
        if (self.reach.since(expected)..=MAX_DISTANCE).contains(&end) {
            self.reach = expected + end;
        }
        self.early.keep(request, expected, env.now, &mut env.pool);
        first || update
    }

    /// Notes that the expected request has come, with these `marks`.
    pub(super) fn fill(&mut self, marks: Marks, env: &mut Env) {
        self.told = Told::Nothing;
        let stale = self.early.first_since().is_some_and(|since| env.now - since > MAX_REORDERING);
        if stale && !marks.contains(Marks::RESENT) {
            self.forget(env);
        }
    }

    pub(super) fn take(&mut self, expected: Psn, env: &mut Env) -> Option<Box<Held>> {
        self.early.take(expected, &mut env.pool)
    }

    /// Whether requests are still kept, behind another gap that must now be reported.
    pub(super) fn reopen(&mut self) -> bool {
        if !self.early.is_empty() {
            self.told = Told::Missing;
        }
        self.is_missing()
    }

    /// Notes that the expected request found no receive.
    pub(super) fn refuse(&mut self, env: &mut Env) {
        self.told = Told::NotReady;
        self.forget(env);
    }

    pub(super) fn forget(&mut self, env: &mut Env) {
        self.early.clear(&mut env.pool);
    }

    /// When the requester has been silent for so long that what is kept should be forgotten.
    #[inline]
    pub(super) fn deadline(&self) -> Time {
        self.early.deadline()
    }

    /// Writes what has arrived beyond the `expected` packet.
    pub(super) fn report(&self, expected: Psn, qp: &Identity, out: &mut Vec<u8>) {
        let reach =
            Some(self.reach.since(expected)).filter(|reach| (1..=MAX_DISTANCE).contains(reach));
        let kept = self.early.runs(expected, |headers| span(headers, qp));
        let limit = qp.attributes.mtu.bytes().min(MAX_REPORT_LEN);
        Report::write(reach.unwrap_or(1), kept, limit as usize, out);
    }
}

/// How many PSNs a request takes.
#[inline]
fn span(headers: &Headers, qp: &Identity) -> u32 {
    match headers.opcode.operation() {
        Operation::Read => qp.attributes.mtu.packets(headers.reth.length),
        _ => 1,
    }
}
