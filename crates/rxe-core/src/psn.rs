//! Packet sequence numbers, and their wrap-around.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};

use serde::{Deserialize, Serialize};

const MASK: u32 = 0xff_ffff;
const HALF: u32 = 1 << 23;

/// A 24-bit packet sequence number. Arithmetic on it wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "u32", into = "u32")]
pub struct Psn(u32);

/// Where a PSN lies relative to the one expected next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// It was seen before.
    Duplicate,
    /// It is the next one.
    Expected,
    /// Packets before it are missing.
    Ahead,
}

impl Psn {
    /// Takes the low 24 bits of `number`.
    pub const fn new(number: u32) -> Self {
        Self(number & MASK)
    }

    /// The number.
    pub const fn get(self) -> u32 {
        self.0
    }

    /// How many steps forward lead from `earlier` to this PSN.
    #[doc(hidden)]
    pub const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & MASK
    }

    /// Half of the number space lies ahead of `expected`, and the rest behind it.
    #[doc(hidden)]
    pub const fn relative_to(self, expected: Self) -> Order {
        match self.since(expected) {
            0 => Order::Expected,
            1..HALF => Order::Ahead,
            _ => Order::Duplicate,
        }
    }
}

impl Add<u32> for Psn {
    type Output = Self;

    fn add(self, steps: u32) -> Self {
        Self::new(self.0.wrapping_add(steps))
    }
}

impl AddAssign<u32> for Psn {
    fn add_assign(&mut self, steps: u32) {
        *self = *self + steps;
    }
}

impl Sub<u32> for Psn {
    type Output = Self;

    fn sub(self, steps: u32) -> Self {
        Self::new(self.0.wrapping_sub(steps))
    }
}

impl From<u32> for Psn {
    fn from(number: u32) -> Self {
        Self::new(number)
    }
}

impl From<Psn> for u32 {
    fn from(psn: Psn) -> Self {
        psn.0
    }
}

impl fmt::Display for Psn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#08x}", self.0)
    }
}
