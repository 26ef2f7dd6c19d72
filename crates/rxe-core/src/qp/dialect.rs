//! What a requester knows its responder to understand.

use crate::wire::Marks;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    /// The extension is on offer, and no response has come yet.
    Offered,
    Extended,
    Standard,
}

impl Dialect {
    pub(super) fn new(offers: bool) -> Self {
        if offers { Self::Offered } else { Self::Standard }
    }

    /// Takes in the marks of a response. Every request before the first had the offer, so that one
    /// settles it.
    #[inline]
    pub(super) fn heard(&mut self, marks: Marks) {
        if *self == Self::Offered {
            *self = if marks.contains(Marks::RXE) { Self::Extended } else { Self::Standard };
        }
    }

    /// The marks of a request that would like to say `wanted`.
    #[inline]
    pub(super) fn marks(self, wanted: Marks) -> Marks {
        match self {
            Self::Offered => Marks::RXE,
            Self::Extended => wanted,
            Self::Standard => Marks::empty(),
        }
    }
}
