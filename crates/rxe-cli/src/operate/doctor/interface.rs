//! The checks of what else may take an interface's packets: a sibling, or the NIC itself.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;
use rxe_control::Escaped;
use rxe_core::link::ROCE_PORT;

use super::Finding;

/// Makes each interface answer and ask ARP for its own addresses alone.
pub const STRICT_ARP: &str =
    "`sudo sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2`";

pub fn examine(netdev: &str) -> impl Iterator<Item = Finding> + use<> {
    sibling(netdev).into_iter().chain(own_roce(netdev))
}

/// By default Linux answers ARP for any of its addresses on any interface.
fn sibling(netdev: &str) -> Option<Finding> {
    let subnets: Vec<_> = getifaddrs().ok()?.filter_map(Subnet::of).collect();
    let (ours, others): (Vec<_>, Vec<_>) = subnets.iter().partition(|s| s.netdev == netdev);
    let mut answering = others.iter().filter(|other| answers_for_all(&other.netdev));
    let (other, own) = answering
        .find_map(|other| Some((other, ours.iter().find(|own| other.contains(own.address))?)))?;
    let (netdev, other, address) = (Escaped(netdev), Escaped(&other.netdev), own.address);
    let message = format!(
        "{other} is on the subnet of {netdev} and answers ARP for {address} too, \
         so RoCE for that address may arrive on the wrong interface"
    );
    Some(Finding::warning("arp", message, STRICT_ARP))
}

struct Subnet {
    netdev: String,
    address: Ipv4Addr,
    mask: Ipv4Addr,
}

impl Subnet {
    fn of(entry: InterfaceAddress) -> Option<Self> {
        let no_arp = InterfaceFlags::IFF_NOARP | InterfaceFlags::IFF_LOOPBACK;
        let subnet = Self {
            // An address may have a label, such as eth0:1.
            netdev: entry.interface_name.split(':').next()?.into(),
            address: entry.address?.as_sockaddr_in()?.ip(),
            mask: entry.netmask?.as_sockaddr_in()?.ip(),
        };
        (entry.flags.contains(InterfaceFlags::IFF_RUNNING) && !entry.flags.intersects(no_arp))
            .then_some(subnet)
    }

    fn contains(&self, address: Ipv4Addr) -> bool {
        address & self.mask == self.address & self.mask
    }
}

fn answers_for_all(netdev: &str) -> bool {
    let setting = |name| {
        let of = |scope| read(&Path::new("/proc/sys/net/ipv4/conf").join(scope).join(name));
        of("all").max(of(netdev))
    };
    // The other values of `arp_ignore` answer only for the interface's own addresses, or never.
    matches!(&*setting("arp_ignore"), "0" | "3") && setting("arp_filter") == "0"
}

/// An adapter that does RoCE may keep the port's packets from the kernel.
fn own_roce(netdev: &str) -> Option<Finding> {
    let adapter = roce_adapter(&Path::new("/sys/class/net").join(netdev))?;
    let name = adapter.file_name()?.to_string_lossy();
    let bus_address = adapter.ancestors().nth(2)?.canonicalize().ok()?;
    let (netdev, name, bus_address) = (Escaped(netdev), Escaped(&name), bus_address.file_name()?);
    Some(Finding::warning(
        "adapter",
        format!(
            "the NIC of {netdev} does RoCE itself, as {name}, \
             and may take UDP port {ROCE_PORT} before the kernel sees it"
        ),
        format!(
            "use {name} and not rxe, or turn it off: `sudo devlink dev param set pci/{} \
             name enable_roce value false cmode driverinit`, then `devlink dev reload`",
            bus_address.display()
        ),
    ))
}

/// The RoCE device of an interface's NIC, or of one below it, as for a VLAN, a bond or a bridge.
fn roce_adapter(interface: &Path) -> Option<PathBuf> {
    // An iWARP adapter is an "RNIC", and uses TCP.
    let does_roce = |adapter: &PathBuf| {
        read(&adapter.join("node_type")).ends_with(": CA")
            && entries(&adapter.join("ports")).any(|p| read(&p.join("link_layer")) == "Ethernet")
    };
    let is_lower = |entry: &PathBuf| {
        entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"lower_"))
    };
    entries(&interface.join("device/infiniband"))
        .find(does_roce)
        .or_else(|| entries(interface).filter(is_lower).find_map(|lower| roce_adapter(&lower)))
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn read(file: &Path) -> String {
    fs::read_to_string(file).unwrap_or_default().trim().into()
}
