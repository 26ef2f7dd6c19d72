//! The local buffers of a work request.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// One buffer of a scatter/gather list, laid out as `ibv_sge`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Sge {
    /// Where it starts, in the region's addresses.
    pub address: u64,
    /// Its length. An empty buffer's key is not checked.
    pub length: u32,
    /// Its region.
    pub lkey: crate::Lkey,
}
