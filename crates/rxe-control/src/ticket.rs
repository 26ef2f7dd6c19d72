//! What lets a program that root started reach its daemon after it has changed user.
//!
//! A daemon judges a connection to its usual address at once, by its credentials. A holder of a
//! ticket comes to a second address, the door, and shows the ticket's secret before its greeting.

use std::{env, fmt};

use serde::{Deserialize, Serialize};

use crate::Address;

/// Admits its holder to one daemon, as an ordinary user, for as long as that daemon runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub(crate) door: u64,
    pub(crate) secret: u128,
}

impl Ticket {
    /// The environment variable that carries it.
    pub const VARIABLE: &str = "RXE_TICKET";

    pub(crate) fn from_env() -> Option<Self> {
        let text = env::var(Self::VARIABLE).ok()?;
        let (door, secret) = text.split_once('-')?;
        let door = u64::from_str_radix(door, 16).ok()?;
        Some(Self { door, secret: u128::from_str_radix(secret, 16).ok()? })
    }

    pub(crate) fn door(&self) -> Address {
        Address::Abstract(format!("rxe/door/{:016x}", self.door))
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{:032x}", self.door, self.secret)
    }
}
