//! Tells the journal what each end of a connection believes, for `rxe run` to compare.

use rxe_core::qp::{Attributes, Changes, QpKind, State};

use super::{Id, Ledger, Qp};
use crate::findings::Findings;
use crate::run::{End, Half, Record};
use crate::trace::Trace;
use crate::verb;

impl Ledger {
    /// Hears that `changes` have left a queue pair with the attributes `now`.
    pub fn modified(&self, id: Id, changes: &Changes, now: &Attributes) {
        self.with(|books, findings| {
            let Some(qp) = books.qps.get_mut(&id) else { return };
            qp.stopped = matches!(now.state, State::Error | State::SendError);
            if matches!(now.state, State::Reset | State::Error) {
                qp.part(findings);
                books.clear(id);
            } else if qp.made.kind != QpKind::Ud {
                qp.declare(changes, now, findings);
            }
        });
    }
}

impl Qp {
    fn declare(&mut self, changes: &Changes, now: &Attributes, findings: &Findings) {
        let kind = self.made.kind;
        let (record, psn, reads): (fn(Half) -> Record, _, _) = match *changes {
            Changes { receive_psn: Some(psn), .. } if kind != QpKind::XrcSend => {
                (Record::Receives, psn, changes.max_peer_reads)
            }
            Changes { send_psn: Some(psn), .. } if kind != QpKind::XrcReceive => {
                (Record::Sends, psn, changes.max_reads)
            }
            _ => return,
        };
        let own = End { gid: now.route.source, qpn: self.made.qpn.get() };
        let peer = End { gid: now.route.destination, qpn: now.peer_qpn.get() };
        self.ends = Some((own, peer));
        findings.record(&record(Half {
            own,
            peer,
            // An unreliable receiver takes up any PSN.
            psn: (kind != QpKind::Uc).then_some(psn.get()),
            mtu: 128 << now.mtu.code(),
            // Programs leave the connection manager's depths at anything if they never READ.
            reads: reads.filter(|_| verb::is("ibv_modify_qp")),
            process: std::process::id(),
            frames: Trace::here().frames(),
        }));
    }

    pub(super) fn part(&mut self, findings: &Findings) {
        if let Some((own, peer)) = self.ends.take() {
            findings.record(&Record::Parted { own, peer });
        }
    }
}
