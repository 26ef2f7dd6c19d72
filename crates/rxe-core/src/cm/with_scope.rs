//! For `#[serde(with)]` on a socket address, whose own compact form leaves out the IPv6 scope.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Writes the address, port and scope.
pub fn serialize<S: Serializer>(address: &SocketAddr, to: S) -> Result<S::Ok, S::Error> {
    let scope = if let SocketAddr::V6(address) = address { address.scope_id() } else { 0 };
    (address.ip(), address.port(), scope).serialize(to)
}

/// Reads what [`serialize`] wrote.
pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<SocketAddr, D::Error> {
    Ok(match Deserialize::deserialize(from)? {
        (IpAddr::V6(ip), port, scope) => SocketAddrV6::new(ip, port, 0, scope).into(),
        (ip, port, _) => (ip, port).into(),
    })
}
