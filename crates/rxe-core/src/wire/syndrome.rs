//! What an acknowledgement says.

use std::time::Duration;

/// The first byte of an AETH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    /// Everything up to and including the packet's PSN was executed. Holds the credit code.
    Ack(u8),
    /// The receiver was not ready for the packet with this PSN.
    Rnr(RnrTimer),
    /// The packet with this PSN is missing or was refused.
    Nak(Nak),
    /// A value with no meaning on RC.
    Reserved(u8),
}

impl Syndrome {
    /// An ACK that does not count credits.
    pub const ACK: Self = Self::Ack(0x1f);
}

impl Default for Syndrome {
    fn default() -> Self {
        Self::ACK
    }
}

impl From<u8> for Syndrome {
    fn from(byte: u8) -> Self {
        // The top bit is reserved, and so ignored.
        match byte & 0x7f {
            credits @ 0x00..=0x1f => Self::Ack(credits),
            timer @ 0x20..=0x3f => Self::Rnr(RnrTimer::new(timer)),
            0x60 => Self::Nak(Nak::Sequence),
            0x61 => Self::Nak(Nak::InvalidRequest),
            0x62 => Self::Nak(Nak::RemoteAccess),
            0x63 => Self::Nak(Nak::RemoteOperation),
            other => Self::Reserved(other),
        }
    }
}

impl From<Syndrome> for u8 {
    fn from(syndrome: Syndrome) -> Self {
        match syndrome {
            Syndrome::Ack(byte) | Syndrome::Reserved(byte) => byte,
            Syndrome::Rnr(timer) => 0x20 | timer.code(),
            Syndrome::Nak(nak) => nak as u8,
        }
    }
}

/// Why a request was not executed. All but the first end the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nak {
    /// A packet is missing.
    Sequence = 0x60,
    /// The request's form, order or length was wrong, or the queue pair does not allow it.
    InvalidRequest,
    /// The request's key, rights or range were wrong.
    RemoteAccess,
    /// The responder's own receive was faulty.
    RemoteOperation,
}

/// The five-bit code for how long a sender must wait for a receiver that was not ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RnrTimer(u8);

impl RnrTimer {
    /// Takes the low five bits of `code`.
    pub const fn new(code: u8) -> Self {
        Self(code & 0x1f)
    }

    /// The code.
    pub const fn code(self) -> u8 {
        self.0
    }

    /// The wait. In steps of 10 µs the codes run 1, 2, 3, 4, 6, 8, 12 and so on, with 0 the longest.
    pub const fn wait(self) -> Duration {
        let steps = match self.0 {
            0 => 1 << 16,
            1 => 1,
            code => (2 + code as u64 % 2) << (code / 2 - 1),
        };
        Duration::from_micros(10 * steps)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rnr_waits_follow_the_specified_table() {
        let micros =
            [0, 1, 2, 3, 4, 5, 12, 15, 30, 31].map(|c| RnrTimer::new(c).wait().as_micros());
        assert_eq!(micros, [655_360, 10, 20, 30, 40, 60, 640, 1920, 327_680, 491_520]);
    }
}
