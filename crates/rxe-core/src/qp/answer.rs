//! The requests that have a response of their own: READ, the atomics, ATOMIC_WRITE and FLUSH.

use std::sync::atomic::{Ordering, fence};

use crate::failure::Refusal;
use crate::memory::{Access, Accessor, Denied, KeyTable};
use crate::wire::{AtomicEth, MAX_MESSAGE_LEN, Operation, Packet, Reth};

const FLUSH_GLOBAL: u8 = 0x01;
const FLUSH_WHOLE_REGION: u8 = 0x10;

/// What a request is to be answered with.
#[derive(Clone, Copy)]
pub(super) enum Answer {
    /// Memory, which is read as it is sent.
    Data(Accessor, Reth),
    /// The value that an atomic found.
    Original(u64),
    /// A READ response with no data.
    Done,
}

impl Answer {
    /// Checks a request against the key that it carries, and does what it asks.
    pub(super) fn execute(
        request: &Packet<'_>,
        by: Accessor,
        needed: Access,
        keys: &KeyTable,
    ) -> Result<Self, Refusal> {
        let (headers, operation) = (&request.headers, request.headers.opcode.operation());
        let mut target = headers.reth;
        let payload_len = if operation == Operation::AtomicWrite { 8 } else { 0 };
        if request.payload.len() != payload_len || target.length > MAX_MESSAGE_LEN {
            return Err(Refusal::Length);
        }
        let reach = |target| keys.remote(by, target, needed).map_err(Refusal::Access);
        let update = |address: u64, rkey, change: &dyn Fn(u64) -> Option<u64>| {
            let word = reach(Reth { address, rkey, length: 8 })?;
            if !address.is_multiple_of(8) || !word.is_aligned() {
                return Err(Refusal::Misaligned);
            }
            word.update(change).map_err(|fault| Refusal::Access(fault.into()))
        };
        let AtomicEth { address, rkey, operand, compare } = headers.atomic;

        match operation {
            Operation::CompareSwap => {
                update(address, rkey, &|old| (old == compare).then_some(operand))
                    .map(Self::Original)
            }
            Operation::FetchAdd => {
                update(address, rkey, &|old| Some(old.wrapping_add(operand))).map(Self::Original)
            }
            Operation::AtomicWrite => {
                let value = request.payload.try_into().ok().filter(|_| target.length == 8);
                let value = u64::from_ne_bytes(value.ok_or(Refusal::Length)?);
                update(target.address, target.rkey, &|_| Some(value)).map(|_| Self::Done)
            }
            Operation::Flush => {
                // No region can be registered as persistent.
                if headers.flush & 0x0f & !FLUSH_GLOBAL != 0 {
                    return Err(Refusal::Access(Denied::NotPersistent));
                }
                if headers.flush & FLUSH_WHOLE_REGION != 0 {
                    target.address = keys.start(target.rkey).map_err(Refusal::Access)?;
                    target.length = 0;
                }
                reach(target)?;
                fence(Ordering::SeqCst);
                Ok(Self::Done)
            }
            // An empty READ's key is not looked at.
            _ if target.length == 0 => Ok(Self::Data(by, target)),
            _ => reach(target).map(|_| Self::Data(by, target)),
        }
    }
}
