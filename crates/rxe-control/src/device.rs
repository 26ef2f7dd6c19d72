//! A device as its clients see it.

use rxe_core::{Gid, Mtu};
use serde::{Deserialize, Serialize};

/// Names a device for as long as its daemon runs. It is never used for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeviceId(pub u32);

/// A device and its one port, at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceInfo {
    /// Which device this is.
    pub id: DeviceId,
    /// Its name, such as `rxe0`.
    pub name: String,
    /// The name of its network interface.
    pub netdev: String,
    /// The index of that interface.
    pub ifindex: u32,
    /// The interface's hardware address.
    pub mac: [u8; 6],
    /// The largest IP packet that the interface carries.
    pub link_mtu: u32,
    /// Whether the interface is up and has a carrier.
    pub up: bool,
    /// Whether the interface is the loopback one.
    pub loopback: bool,
    /// The GID table, with holes where addresses were removed.
    pub gids: Vec<Option<Gid>>,
    /// The UDP port that the device receives on, and sends to.
    pub udp_port: u16,
    /// The receive buffer that each of its sockets was granted, in bytes.
    pub socket_buffer: u32,
}

impl DeviceInfo {
    /// The node GUID: the modified EUI-64 form of the hardware address.
    pub fn guid(&self) -> u64 {
        let [a, b, c, d, e, f] = self.mac;
        u64::from_be_bytes([a ^ 0x02, b, c, 0xff, 0xfe, d, e, f])
    }

    /// The GUID as sysfs and `ibv_devinfo` write it.
    pub fn guid_text(&self) -> String {
        [48, 32, 16, 0].map(|shift| format!("{:04x}", (self.guid() >> shift) as u16)).join(":")
    }

    /// What stands for its node under `/dev/infiniband`, for programs that look there.
    pub fn verbs_node(&self) -> String {
        format!("uverbs{}", self.id.0)
    }

    /// The GID for a program that names none: an IPv4 address, or else one that can be routed.
    pub fn usual_gid_index(&self) -> usize {
        let entries = self.gids.iter().enumerate();
        let ranks = entries.filter_map(|(index, gid)| {
            gid.map(|gid| (!gid.is_ipv4(), gid.is_link_local(), index == 0, index))
        });
        ranks.min().map_or(0, |(.., index)| index)
    }

    /// The largest path MTU that the interface carries.
    pub fn mtu(&self) -> Mtu {
        Mtu::for_link(self.link_mtu)
    }
}
