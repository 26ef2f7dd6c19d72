//! The answers about the objects that processes have on a device.

use std::collections::HashMap;

use rxe_control::inventory::{Holdings, IdRecord, Number, Object, Stage};
use rxe_core::Qpn;
use rxe_core::qp::State;

use super::message::Attributes;
use super::sys::*;
use crate::verbs::PORT;

/// The kernel's type of the connection manager's queue pair.
const GSI: u8 = 1;
/// A shared receive queue names this many of its queue pairs, which is more than `rdma` prints.
const MAX_SHARERS: usize = 128;

/// A kind of object.
pub struct Kind {
    name: &'static str,
    command: u16,
    table: [u16; 2],
    rows: fn(&Holdings) -> Vec<Attributes>,
}

#[rustfmt::skip]
const KINDS: [Kind; 7] = [
    Kind { name: "pd", command: RDMA_NLDEV_CMD_RES_PD_GET, rows: pds,
        table: [RDMA_NLDEV_ATTR_RES_PD, RDMA_NLDEV_ATTR_RES_PD_ENTRY] },
    Kind { name: "cq", command: RDMA_NLDEV_CMD_RES_CQ_GET, rows: cqs,
        table: [RDMA_NLDEV_ATTR_RES_CQ, RDMA_NLDEV_ATTR_RES_CQ_ENTRY] },
    Kind { name: "qp", command: RDMA_NLDEV_CMD_RES_QP_GET, rows: qps,
        table: [RDMA_NLDEV_ATTR_RES_QP, RDMA_NLDEV_ATTR_RES_QP_ENTRY] },
    Kind { name: "cm_id", command: RDMA_NLDEV_CMD_RES_CM_ID_GET, rows: ids,
        table: [RDMA_NLDEV_ATTR_RES_CM_ID, RDMA_NLDEV_ATTR_RES_CM_ID_ENTRY] },
    Kind { name: "mr", command: RDMA_NLDEV_CMD_RES_MR_GET, rows: mrs,
        table: [RDMA_NLDEV_ATTR_RES_MR, RDMA_NLDEV_ATTR_RES_MR_ENTRY] },
    Kind { name: "ctx", command: RDMA_NLDEV_CMD_RES_CTX_GET, rows: contexts,
        table: [RDMA_NLDEV_ATTR_RES_CTX, RDMA_NLDEV_ATTR_RES_CTX_ENTRY] },
    Kind { name: "srq", command: RDMA_NLDEV_CMD_RES_SRQ_GET, rows: srqs,
        table: [RDMA_NLDEV_ATTR_RES_SRQ, RDMA_NLDEV_ATTR_RES_SRQ_ENTRY] },
];

impl Kind {
    pub fn listed_by(command: u16) -> Option<Self> {
        KINDS.into_iter().find(|kind| kind.command == command)
    }

    /// A message for each object.
    pub fn list(&self, head: &Attributes, all: &[Holdings]) -> Vec<Attributes> {
        self.rows(all).map(|row| head.clone().table(self.table, [row])).collect()
    }

    fn rows(&self, all: &[Holdings]) -> impl Iterator<Item = Attributes> {
        let owned = all.iter().flat_map(|process| {
            let rows = (self.rows)(process).into_iter();
            rows.map(|row| row.u32(RDMA_NLDEV_ATTR_RES_PID, process.pid))
        });
        let daemons = (self.command == RDMA_NLDEV_CMD_RES_QP_GET).then(|| {
            let row = qp(Qpn::CM, GSI, State::ReadyToSend as u8, 0);
            row.text(RDMA_NLDEV_ATTR_RES_KERN_NAME, "rxe-daemon")
        });
        daemons.into_iter().chain(owned)
    }
}

/// How many there are of each kind.
pub fn summary(head: Attributes, all: &[Holdings]) -> Attributes {
    let rows = KINDS.iter().map(|kind| {
        Attributes::default()
            .text(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME, kind.name)
            .u64(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_CURR, kind.rows(all).count() as u64)
    });
    head.table([RDMA_NLDEV_ATTR_RES_SUMMARY, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY], rows)
}

impl Attributes {
    /// Names one of a process's objects by a number that no other process's has.
    fn object(self, kind: u16, process: &Holdings, Number(number): Number) -> Self {
        let listed = (number != 0).then(|| u32::from(process.serial) << 16 | u32::from(number));
        self.maybe(listed, |row, number| row.u32(kind, number))
    }
}

/// A row for each object that `describe` adds to, which starts with its number as `kind`.
fn rows(
    process: &Holdings,
    kind: u16,
    describe: impl Fn(Attributes, Number, Object) -> Option<Attributes>,
) -> Vec<Attributes> {
    let row = |&(number, object)| {
        describe(Attributes::default().object(kind, process, number), number, object)
    };
    process.objects.iter().filter_map(row).collect()
}

/// The objects that depend on each object.
fn users(process: &Holdings) -> HashMap<Number, Vec<Object>> {
    let mut users = HashMap::<_, Vec<_>>::new();
    for &(_, object) in &process.objects {
        let used = match object {
            Object::Mr { pd, .. } => vec![pd],
            Object::Srq { pd, xrc_cq } => vec![pd, xrc_cq.unwrap_or_default()],
            Object::Qp { pd, cqs: [send, receive], srq, .. } => vec![pd, send, receive, srq],
            _ => Vec::new(),
        };
        used.into_iter().for_each(|number| users.entry(number).or_default().push(object));
    }
    users
}

