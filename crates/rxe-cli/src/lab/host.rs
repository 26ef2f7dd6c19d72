//! A host's number, and the names and addresses that follow from it.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

/// All namespaces share one table of neighbours, which by default holds 1024.
pub const MAX_HOSTS: u8 = 32;
/// Every host's interface.
pub const NETDEV: &str = "eth0";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Host(u8);

impl Host {
    pub const FIRST: Self = Self(1);

    /// The hosts of a lab of that size.
    pub fn all(count: u8) -> impl Iterator<Item = Self> {
        (1..=count).map(Self)
    }

    pub fn mac(self) -> [u8; 6] {
        [2, 0, 0, 0, 0, self.0]
    }

    pub fn ipv4(self) -> IpAddr {
        Ipv4Addr::new(192, 0, 2, self.0).into()
    }

    /// Host 10 is `::10`, as it is written, and not `::a`.
    pub fn ipv6(self) -> IpAddr {
        Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, (self.0 / 10 * 16 + self.0 % 10).into()).into()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "host{}", self.0)
    }
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, address) = (text.strip_prefix("host").unwrap_or(text), text.parse());
        let is_meant = |host: &Self| {
            number.parse() == Ok(host.0) || [Ok(host.ipv4()), Ok(host.ipv6())].contains(&address)
        };
        Self::all(MAX_HOSTS).find(is_meant).ok_or_else(|| {
            format!("expected a number from 1 to {MAX_HOSTS}, a name such as host2, or its address")
        })
    }
}

#[test]
fn a_host_is_known_by_its_number_its_name_and_its_addresses() {
    for text in ["12", "host12", "192.0.2.12", "2001:db8::12"] {
        assert_eq!(text.parse(), Ok(Host(12)), "{text}");
    }
    for text in ["", "0", "33", "host", "node1", "192.0.3.1"] {
        assert!(text.parse::<Host>().is_err(), "{text}");
    }
}
