//! The checks of the way to a peer.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use rxe_control::{Client, Error, Escaped};
use rxe_core::Mtu;
use rxe_core::link::ROCE_PORT;
use rxe_net::interface::{Interface, leading_to};
use rxe_net::probe::{Echo, Obstacle, Prober};

use super::interface::{self, STRICT_ARP};
use super::knock::{self, Answers};
use super::{Finding, numbering};

/// The wait for each probe or knock. [`ROUNDS`] of both outlast the 3 s that ARP takes to fail.
const PATIENCE: Duration = Duration::from_millis(400);
const ROUNDS: usize = 5;

/// The way from an interface of this host to a peer.
struct Way {
    peer: SocketAddr,
    prober: Prober,
    interface: Interface,
}

pub fn examine(peer: &str, daemon: Option<(Client, Answers)>) -> Vec<Finding> {
    let way = match Way::find(peer) {
        Ok(way) => way,
        Err(finding) => return vec![finding],
    };
    let (ip, netdev) = (way.peer.ip(), &way.interface.name);
    let route = format!("the route to {ip} leaves by {}", Escaped(netdev));
    let offered = |(client, _): &(Client, Answers)| {
        client.devices().is_ok_and(|all| all.iter().any(|d| d.ifindex == way.interface.index))
    };
    let mut findings = vec![match &daemon {
        Some(daemon) if !offered(daemon) => {
            let fix = format!("rxe link add NAME --netdev {}", Escaped(netdev));
            Finding::problem("route", route + ", which has no RDMA device", fix)
        }
        _ => Finding::ok("route", route),
    }];
    let daemon = daemon.filter(offered);
    if daemon.is_none() {
        // The interfaces that have devices have been looked at already.
        findings.extend(interface::examine(netdev));
    }
    let plane = daemon.map_or_else(|| knock::stand_in(netdev), Ok);
    if let Err(error) = &plane {
        findings.push(Finding::error("peer", error));
    }
    findings.extend(way.examine(plane.ok().as_ref()).unwrap_or_else(|finding| vec![finding]));
    findings
}

impl Way {
    fn find(name: &str) -> Result<Self, Finding> {
        let problem = |message: String, fix| Finding::problem("route", message, fix);
        let bare = name.trim_matches(['[', ']']);
        let resolved = (bare, ROCE_PORT).to_socket_addrs().ok().and_then(|mut all| all.next());
        let mut peer = resolved.ok_or_else(|| {
            problem(
                format!("cannot resolve '{}'", Escaped(name)),
                "give an IP address, with no port",
            )
        })?;
        let ip = peer.ip().to_canonical();
        peer.set_ip(ip);
        if ip.is_multicast() || ip.is_unspecified() {
            return Err(problem(format!("{ip} is not one host"), "give the peer's own address"));
        }
        let prober = Prober::new(peer).map_err(|error| {
            let fix = match ip {
                IpAddr::V6(ip) if ip.is_unicast_link_local() => "write it as fe80::1%eth0",
                _ => "check the address, and `ip route`",
            };
            problem(format!("there is no route to {ip}: {error}"), fix)
        })?;
        let source = prober.local().ip();
        let interfaces = Interface::all()
            .map_err(|error| Finding::error("route", &Error::io("list interfaces")(error)))?;
        let scope = match peer {
            SocketAddr::V6(peer) => peer.scope_id(),
            SocketAddr::V4(_) => 0,
        };
        let owns = |i: &Interface| i.addresses.contains(&source) && [0, i.index].contains(&scope);
        // Several interfaces may have the source address, and then the route decides.
        let leading = leading_to(ip).ok().flatten();
        let owner = interfaces.into_iter().filter(owns).min_by_key(|i| Some(i.index) != leading);
        let interface = owner.ok_or_else(|| {
            problem(format!("no interface has the source address {source}"), "check `ip route`")
        })?;
        Ok(Self { peer, prober, interface })
    }

    /// The error is a finding that makes further checks pointless.
    fn examine(&self, plane: Option<&(Client, Answers)>) -> Result<Vec<Finding>, Finding> {
        let (ip, mut echo, mut answered) = (self.peer.ip(), None, false);
        for _ in 0..ROUNDS {
            if echo.is_none() {
                echo = self.prober.ask(None, PATIENCE).map_err(|o| self.blocked(o))?;
            }
            if let Some(echo @ Echo { intact: false, .. }) = echo {
                return Err(self.translated(echo));
            }
            if let Some(plane) = plane.filter(|_| !answered) {
                answered = knock::knock(plane, self.prober.local(), self.peer, PATIENCE)
                    .map_err(|error| Finding::error("peer", &error))?;
            }
        }
        if let Some(finding) = echo.filter(|_| !answered).and_then(|echo| self.detour(echo)) {
            return Err(finding);
        }
        let reached = match (echo, answered) {
            (_, true) => Finding::ok("peer", format!("{ip} answers on UDP port {ROCE_PORT}")),
            (Some(_), false) if plane.is_none() => {
                Finding::ok("peer", format!("packets reach {ip}; the way back was not tried"))
            }
            (Some(_), false) => Finding::problem(
                "peer",
                format!("packets reach {ip}, but a firewall stops those that it sends here"),
                format!("allow UDP port {ROCE_PORT} into this host and out of the peer"),
            ),
            (None, false) => {
                return Err(Finding::problem(
                    "peer",
                    format!("nothing comes back from {ip}: it is down, or a firewall drops RoCE"),
                    format!(
                        "allow UDP port {ROCE_PORT} both ways. If the peer is kernel rxe or an \
                         adapter, address translation on the way looks like this too"
                    ),
                ));
            }
        };
        let intact = Finding::ok("icrc", "packets arrive unchanged, so their ICRC holds");
        let mut findings = vec![reached, intact, self.path_mtu(echo.is_some())];
        if ip.is_ipv4() && echo.is_some_and(|echo| echo.checks_numbers) {
            findings.extend(numbering::examine(self.prober.local(), self.peer, PATIENCE, ROUNDS));
        }
        Ok(findings)
    }

