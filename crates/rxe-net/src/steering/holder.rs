//! Who has a UDP port.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// Something that has a socket bound to a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    /// A process that the caller may inspect.
    Process {
        /// Its ID.
        pid: u32,
        /// Its name, which it chose itself.
        name: String,
        /// Whether a signal or a debugger has stopped it.
        stopped: bool,
    },
    /// No process can be seen to have the socket, and the `rdma_rxe` module is loaded.
    KernelRxe,
    /// The kernel, or a process that the caller may not inspect.
    Hidden {
        /// The user who made the socket.
        uid: u32,
    },
}

/// What holds UDP `port` in this network namespace, on any interface, as far as /proc tells.
pub fn port_holders(port: u16) -> Vec<Holder> {
    let tables =
        ["udp", "udp6"].map(|table| fs::read_to_string(format!("/proc/thread-self/net/{table}")));
    let sockets: BTreeMap<String, u32> =
        tables.iter().flatten().flat_map(|t| t.lines()).filter_map(|l| socket(l, port)).collect();
    if sockets.is_empty() {
        return Vec::new();
    }
    let mut unclaimed = sockets.clone();
    let mut holders = Vec::new();
    for directory in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Ok(pid) = directory.file_name().to_string_lossy().parse() else { continue };
        for fd in fs::read_dir(directory.path().join("fd")).into_iter().flatten().flatten() {
            let target = fs::read_link(fd.path()).unwrap_or_default();
            if let Some(target) = target.to_str().filter(|target| sockets.contains_key(*target)) {
                unclaimed.remove(target);
                holders.extend(process(pid));
            }
        }
    }
    let module = Path::new("/sys/module/rdma_rxe").exists();
    holders.extend(unclaimed.into_values().map(|uid| match uid {
        0 if module => Holder::KernelRxe,
        uid => Holder::Hidden { uid },
    }));
    holders.sort();
    holders.dedup();
    holders
}

/// If a line of /proc/net/udp is for `port`: the link that a descriptor for it has, and its user.
fn socket(line: &str, port: u16) -> Option<(String, u32)> {
    let fields: Vec<&str> = line.split_whitespace().collect();
    let bound = u16::from_str_radix(fields.get(1)?.rsplit_once(':')?.1, 16).ok()?;
    let (uid, inode) = (fields.get(7)?.parse().ok()?, fields.get(9)?);
    (bound == port).then(|| (format!("socket:[{inode}]"), uid))
}

fn process(pid: u32) -> Option<Holder> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    Some(Holder::Process { pid, name: name.to_owned(), stopped: rest.starts_with(['T', 't']) })
}
