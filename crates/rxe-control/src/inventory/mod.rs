//! The inventory: shared memory on which a process lists its verbs objects, for `rdma resource`.
//!
//! Like a [statistics page](crate::stats), it is sparse, the daemon reads it only when asked, and
//! it trusts nothing there. Keys and addresses are not on it.

mod reader;
mod writer;

use std::net::SocketAddr;

use rxe_core::Qpn;
use rxe_core::cm::{PortSpace, with_scope};
use serde::{Deserialize, Serialize};

pub use self::reader::InventoryReader;
pub use self::writer::InventoryWriter;
use crate::DeviceId;
use crate::stats::QpRecord;

/// The most objects that one process lists.
pub const MAX_LISTED_OBJECTS: usize = u16::MAX as usize;
/// The most objects, queue pairs and IDs in one report.
pub const MAX_REPORTED_OBJECTS: usize = 1 << 17;
/// A record is a [`Record`] in `postcard`, whose first byte is 0 if it is empty.
const RECORD_LEN: usize = 32;

type Record = Option<(DeviceId, Object)>;

/// An object's place in its process's inventory, from 1. It is 0 for one that is not listed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Number(pub u16);

/// What the inventory says of an object. The PSNs are those at the queue pair's last change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Object {
    Context,
    Pd { context: Number },
    Cq { context: Number, entries: u32 },
    Mr { pd: Number, length: u64 },
    Srq { pd: Number, xrc_cq: Option<Number> },
    Qp { qpn: Qpn, pd: Number, cqs: [Number; 2], srq: Number, send_psn: u32, receive_psn: u32 },
}

/// What one process has on one device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holdings {
    /// Its ID, as the daemon sees it.
    pub pid: u32,
    /// Tells its [`Number`]s from those of other processes.
    pub serial: u16,
    /// Its inventory. A process of the first release has none.
    pub objects: Vec<(Number, Object)>,
    /// Its queue pairs, as its shards show them.
    pub qps: Vec<(Qpn, QpRecord)>,
    /// Its connection manager IDs that are on the device, or listen on every device.
    pub ids: Vec<IdRecord>,
}

/// A connection manager ID.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IdRecord {
    /// Its number.
    pub number: u32,
    /// Its port space.
    pub space: PortSpace,
    /// How far it has come.
    pub stage: Stage,
    /// Its own address.
    #[serde(with = "with_scope")]
    pub local: SocketAddr,
    /// Its peer's, once it has one.
    pub peer: Option<SocketAddr>,
    /// Its queue pair, once it has named one.
    pub qpn: Option<Qpn>,
}

/// The states of an ID that the daemon can tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Stage {
    Bound,
    Listening,
    Resolved,
    Connected,
    Disconnected,
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    const DEVICE: DeviceId = DeviceId(u32::MAX);

    #[test]
    fn the_largest_record_is_read_back_and_a_full_inventory_reuses_a_freed_place() {
        let reader = InventoryReader::create().unwrap();
        let writer = InventoryWriter::map(reader.as_fd()).unwrap();
        let (last, psn) = (Number(u16::MAX), 0xff_ffff);
        let (qpn, cqs) = (Qpn::MULTICAST, [last; 2]);
        let qp = Object::Qp { qpn, pd: last, cqs, srq: last, send_psn: psn, receive_psn: psn };
        writer.show(writer.claim(), DEVICE, qp);
        assert_eq!(reader.objects(DEVICE), [(Number(1), qp)]);
        assert_eq!(reader.objects(DeviceId(0)), []);

        assert!((2..=last.0).all(|number| writer.claim() == Number(number)));
        assert_eq!(writer.claim(), Number(0));
        writer.release(Number(1));
        assert_eq!(reader.objects(DEVICE), []);
        assert_eq!([writer.claim(), writer.claim()], [Number(1), Number(0)]);
    }
}
