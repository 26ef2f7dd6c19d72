//! The attributes that take a queue pair from one state to the next.

use rxe_core::Psn;
use rxe_core::cm::DATAGRAM_QKEY;
use rxe_core::link::Route;
use rxe_core::memory::Access;
use rxe_core::qp::State::{Init, ReadyToReceive, ReadyToSend};
use rxe_core::qp::{self, Changes, QpKind};

use super::Id;
use super::state::State;
use crate::{Error, Qp};

impl Id {
    /// The changes that take a queue pair of this ID's to INIT, RTR or RTS.
    pub fn changes(&self, kind: QpKind, to: qp::State) -> Result<Changes, Error> {
        self.state()?.changes(kind, to)
    }

    /// Takes a new queue pair as far as it can go with no peer: to where receives can be posted,
    /// and with datagrams to where they can be sent too.
    pub fn prepare(&self, qp: &Qp) -> Result<(), Error> {
        let state = self.state()?;
        match qp.kind() {
            QpKind::Ud => state.make_ready(qp),
            kind => qp.modify(&state.changes(kind, Init)?),
        }
    }
}

impl State {
    /// INIT comes again because the peer's terms decide what it may do.
    pub(super) fn make_ready(&self, qp: &Qp) -> Result<(), Error> {
        [Init, ReadyToReceive, ReadyToSend]
            .into_iter()
            .try_for_each(|to| qp.modify(&self.changes(qp.kind(), to)?))
    }

    fn changes(&self, kind: QpKind, to: qp::State) -> Result<Changes, Error> {
        let (serves, issues) = self.depths;
        let responds = matches!(kind, QpKind::Rc | QpKind::XrcReceive);
        let requests = matches!(kind, QpKind::Rc | QpKind::XrcSend);
        let mut changes = Changes { state: Some(to), ..Changes::default() };
        if to == Init {
            (changes.pkey_index, changes.port) = (Some(0), Some(1));
        }
        match (kind, to, &self.terms) {
            (QpKind::Ud, Init, _) => changes.qkey = Some(DATAGRAM_QKEY),
            (QpKind::Ud, ReadyToReceive, _) => {}
            (QpKind::Ud, ReadyToSend, _) => changes.send_psn = Some(Psn::default()),
            (_, Init, _) => {
                let mut access = Access::REMOTE_WRITE;
                // Until the terms are known, the depths given later are what limits the peer.
                let reads = serves > 0 || self.terms.is_none();
                access
                    .set(Access::REMOTE_READ | Access::REMOTE_ATOMIC | Access::FLUSH_GLOBAL, reads);
                changes.access = Some(access);
            }
            (_, ReadyToReceive, Some(terms)) => {
                changes.route = Some(Route { hop_limit: 0, ..terms.path.route });
                changes.mtu = Some(terms.path.mtu);
                changes.peer_qpn = Some(terms.peer.qpn);
                changes.receive_psn = Some(terms.receive_psn);
                changes.max_peer_reads = responds.then_some(serves);
                changes.rnr_timer = responds.then_some(self.options.rnr_timer);
            }
            (_, ReadyToSend, Some(terms)) => {
                let timeout = self.options.ack_timeout.unwrap_or(terms.path.ack_timeout);
                changes.send_psn = Some(terms.send_psn);
                changes.timeout = (requests || responds).then_some(timeout);
                changes.retry_count = requests.then_some(terms.peer.retry_count);
                changes.rnr_retry = requests.then_some(terms.peer.rnr_retry_count);
                changes.max_reads = requests.then_some(issues);
            }
            (_, ReadyToReceive | ReadyToSend, None) => {
                return Err(Error::Cm("the peer has not described its queue pair yet"));
            }
            _ => return Err(Error::Cm("only INIT, RTR and RTS have attributes to fill in")),
        }
        Ok(changes)
    }
}
