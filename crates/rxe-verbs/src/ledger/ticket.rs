//! The engine's id for a work request.

use rxe_core::limits::QUEUE_DEPTH;

const PLACE_BITS: u32 = 20;
const ACCOUNT_BITS: u32 = 21;

/// More than a queue's depth, because a poller keeps a place until it has emptied it.
pub(super) const PLACES: u32 = 1 << PLACE_BITS;
pub(super) const ACCOUNTS: u32 = 1 << ACCOUNT_BITS;
pub(super) const EPOCHS: u32 = 1 << (u64::BITS - ACCOUNT_BITS - PLACE_BITS);
const _: () = assert!(QUEUE_DEPTH.max < PLACES);

/// Says where a request's entry is: in which account, at which place, and since which of the
/// account's openings.
#[derive(Clone, Copy)]
pub(crate) struct Ticket(pub(crate) u64);

impl Ticket {
    /// The ticket for an account's place 0.
    pub(super) fn first(account: u32, epoch: u32) -> Self {
        Self((u64::from(epoch) << ACCOUNT_BITS | u64::from(account)) << PLACE_BITS)
    }

    /// Turns an account's [first](Self::first) ticket into that for `place`.
    #[inline]
    pub(super) fn at(self, place: u32) -> Self {
        Self(self.0 | u64::from(place))
    }

    #[inline]
    pub(super) fn place(self) -> u32 {
        self.0 as u32 % PLACES
    }

    #[inline]
    pub(super) fn account(self) -> u32 {
        (self.0 >> PLACE_BITS) as u32 % ACCOUNTS
    }

    #[inline]
    pub(super) fn epoch(self) -> u32 {
        (self.0 >> (ACCOUNT_BITS + PLACE_BITS)) as u32
    }
}
