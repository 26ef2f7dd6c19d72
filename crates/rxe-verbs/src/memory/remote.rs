//! A [`Remote`] as text and as bytes, for telling a peer.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Remote, Result, Rkey};

impl Remote {
    /// The address and then the key, big-endian, as RDMA's own headers and SRP have them.
    ///
    /// ```
    /// use rxe_verbs::{Remote, Rkey};
    ///
    /// let remote = Remote { address: 0x1000, rkey: Rkey(0x2a) };
    /// assert_eq!(remote.to_bytes(), [0, 0, 0, 0, 0, 0, 0x10, 0, 0, 0, 0, 0x2a]);
    /// assert_eq!(Remote::from_bytes(remote.to_bytes()), remote);
    /// ```
    pub fn to_bytes(self) -> [u8; 12] {
        let mut bytes = [0; 12];
        bytes[..8].copy_from_slice(&self.address.to_be_bytes());
        bytes[8..].copy_from_slice(&self.rkey.0.to_be_bytes());
        bytes
    }

    /// Undoes [`to_bytes`](Self::to_bytes).
    pub fn from_bytes([address @ .., a, b, c, d]: [u8; 12]) -> Self {
        Self { address: u64::from_be_bytes(address), rkey: Rkey(u32::from_be_bytes([a, b, c, d])) }
    }
}

/// One word, such as `0x1000,0x2a`, which parses back.
impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x},{:#x}", self.address, self.rkey.0)
    }
}

/// The numbers may be decimal too.
impl FromStr for Remote {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = |field: &str| match field.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => field.parse().ok(),
        };
        let parse = || {
            let (address, key) = text.trim().split_once(',')?;
            Some(Self { address: number(address)?, rkey: Rkey(number(key)?.try_into().ok()?) })
        };
        parse().ok_or_else(|| Error::invalid("a remote place is written ADDRESS,KEY"))
    }
}

#[test]
fn a_remote_place_parses_back_and_nothing_else_does() {
    let remote = Remote { address: u64::MAX, rkey: Rkey(42) };
    assert_eq!(remote.to_string(), "0xffffffffffffffff,0x2a");
    assert_eq!(format!("{remote}\n").parse::<Remote>().unwrap(), remote);
    assert_eq!("16,42".parse::<Remote>().unwrap(), Remote { address: 16, ..remote });
    for bad in ["", "1", "1,", "1,2,3", "1,0x100000000", "-1,2", "0x,1"] {
        assert_eq!(bad.parse::<Remote>().unwrap_err().kind(), crate::ErrorKind::InvalidInput);
    }
}
