//! A stream of short messages, as it leaves: requests of one packet that are like the one before.
//!
//! They share their opcode and length, and so one batch and nearly all their headers. Each is
//! started as it is sent. The first that is in any way different is left to the requester.

use zerocopy::IntoBytes;

use super::State;
use super::context::Env;
use super::handle::Wqe;
use super::outgoing::Outgoing;
use super::requests::Requests;
use crate::completion::Notice;
use crate::icrc::Icrc;
use crate::link::{Link, Run};
use crate::memory::{KeyTable, Pd, Span};
use crate::queue::Entry;
use crate::wire::{Headers, Operation, Reth};
use crate::work::{SendFlags, Target, Work};

/// Sends up to `most` requests that are like the one last started, which has just been sent in one
/// packet, and returns how many.
#[inline(never)]
pub(super) fn emit(
    requests: &mut Requests,
    most: u32,
    outgoing: Outgoing<'_>,
    env: &mut Env,
    link: &mut impl Link,
) -> u32 {
    let (qp, next) = (outgoing.qp, requests.started());
    let undisturbed = !requests.is_doomed(next) && qp.attributes.state == State::ReadyToSend;
    let Some(Entry { value: eldest, .. }) = requests.get(next - 1).filter(|_| undisturbed) else {
        return 0;
    };
    let Some((operation, _)) = describe(eldest) else { return 0 };

    let headers = Headers {
        ack_request: qp.kind.service().is_reliable(),
        ..outgoing.headers(eldest, eldest.first..eldest.end)
    };
    let (length, keys, pd) = (eldest.length, &env.keys, qp.accessor.pd);
    let packet_len = headers.packet_len(length as usize);
    let mut run = Siblings {
        requests,
        outgoing,
        keys,
        pd,
        operation,
        headers,
        length,
        packet_len,
        left: most,
    };
    link.send_run(&qp.flow(), &mut run);
    let sent = most - run.left;
    env.count_sent(sent, length);
    sent
}

/// What a request does and where, if it is a plain SEND or WRITE that may have siblings.
#[inline(always)]
fn describe(wqe: &Wqe) -> Option<(Operation, Reth)> {
    let special = SendFlags::FENCE | SendFlags::SOLICITED;
    if wqe.request.flags.intersects(special) || !matches!(wqe.request.target, Target::Connected) {
        return None;
    }
    match wqe.request.work {
        Work::Send(Notice::None) => Some((Operation::Send, Reth::default())),
        Work::Write { remote, immediate: None } => Some((
            Operation::Write,
            Reth { address: remote.address, rkey: remote.rkey, length: wqe.length },
        )),
        _ => None,
    }
}

struct Siblings<'a> {
    requests: &'a mut Requests,
    outgoing: Outgoing<'a>,
    keys: &'a KeyTable,
    pd: Pd,
    operation: Operation,
    headers: Headers,
    length: u32,
    packet_len: usize,
    /// How many more the turn has room for.
    left: u32,
}

impl<'a> Siblings<'a> {
    /// Writes the next request's headers, and its payload if that is inline. Otherwise it returns
    /// where the payload is.
    #[inline(always)]
    fn begin(&mut self, packet: &mut [u8]) -> Option<Option<Span<'a>>> {
        let requests = &*self.requests;
        let wqe = requests.get(requests.started()).filter(|wqe| wqe.value.length == self.length)?;
        let (_, reth) =
            describe(wqe.value).filter(|(operation, _)| *operation == self.operation)?;
        (self.headers.psn, self.headers.reth) = (self.outgoing.psn(requests.assigned()), reth);
        let payload = self.headers.encode(self.length as usize, packet);
        match wqe.sges() {
            [buffer] => self.keys.buffer(self.pd, buffer).ok().map(Some),
            [] => {
                payload.copy_from_slice(&wqe.list.as_bytes()[..payload.len()]);
                Some(None)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn copy(&self, payload: Option<Span<'_>>, packet: &mut [u8]) -> bool {
        let start = self.headers.opcode.headers_len();
        payload.is_none_or(|bytes| bytes.read(&mut packet[start..][..bytes.len()]).is_ok())
    }

    /// Counts the next request as started.
    #[inline(always)]
    fn finish(&mut self) {
        self.requests.assign(1, false);
        self.left -= 1;
    }
}

impl Run for Siblings<'_> {
    #[inline]
    fn packets(&self) -> usize {
        self.left as usize
    }

    #[inline]
    fn packet_len(&self) -> usize {
        self.packet_len
    }

    #[inline]
    fn write_next(&mut self, packet: &mut [u8]) -> bool {
        let whole = self.begin(packet).is_some_and(|payload| self.copy(payload, packet));
        whole.then(|| self.finish()).is_some()
    }

    #[inline(always)]
    fn seal_next(&mut self, packet: &mut [u8], icrc: &Icrc, ipv4_id: u16) -> bool {
        let whole = match self.begin(packet) {
            None => false,
            // No pad lies between such a payload and the ICRC.
            Some(Some(payload)) if self.length.is_multiple_of(4) => {
                icrc.fill_and_seal(ipv4_id, packet, payload).is_ok()
            }
            Some(payload) => {
                self.copy(payload, packet).then(|| icrc.seal(ipv4_id, packet)).is_some()
            }
        };
        whole.then(|| self.finish()).is_some()
    }
}
