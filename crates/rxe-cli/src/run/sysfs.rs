//! Generates the tree that `rxe-sysfs` shows as `/sys/class/infiniband` and `/dev/infiniband`.
//!
//! It holds only what stays true for a device's life. Programs ask the library for the rest.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::PathBuf;

use rxe_control::DeviceInfo;

use super::store::Store;

/// Entries for addresses that the interface gains while a program runs.
const SPARE_GIDS: usize = 16;

#[derive(Hash)]
enum Entry {
    File(String),
    Link(String),
}

/// Writes the view of `devices`, and returns its root.
pub fn generate(store: &Store, devices: &[DeviceInfo]) -> io::Result<PathBuf> {
    let mut entries: Vec<_> = devices.iter().flat_map(describe).collect();
    entries.push(("sys/class/infiniband_verbs/abi_version".into(), Entry::File("6".into())));
    entries.push(("dev/infiniband/rdma_cm".into(), Entry::Link("/dev/null".into())));

    let mut hasher = DefaultHasher::new();
    entries.hash(&mut hasher);
    let root = store.path(&format!("view-{:016x}", hasher.finish()));
    for (path, entry) in entries {
        match entry {
            Entry::File(text) => store.ensure_file(&root.join(path), (text + "\n").as_bytes())?,
            Entry::Link(target) => store.ensure_link(&root.join(path), &target)?,
        }
    }
    Ok(root)
}

fn describe(device: &DeviceInfo) -> Vec<(String, Entry)> {
    let DeviceInfo { name, netdev, .. } = device;
    let node = device.verbs_node();
    let path = |file: &str| format!("sys/class/infiniband/{name}/{file}");
    let file = |file: &str, text: &str| (path(file), Entry::File(text.to_owned()));
    let mut entries = vec![
        // Programs check only that the node is a character device that they may open.
        (format!("dev/infiniband/{node}"), Entry::Link("/dev/null".into())),
        (format!("sys/class/infiniband_verbs/{node}/ibdev"), Entry::File(name.clone())),
        (path(&format!("device/net/{netdev}")), Entry::Link(format!("/sys/class/net/{netdev}"))),
        file("device/numa_node", "-1"),
        file("node_type", "1: CA"),
        file("node_guid", &device.guid_text()),
        file("sys_image_guid", &device.guid_text()),
        file("parent", netdev),
        file("ports/1/link_layer", "Ethernet"),
        file("ports/1/pkeys/0", "0xffff"),
    ];
    for index in 0..device.gids.len() + SPARE_GIDS {
        entries.push(file(&format!("ports/1/gid_attrs/types/{index}"), "RoCE v2"));
        entries.push(file(&format!("ports/1/gid_attrs/ndevs/{index}"), netdev));
    }
    entries
}