    /// A device gets only what arrives on its own interface, at either end.
    fn detour(&self, echo: Echo) -> Option<Finding> {
        let (ip, netdev) = (self.peer.ip(), Escaped(&self.interface.name));
        let (message, place) = if echo.astray {
            let cause = "arrive there on another interface than the one that has that address";
            (format!("packets for {ip} {cause}"), "the peer")
        } else {
            let index = self.prober.return_interface().filter(|i| *i != self.interface.index)?;
            let other = Interface::all().ok()?.into_iter().find(|other| other.index == index)?;
            let other = Escaped(&other.name);
            (
                format!("packets from {ip} arrive on another interface, {other}, not {netdev}"),
                "this host",
            )
        };
        let routes = "see that the routes lead to the interface that has the address";
        let fix = match ip {
            IpAddr::V4(_) => format!(
                "if the two share a subnet, run {STRICT_ARP} on {place} and flush the other end's \
                 ARP cache; if not, {routes}"
            ),
            IpAddr::V6(_) => routes.into(),
        };
        Some(Finding::problem("peer", message, fix))
    }

    fn blocked(&self, obstacle: Obstacle) -> Finding {
        let (ip, allow) = (self.peer.ip(), format!("allow UDP port {ROCE_PORT} both ways"));
        let (message, fix) = match obstacle {
            Obstacle::LocalFirewall => (format!("this host's firewall stops RoCE to {ip}"), allow),
            Obstacle::Prohibited => (format!("a firewall refuses RoCE to {ip}"), allow),
            Obstacle::PortClosed => (
                format!("{ip} is up, but UDP port {ROCE_PORT} is closed there"),
                format!(
                    "start `rxe-daemon --netdev IF` on it; if that is running, {allow}, and run \
                     `rxe doctor` there, in case packets arrive on another interface"
                ),
            ),
            Obstacle::Unreachable | Obstacle::TooLong => (
                format!("{ip} is unreachable"),
                "check the address, and that the peer is up and on this network".into(),
            ),
        };
        Finding::problem("peer", message, fix)
    }

    fn translated(&self, echo: Echo) -> Finding {
        let (sent, seen) = (self.prober.local(), echo.source);
        let change = if (sent.ip(), sent.port()) == (seen.ip(), seen.port()) {
            format!("packets for {} are redirected or altered on the way", self.peer.ip())
        } else {
            format!("packets from {sent} arrive from {seen}")
        };
        Finding::problem(
            "icrc",
            format!("address translation breaks the ICRC: {change}"),
            format!(
                "exempt UDP port {ROCE_PORT} from NAT, use host networking for containers, \
                 or run RoCE through a tunnel"
            ),
        )
    }

    /// A peer that does not echo reveals only those limits that routers report.
    fn path_mtu(&self, echoes: bool) -> Finding {
        let passes = |&mtu: &Mtu| {
            let tries =
                (0..if echoes { ROUNDS } else { 1 }).map(|_| self.prober.ask(Some(mtu), PATIENCE));
            let mut telling = tries.filter(|outcome| *outcome != Ok(None));
            telling.next().map_or(!echoes, |outcome| outcome.is_ok())
        };
        let (ours, netdev) = (Mtu::for_link(self.interface.mtu), Escaped(&self.interface.name));
        let fix = "raise the MTU of every link on the way";
        match Mtu::ALL.into_iter().rev().filter(|&mtu| mtu <= ours).find(passes) {
            Some(mtu) if mtu == ours && echoes => {
                Finding::ok("mtu", format!("the path carries MTU {mtu}"))
            }
            Some(mtu) if mtu == ours => Finding::ok(
                "mtu",
                format!("no router objects to MTU {mtu} (only an rxe daemon can confirm it)"),
            ),
            Some(mtu) => Finding::problem(
                "mtu",
                format!("the path MTU is too small: it carries {mtu}, and {netdev} offers {ours}"),
                format!("{fix}, or `sudo ip link set {netdev} mtu {}`", link_mtu_for(mtu)),
            ),
            None => Finding::problem("mtu", "the path MTU is too small for any RoCE MTU", fix),
        }
    }
}

/// A link MTU that makes a device offer `mtu`: the usual one, if that does.
fn link_mtu_for(mtu: Mtu) -> u32 {
    if mtu == Mtu::for_link(1500) { 1500 } else { mtu.bytes() + 100 }
}
