//! Compares what the two ends of a connection believe.

use std::collections::HashMap;

use rxe_check::Rule;
use rxe_check::run::{End, Finding, Half};
use rxe_core::Qpn;

/// The halves that wait for their other half, by their own end and its peer. Each is compared once,
/// so an end that connects again is not held to what its peer believed before.
#[derive(Default)]
pub struct Connections {
    senders: HashMap<(End, End), Half>,
    receivers: HashMap<(End, End), Half>,
}

impl Connections {
    pub fn sends(&mut self, sender: Half) -> Vec<Finding> {
        let Some(receiver) = self.receivers.remove(&(sender.peer, sender.own)) else {
            self.senders.insert((sender.own, sender.peer), sender);
            return Vec::new();
        };
        compare(&sender, &receiver)
    }

    pub fn receives(&mut self, receiver: Half) -> Vec<Finding> {
        let sender = self.senders.remove(&(receiver.peer, receiver.own));
        self.receivers.insert((receiver.own, receiver.peer), receiver);
        sender.map_or_else(Vec::new, |sender| self.sends(sender))
    }

    pub fn parted(&mut self, own: End, peer: End) {
        self.senders.remove(&(own, peer));
        self.receivers.remove(&(own, peer));
    }
}

fn compare(sender: &Half, receiver: &Half) -> Vec<Finding> {
    let (qpn, gid) = (Qpn::new(receiver.own.qpn), receiver.own.gid);
    let finding = |rule, own: String, theirs: String| Finding {
        rule,
        process: sender.process,
        object: format!("queue pair {}", Qpn::new(sender.own.qpn)),
        what: format!("its {own}, but queue pair {qpn} at {gid} has {theirs}"),
        site: "connected".into(),
        frames: sender.frames.clone(),
        tally: u32::MAX,
    };
    let psns = sender.psn.zip(receiver.psn).filter(|(own, theirs)| own != theirs);
    let mtus = Some((sender.mtu, receiver.mtu)).filter(|(own, theirs)| own != theirs);
    // Adapters take a depth of 0 for 1.
    let reads = sender.reads.zip(receiver.reads).filter(|&(own, theirs)| own > theirs.max(1));
    let findings = [
        psns.map(|(own, theirs)| {
            finding(Rule::PsnMismatch, format!("sq_psn is {own:#x}"), format!("rq_psn {theirs:#x}"))
        }),
        mtus.map(|(own, theirs)| {
            finding(Rule::MtuMismatch, format!("path MTU is {own}"), theirs.to_string())
        }),
        reads.map(|(own, theirs)| {
            let theirs = format!("max_dest_rd_atomic {theirs}");
            finding(Rule::ReadDepthMismatch, format!("max_rd_atomic is {own}"), theirs)
        }),
    ];
    findings.into_iter().flatten().collect()
}
