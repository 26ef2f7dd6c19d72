//! Gives each host a network namespace, with an interface that leads to the switch.

use std::fs::{self, File, OpenOptions};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

use nix::libc;
use nix::sched::{CloneFlags, setns, unshare};
use rxe_net::Wiring;
use rxe_net::interface::Interface;

use super::failure::Step;
use super::host::{Host, NETDEV};
use super::sys;

const BRIDGE: &str = "switch";
const OWN_NAMESPACE: &str = "/proc/thread-self/ns/net";
const LEAST_IPV6_MTU: u32 = 1280;
/// Enough for a burst to wait in while our switch is off the CPU.
const TAP_QUEUE_LEN: u32 = 16_384;

pub struct Network {
    mtu: u32,
    /// The switch's namespace.
    home: File,
    fabric: Fabric,
}

enum Fabric {
    /// The kernel's bridge, which carries batches whole and so is much the faster.
    Bridge(Wiring),
    /// A tap for each host so far, for our own switch.
    Taps(Vec<File>),
}

impl Network {
    /// Makes the present namespace the switch's.
    pub fn new(mtu: u32, with_taps: bool) -> io::Result<Self> {
        let home = File::open(OWN_NAMESPACE)?;
        if with_taps {
            return Ok(Self { mtu, home, fabric: Fabric::Taps(Vec::new()) });
        }
        prefer("ipv6/conf/default/disable_ipv6", "1");
        prefer("bridge/bridge-nf-call-iptables", "0");
        prefer("bridge/bridge-nf-call-ip6tables", "0");
        let mut wiring = Wiring::open()?;
        wiring.add_bridge(BRIDGE).trying_to("make a bridge, which takes the kernel's `bridge`")?;
        Ok(Self { mtu, home, fabric: Fabric::Bridge(wiring) })
    }

    /// Makes a host's namespace, and calls `inside` there once its link works.
    pub fn add<T>(&mut self, host: Host, inside: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        unshare(CloneFlags::CLONE_NEWNET).trying_to(format_args!("make the network of {host}"))?;
        self.connect(host).trying_to(format_args!("connect {host}"))?;
        let outcome = inside()?;
        setns(&self.home, CloneFlags::CLONE_NEWNET).trying_to("return to the switch")?;
        Ok(outcome)
    }

    /// The hosts' taps in order, or none if the bridge joins them.
    pub fn take_taps(&mut self) -> Vec<File> {
        match &mut self.fabric {
            Fabric::Bridge(_) => Vec::new(),
            Fabric::Taps(taps) => std::mem::take(taps),
        }
    }

    fn connect(&mut self, host: Host) -> io::Result<()> {
        // Addresses work at once, also after the link has been down. No router will ever answer.
        prefer("ipv6/conf/default/addr_gen_mode", "0");
        prefer("ipv6/conf/default/keep_addr_on_down", "1");
        prefer("ipv6/conf/all/accept_dad", "0");
        prefer("ipv6/conf/default/accept_dad", "0");
        prefer("ipv6/conf/default/accept_ra", "0");
        prefer("ipv6/conf/default/disable_ipv6", "0");
        let mut own = Wiring::open()?;
        own.bring_up("lo")?;
        match &mut self.fabric {
            Fabric::Taps(taps) => {
                taps.push(open_tap().trying_to("make a tap with /dev/net/tun")?);
                own.set_queue_len(NETDEV, TAP_QUEUE_LEN)?;
                configure(&mut own, host, self.mtu)
            }
            Fabric::Bridge(switch) => {
                let port = host.to_string();
                switch
                    .add_veth(&port, NETDEV, File::open(OWN_NAMESPACE)?.as_fd())
                    .trying_to("make a cable, which takes the kernel's `veth`")?;
                switch.set_mtu(&port, self.mtu)?;
                switch.bring_up(&port)?;
                configure(&mut own, host, self.mtu)?;
                // A port that already has its carrier forwards from the moment that it is added.
                await_link(|| switch.is_up(&port))?;
                switch.plug(&port, BRIDGE)
            }
        }
    }
}

fn open_tap() -> io::Result<File> {
    let mut options = OpenOptions::new();
    let tun = options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
    sys::make_tap(&tun, NETDEV).map(|()| tun)
}

fn configure(own: &mut Wiring, host: Host, mtu: u32) -> io::Result<()> {
    let mut addresses = vec![(host.ipv4(), 24)];
    let has_ipv6 = mtu >= LEAST_IPV6_MTU && Path::new("/proc/sys/net/ipv6").exists();
    addresses.extend(has_ipv6.then_some((host.ipv6(), 64)));
    own.set_mac(NETDEV, host.mac())?;
    own.set_mtu(NETDEV, mtu)?;
    own.bring_up(NETDEV)?;
    addresses.iter().try_for_each(|&(address, prefix)| own.add_address(NETDEV, address, prefix))?;
    // The kernel adds a link-local one.
    let count = addresses.len() + usize::from(has_ipv6);
    let works = |i: &Interface| i.name == NETDEV && i.up && i.addresses.len() >= count;
    await_link(|| Ok(Interface::all()?.iter().any(works)))
}

fn await_link(mut works: impl FnMut() -> io::Result<bool>) -> io::Result<()> {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !works()? {
        if Instant::now() > deadline {
            return Err(io::Error::other("its link did not come up in 30 s"));
        }
        thread::sleep(Duration::from_micros(500));
    }
    Ok(())
}

/// Changes a setting of the present namespace, if this kernel has it.
fn prefer(name: &str, value: &str) {
    _ = fs::write(format!("/proc/sys/net/{name}"), value);
}
