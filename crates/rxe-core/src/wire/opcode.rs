//! The one table of opcodes.

use std::fmt;

use bitflags::bitflags;

/// A transport service: the top three bits of an opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// Reliable connection.
    Rc = 0x00,
    /// Unreliable connection.
    Uc = 0x20,
    /// Unreliable datagram.
    Ud = 0x60,
    /// Extended reliable connection.
    Xrc = 0xa0,
}

impl Service {
    /// Whether requests are acknowledged and resent.
    pub const fn is_reliable(self) -> bool {
        matches!(self, Self::Rc | Self::Xrc)
    }
}

/// What a packet does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the specification's")]
pub enum Operation {
    Send,
    Write,
    Read,
    CompareSwap,
    FetchAdd,
    Flush,
    AtomicWrite,
    ReadResponse,
    Ack,
    AtomicAck,
    /// A congestion notification.
    Congestion,
    /// No operation has this opcode.
    Reserved,
}

impl Operation {
    /// Whether the packet travels from responder to requester.
    pub const fn is_response(self) -> bool {
        matches!(self, Self::ReadResponse | Self::Ack | Self::AtomicAck)
    }
}

/// A packet's place in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the specification's")]
pub enum Position {
    First,
    Middle,
    Last,
    Only,
}

impl Position {
    /// The position of a packet that starts its message, ends it, does both or does neither.
    pub const fn new(starts: bool, ends: bool) -> Self {
        match (starts, ends) {
            (true, false) => Self::First,
            (false, false) => Self::Middle,
            (false, true) => Self::Last,
            (true, true) => Self::Only,
        }
    }

    /// Whether the packet starts its message.
    pub const fn starts(self) -> bool {
        matches!(self, Self::First | Self::Only)
    }

    /// Whether the packet ends its message.
    pub const fn ends(self) -> bool {
        matches!(self, Self::Last | Self::Only)
    }
}

/// What the final packet of a SEND or WRITE may carry besides its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    /// Nothing.
    None,
    /// Immediate data.
    Immediate,
    /// A key to invalidate.
    Invalidate,
}

bitflags! {
    /// The extension headers that follow the BTH, in the order that they do.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(super) struct Extensions: u8 {
        const XRCETH = 1;
        const DETH = 1 << 1;
        const FETH = 1 << 2;
        const RETH = 1 << 3;
        const ATOMIC_ETH = 1 << 4;
        const AETH = 1 << 5;
        const ATOMIC_ACK_ETH = 1 << 6;
        /// ImmDt or IETH.
        const EXTRA = 1 << 7;
    }
}

impl Extensions {
    const fn len(self) -> u8 {
        const LENGTHS: [u8; 8] = [4, 8, 4, 16, 28, 4, 8, 4];
        let (mut bit, mut len) = (0, 0);
        while bit < LENGTHS.len() {
            len += (self.bits() >> bit & 1) * LENGTHS[bit];
            bit += 1;
        }
        len
    }
}

#[derive(Clone, Copy)]
struct Row {
    operation: Operation,
    position: Position,
    extra: Extra,
    extensions: Extensions,
    extensions_len: u8,
}

const fn row(code: u8) -> Row {
    use {Extensions as E, Operation::*, Position::*};
    const NONE: E = E::empty();

    let (operation, position, extra, extensions) = match code & 0x1f {
        0x00 => (Send, First, Extra::None, NONE),
        0x01 => (Send, Middle, Extra::None, NONE),
        0x02 => (Send, Last, Extra::None, NONE),
        0x03 => (Send, Last, Extra::Immediate, E::EXTRA),
        0x04 => (Send, Only, Extra::None, NONE),
        0x05 => (Send, Only, Extra::Immediate, E::EXTRA),
        0x06 => (Write, First, Extra::None, E::RETH),
        0x07 => (Write, Middle, Extra::None, NONE),
        0x08 => (Write, Last, Extra::None, NONE),
        0x09 => (Write, Last, Extra::Immediate, E::EXTRA),
        0x0a => (Write, Only, Extra::None, E::RETH),
        0x0b => (Write, Only, Extra::Immediate, E::RETH.union(E::EXTRA)),
        0x0c => (Read, Only, Extra::None, E::RETH),
        0x0d => (ReadResponse, First, Extra::None, E::AETH),
        0x0e => (ReadResponse, Middle, Extra::None, NONE),
        0x0f => (ReadResponse, Last, Extra::None, E::AETH),
        0x10 => (ReadResponse, Only, Extra::None, E::AETH),
        0x11 => (Ack, Only, Extra::None, E::AETH),
        0x12 => (AtomicAck, Only, Extra::None, E::AETH.union(E::ATOMIC_ACK_ETH)),
        0x13 => (CompareSwap, Only, Extra::None, E::ATOMIC_ETH),
        0x14 => (FetchAdd, Only, Extra::None, E::ATOMIC_ETH),
        0x16 => (Send, Last, Extra::Invalidate, E::EXTRA),
        0x17 => (Send, Only, Extra::Invalidate, E::EXTRA),
        0x1c => (Flush, Only, Extra::None, E::FETH.union(E::RETH)),
        0x1d => (AtomicWrite, Only, Extra::None, E::RETH),
        _ => (Reserved, Only, Extra::None, NONE),
    };
    let (operation, extensions) = match (code, operation) {
        (0x00..=0x2b, _) | (0xa0..=0xbf, ReadResponse | Ack | AtomicAck | Reserved) => {
            (operation, extensions)
        }
        (0x64 | 0x65, _) => (operation, extensions.union(E::DETH)),
        (0xa0..=0xbf, _) => (operation, extensions.union(E::XRCETH)),
        (0x81, _) => (Congestion, NONE),
        _ => (Reserved, NONE),
    };
    Row { operation, position, extra, extensions, extensions_len: extensions.len() }
}

