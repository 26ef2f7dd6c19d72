//! Numbers on the wire, written out so that tests do not take the engine's word for them.

pub const SEND_FIRST: u8 = 0x00;
pub const SEND_MIDDLE: u8 = 0x01;
pub const SEND_LAST: u8 = 0x02;
pub const SEND_ONLY: u8 = 0x04;
pub const WRITE_FIRST: u8 = 0x06;
pub const WRITE_MIDDLE: u8 = 0x07;
pub const WRITE_LAST: u8 = 0x08;
pub const WRITE_ONLY: u8 = 0x0a;
pub const WRITE_ONLY_IMMEDIATE: u8 = 0x0b;
pub const READ: u8 = 0x0c;
pub const RESPONSE_FIRST: u8 = 0x0d;
pub const RESPONSE_MIDDLE: u8 = 0x0e;
pub const RESPONSE_LAST: u8 = 0x0f;
pub const RESPONSE_ONLY: u8 = 0x10;
pub const ACKNOWLEDGE: u8 = 0x11;
pub const ATOMIC_ACKNOWLEDGE: u8 = 0x12;
pub const FETCH_ADD: u8 = 0x14;
pub const SEND_ONLY_INVALIDATE: u8 = 0x17;
pub const FLUSH: u8 = 0x1c;
pub const ATOMIC_WRITE: u8 = 0x1d;

/// Added to the opcodes above.
pub const UC: u8 = 0x20;
pub const UD: u8 = 0x60;
pub const XRC: u8 = 0xa0;

pub const ACK: u8 = 0x1f;
/// Plus a timer code.
pub const RNR: u8 = 0x20;
pub const NAK_SEQUENCE: u8 = 0x60;
pub const NAK_INVALID: u8 = 0x61;
pub const NAK_ACCESS: u8 = 0x62;
pub const NAK_OPERATION: u8 = 0x63;

/// The usual path MTU, and a payload that fills it.
pub const MTU: usize = 1024;
pub const FULL: &[u8] = &[0x5a; MTU];
