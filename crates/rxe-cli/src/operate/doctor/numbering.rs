//! The check that IPv4 packets keep the Identification which their ICRC covers.

use std::net::SocketAddr;
use std::time::Duration;

use rxe_net::Settings;
use rxe_net::probe::Numbering;

use super::Finding;

const CHECK: &str = "ip-id";
const HARM: &str = "rxe peers take such packets, but kernel rxe and adapters drop them";

/// Asks a peer that can tell. There is no finding if even single probes are lost.
pub fn examine(
    local: SocketAddr,
    peer: SocketAddr,
    patience: Duration,
    rounds: usize,
) -> Option<Finding> {
    let persist = |send: fn(_, _, _) -> std::io::Result<Numbering>| {
        let mut outcomes = (0..rounds).map(|_| send(local, peer, patience).ok());
        outcomes.find(|found| *found != Some(Numbering::Lost)).unwrap_or(Some(Numbering::Lost))
    };
    match persist(Numbering::of_one)? {
        Numbering::Lost => return None,
        Numbering::Changed => {
            let message = format!("something on the way changes each packet's IP ID: {HARM}");
            let fix = "exempt RoCE from whatever rewrites IP headers, or use IPv6";
            return Some(Finding::warning(CHECK, message, fix));
        }
        Numbering::Kept => {}
    }
    let settings = Settings::new(0, peer.port()).with_environment();
    let batches = settings.is_ok_and(|settings| settings.segmentation);
    let fix = "`sudo ethtool -K IF tx-udp-segmentation off`, or else set RXE_SEGMENTATION=off";
    Some(match batches.then(|| persist(Numbering::of_batch)).flatten() {
        None => Finding::ok(CHECK, "packets keep their IP IDs, and are sent one by one"),
        Some(Numbering::Kept) => Finding::ok(CHECK, "the packets of a batch keep their IP IDs"),
        Some(Numbering::Changed) => {
            let message = format!("a NIC or hypervisor renumbers the IP IDs of a batch: {HARM}");
            Finding::warning(CHECK, message, format!("{fix}, or use IPv6"))
        }
        Some(Numbering::Lost) => {
            Finding::problem(CHECK, "single packets arrive, but batches do not", fix)
        }
    })
}