static TABLE: [Row; 256] = {
    let mut table = [row(0); 256];
    let mut code = 0;
    while code < table.len() {
        table[code] = row(code as u8);
        code += 1;
    }
    table
};

/// The first byte of a packet, which says what it does and which headers it has.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Opcode(pub u8);

impl Opcode {
    /// A congestion notification packet's.
    pub const CNP: Self = Self(0x81);

    /// The opcode of a packet. `extra` counts only where it may be carried.
    #[inline]
    pub const fn new(service: Service, operation: Operation, at: Position, extra: Extra) -> Self {
        let step = match (at, extra) {
            (Position::First, _) => 0,
            (Position::Middle, _) => 1,
            (Position::Last, Extra::Immediate) => 3,
            (Position::Last, _) => 2,
            (Position::Only, Extra::Immediate) => 5,
            (Position::Only, _) => 4,
        };
        let code = match (operation, at, extra) {
            (Operation::Send, Position::Last, Extra::Invalidate) => 0x16,
            (Operation::Send, Position::Only, Extra::Invalidate) => 0x17,
            (Operation::Send, ..) => step,
            (Operation::Write, ..) => 0x06 + step,
            (Operation::Read, ..) => 0x0c,
            (Operation::ReadResponse, ..) => 0x0d + at as u8,
            (Operation::Ack, ..) => 0x11,
            (Operation::AtomicAck, ..) => 0x12,
            (Operation::CompareSwap, ..) => 0x13,
            (Operation::FetchAdd, ..) => 0x14,
            (Operation::Flush, ..) => 0x1c,
            (Operation::AtomicWrite, ..) => 0x1d,
            (Operation::Reserved, ..) => 0x1f,
            (Operation::Congestion, ..) => return Self::CNP,
        };
        Self(service as u8 | code)
    }

    /// The opcode of a message that is one packet with nothing extra.
    #[inline]
    pub const fn only(service: Service, operation: Operation) -> Self {
        Self::new(service, operation, Position::Only, Extra::None)
    }

    /// The service, if it is one that exists on RoCE.
    #[inline]
    pub const fn service(self) -> Option<Service> {
        match self.0 & 0xe0 {
            0x00 => Some(Service::Rc),
            0x20 => Some(Service::Uc),
            0x60 => Some(Service::Ud),
            0xa0 => Some(Service::Xrc),
            _ => None,
        }
    }

    /// What the packet does.
    #[inline]
    pub fn operation(self) -> Operation {
        self.row().operation
    }

    /// The packet's place in its message.
    #[inline]
    pub fn position(self) -> Position {
        self.row().position
    }

    /// What the packet carries besides its payload.
    #[inline]
    pub fn extra(self) -> Extra {
        self.row().extra
    }

    /// The length of the BTH and the extension headers together.
    #[inline]
    pub fn headers_len(self) -> usize {
        super::BTH_LEN + usize::from(self.row().extensions_len)
    }

    #[inline]
    pub(super) fn extensions(self) -> Extensions {
        self.row().extensions
    }

    #[inline]
    fn row(self) -> &'static Row {
        &TABLE[usize::from(self.0)]
    }
}

impl fmt::Debug for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#04x} ({:?} {:?})", self.0, self.operation(), self.position())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_opcode_in_use_is_rebuilt_from_its_description() {
        let mut in_use = 0;
        for opcode in (0..=255).map(Opcode) {
            let (Some(service), operation) = (opcode.service(), opcode.operation()) else {
                continue;
            };
            if operation != Operation::Reserved {
                assert_eq!(
                    Opcode::new(service, operation, opcode.position(), opcode.extra()),
                    opcode
                );
                in_use += 1;
            }
        }
        assert_eq!(in_use, 25 + 12 + 2 + 25);
    }
}
