//! Which files the view has, and what they say.

use std::collections::BTreeMap;
use std::fmt::Display;

use rxe_core::Gid;
use serde::{Deserialize, Serialize};

use super::counters::{hardware_counters, port_counters};
use crate::DeviceInfo;
use crate::status::DeviceStatus;

/// The directories at the root.
pub(super) const TOP: [&str; 2] = ["sys", "dev"];
/// `gids` has this many files or a multiple, where the kernel has one for every index.
const GID_FILES: usize = 16;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Entry {
    Directory,
    File(String),
    Link(String),
}

/// Entries by their paths, so that a directory comes before what it holds.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Tree(pub(super) BTreeMap<String, Entry>);

impl Tree {
    pub(super) fn of(devices: &[DeviceStatus]) -> Self {
        let mut tree = Self::default();
        tree.add("sys/class/infiniband".into(), Entry::Directory);
        tree.file("sys/class/infiniband_verbs", "abi_version", 6);
        tree.node("rdma_cm");
        for device in devices {
            let directory = format!("sys/class/infiniband/{}", device.info.name);
            tree.device(&directory, &device.info);
            tree.port(&format!("{directory}/ports/1"), device);
        }
        tree
    }

    fn device(&mut self, at: &str, device: &DeviceInfo) {
        let (DeviceInfo { name, netdev, .. }, node) = (device, device.verbs_node());
        self.node(&node);
        self.file(&format!("sys/class/infiniband_verbs/{node}"), "ibdev", name);
        self.add(
            format!("{at}/device/net/{netdev}"),
            Entry::Link(format!("/sys/class/net/{netdev}")),
        );
        self.file(at, "device/numa_node", -1);
        self.file(at, "node_type", "1: CA");
        for file in ["node_desc", "hca_type", "board_id"] {
            self.file(at, file, "rxe");
        }
        self.file(at, "fw_ver", env!("CARGO_PKG_VERSION"));
        self.file(at, "hw_rev", "0x0");
        self.file(at, "node_guid", device.guid_text());
        self.file(at, "sys_image_guid", device.guid_text());
        self.file(at, "parent", netdev);
        self.file(at, "uevent", format_args!("NAME={name}"));
    }

    fn port(&mut self, at: &str, DeviceStatus { info, counters, .. }: &DeviceStatus) {
        for (file, text) in [
            ("state", if info.up { "4: ACTIVE" } else { "1: DOWN" }),
            ("phys_state", if info.up { "5: LinkUp" } else { "3: Disabled" }),
            ("rate", "100 Gb/sec (4X EDR)"),
            ("link_layer", "Ethernet"),
            ("cap_mask", "0x00010000"),
            ("lid", "0x0"),
            ("lid_mask_count", "0"),
            ("sm_lid", "0x0"),
            ("sm_sl", "0"),
            ("pkeys/0", "0xffff"),
            ("hw_counters/lifespan", "10"),
        ] {
            self.file(at, file, text);
        }
        for (name, value) in port_counters(counters) {
            self.file(at, &format!("counters/{name}"), value);
        }
        for (name, value) in hardware_counters(counters) {
            self.file(at, &format!("hw_counters/{name}"), value);
        }
        for directory in ["types", "ndevs"] {
            self.add(format!("{at}/gid_attrs/{directory}"), Entry::Directory);
        }
        for index in 0..info.gids.len().max(1).next_multiple_of(GID_FILES) {
            let gid = info.gids.get(index).copied().flatten();
            self.file(at, &format!("gids/{index}"), in_full(gid.unwrap_or_default()));
            if gid.is_some() {
                self.file(at, &format!("gid_attrs/types/{index}"), "RoCE v2");
                self.file(at, &format!("gid_attrs/ndevs/{index}"), &info.netdev);
            }
        }
    }

    /// Programs check only that a node is a character device that they may open.
    fn node(&mut self, name: &str) {
        self.add(format!("dev/infiniband/{name}"), Entry::Link("/dev/null".into()));
    }

    fn file(&mut self, directory: &str, name: &str, text: impl Display) {
        self.add(format!("{directory}/{name}"), Entry::File(format!("{text}\n")));
    }

    fn add(&mut self, path: String, entry: Entry) {
        if let Some((parent, _)) = path.rsplit_once('/')
            && !self.0.contains_key(parent)
        {
            self.add(parent.into(), Entry::Directory);
        }
        self.0.insert(path, entry);
    }
}

fn in_full(gid: Gid) -> String {
    std::net::Ipv6Addr::from(gid.0).segments().map(|group| format!("{group:04x}")).join(":")
}