fn contexts(process: &Holdings) -> Vec<Attributes> {
    rows(process, RDMA_NLDEV_ATTR_RES_CTXN, |row, _, object| {
        (object == Object::Context).then_some(row)
    })
}

fn pds(process: &Holdings) -> Vec<Attributes> {
    let users = users(process);
    rows(process, RDMA_NLDEV_ATTR_RES_PDN, |row, number, object| {
        let Object::Pd { context } = object else { return None };
        let count = users.get(&number).map_or(0, Vec::len);
        let row = row.u64(RDMA_NLDEV_ATTR_RES_USECNT, count as u64);
        Some(row.object(RDMA_NLDEV_ATTR_RES_CTXN, process, context))
    })
}

fn cqs(process: &Holdings) -> Vec<Attributes> {
    let users = users(process);
    rows(process, RDMA_NLDEV_ATTR_RES_CQN, |row, number, object| {
        let Object::Cq { context, entries } = object else { return None };
        let row = row
            .u32(RDMA_NLDEV_ATTR_RES_CQE, entries)
            .u64(RDMA_NLDEV_ATTR_RES_USECNT, users.get(&number).map_or(0, Vec::len) as u64);
        Some(row.object(RDMA_NLDEV_ATTR_RES_CTXN, process, context))
    })
}

fn mrs(process: &Holdings) -> Vec<Attributes> {
    rows(process, RDMA_NLDEV_ATTR_RES_MRN, |row, _, object| {
        let Object::Mr { pd, length } = object else { return None };
        let row = row.u64(RDMA_NLDEV_ATTR_RES_MRLEN, length);
        Some(row.object(RDMA_NLDEV_ATTR_RES_PDN, process, pd))
    })
}

fn srqs(process: &Holdings) -> Vec<Attributes> {
    let users = users(process);
    rows(process, RDMA_NLDEV_ATTR_RES_SRQN, |row, number, object| {
        let Object::Srq { pd, xrc_cq } = object else { return None };
        let sharers = users.get(&number).into_iter().flatten().filter_map(|user| {
            let Object::Qp { qpn, .. } = user else { return None };
            Some(Attributes::default().u32(RDMA_NLDEV_ATTR_RES_LQPN, qpn.get()))
        });
        let row = row
            .u8(RDMA_NLDEV_ATTR_RES_TYPE, xrc_cq.is_some().into())
            .object(RDMA_NLDEV_ATTR_RES_PDN, process, pd)
            .object(RDMA_NLDEV_ATTR_RES_CQN, process, xrc_cq.unwrap_or_default());
        let table = [RDMA_NLDEV_ATTR_RES_QP, RDMA_NLDEV_ATTR_RES_QP_ENTRY];
        Some(row.table(table, sharers.take(MAX_SHARERS)))
    })
}

fn qps(process: &Holdings) -> Vec<Attributes> {
    let listed = process.objects.iter().filter_map(|&(_, object)| match object {
        Object::Qp { qpn, pd, send_psn, receive_psn, .. } => {
            Some((qpn, (pd, send_psn, receive_psn)))
        }
        _ => None,
    });
    let listed: HashMap<_, _> = listed.collect();
    let rows = process.qps.iter().map(|(qpn, record)| {
        let (pd, send_psn, receive_psn) = listed.get(qpn).copied().unwrap_or_default();
        qp(*qpn, record.kind, record.state, send_psn)
            .object(RDMA_NLDEV_ATTR_RES_PDN, process, pd)
            .maybe(record.peer, |row, (_, peer)| {
                row.u32(RDMA_NLDEV_ATTR_RES_RQPN, peer.get())
                    .u32(RDMA_NLDEV_ATTR_RES_RQ_PSN, receive_psn)
            })
    });
    rows.collect()
}

fn qp(qpn: Qpn, kind: u8, state: u8, send_psn: u32) -> Attributes {
    Attributes::default()
        .u32(RDMA_NLDEV_ATTR_PORT_INDEX, PORT.into())
        .u32(RDMA_NLDEV_ATTR_RES_LQPN, qpn.get())
        .u8(RDMA_NLDEV_ATTR_RES_TYPE, kind)
        .u8(RDMA_NLDEV_ATTR_RES_STATE, state)
        .u32(RDMA_NLDEV_ATTR_RES_SQ_PSN, send_psn)
}

fn ids(process: &Holdings) -> Vec<Attributes> {
    let row = |&IdRecord { number, space, stage, local, peer, qpn }| {
        // The kernel's `rdma_cm_state`, which no header for programs has.
        let state = match stage {
            Stage::Resolved => 2,
            Stage::Connected => 5,
            Stage::Disconnected => 6,
            Stage::Bound => 7,
            Stage::Listening => 8,
        };
        Attributes::default()
            .u32(RDMA_NLDEV_ATTR_PORT_INDEX, PORT.into())
            .u32(RDMA_NLDEV_ATTR_RES_CM_IDN, number)
            .u32(RDMA_NLDEV_ATTR_RES_PS, space as u32)
            .u8(RDMA_NLDEV_ATTR_RES_STATE, state)
            .address(RDMA_NLDEV_ATTR_RES_SRC_ADDR, local)
            .maybe(peer, |row, peer| row.address(RDMA_NLDEV_ATTR_RES_DST_ADDR, peer))
            .maybe(qpn, |row, qpn| row.u32(RDMA_NLDEV_ATTR_RES_LQPN, qpn.get()))
    };
    process.ids.iter().map(row).collect()
}
