//! The transport headers of a RoCEv2 packet: everything between the UDP header and the ICRC.

mod extension;
mod filler;
mod opcode;
mod packet;
mod syndrome;

pub use extension::{Marks, Report, Stretch};
pub use filler::{ACK_LEN, carry, fill, is_elastic, rider};
pub use opcode::{Extra, Opcode, Operation, Position, Service};
pub(crate) use packet::Template;
pub use packet::{Aeth, AtomicEth, Deth, Headers, Malformed, Packet, Reth};
pub use syndrome::{Nak, RnrTimer, Syndrome};

/// The length of the base transport header.
pub const BTH_LEN: usize = 12;
/// The length of the ICRC that ends every packet.
pub const ICRC_LEN: usize = 4;
/// The longest valid packet: an XRC WRITE Only with immediate data and a 4096-byte payload.
pub const MAX_PACKET_LEN: usize = BTH_LEN + 4 + 16 + 4 + 4096 + ICRC_LEN;
/// The longest message.
pub const MAX_MESSAGE_LEN: u32 = 1 << 31;
/// The only partition key: full membership of the default partition.
pub const DEFAULT_PKEY: u16 = 0xffff;
/// The room for a network header at the start of every datagram's receive buffer.
pub const GRH_LEN: usize = 40;
