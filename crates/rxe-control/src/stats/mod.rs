//! The statistics page: shared memory on which a shard shows its counters, queue pairs and paths.
//!
//! The daemon creates the page and seals its size. The client maps it and writes with plain
//! stores; the daemon reads it only when asked, even if the client is stopped, and trusts nothing
//! on it. It is sparse, so only the parts that were written take memory.

mod annex;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use rxe_core::counters::Counter;
use rxe_core::{Gid, Qpn};
use serde::{Deserialize, Serialize};

pub use annex::{MAX_SHOWN_PATHS, PathRecord};
pub use reader::StatsReader;
pub use writer::StatsWriter;

/// These counters come first, as 64-bit words. Then comes a record for each QP index.
const FIRST_COUNTERS: usize = Counter::FaultsInjected as usize + 1;
const COUNTERS_LEN: usize = FIRST_COUNTERS * 8;
const RECORD_WORDS: usize = 6;
const RECORD_LEN: usize = RECORD_WORDS * 4;
const RECORDS: usize = 1 << Qpn::INDEX_BITS;
const PAGE_LEN: usize = COUNTERS_LEN + RECORDS * RECORD_LEN;
const ANNEXED_LEN: usize = PAGE_LEN + size_of::<annex::Annex>();

/// What the page says of one queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QpRecord {
    /// Its type, as the number in `enum ibv_qp_type`.
    pub kind: u8,
    /// Its state, as the number in `enum ibv_qp_state`.
    pub state: u8,
    /// The other end, if it is connected.
    pub peer: Option<(Gid, Qpn)>,
}

impl QpRecord {
    /// The name of the type, if there is such a type.
    pub fn kind_name(&self) -> Option<&'static str> {
        let names = [(2, "RC"), (3, "UC"), (4, "UD"), (9, "XRC_SEND"), (10, "XRC_RECV")];
        names.into_iter().find(|&(code, _)| code == self.kind).map(|(_, name)| name)
    }

    /// The name of the state, if there is such a state.
    pub fn state_name(&self) -> Option<&'static str> {
        ["RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"].get(usize::from(self.state)).copied()
    }

    fn to_words(self) -> [u32; RECORD_WORDS] {
        let (gid, qpn) = self.peer.unwrap_or_default();
        let gid = u128::from_le_bytes(gid.0);
        let head = u32::from_le_bytes([self.kind, self.state, self.peer.is_some().into(), 0]);
        let [a, b, c, d] = [0, 32, 64, 96].map(|shift| (gid >> shift) as u32);
        [head, qpn.get(), a, b, c, d]
    }

    /// Returns `None` for an unused record, and for nonsense.
    fn from_words([head, qpn, gid @ ..]: [u32; RECORD_WORDS]) -> Option<Self> {
        let [kind, state, connected @ 0..=1, 0] = head.to_le_bytes() else { return None };
        let gid = gid.iter().rfold(0, |gid: u128, &word| gid << 32 | u128::from(word));
        let peer = (connected == 1).then(|| (Gid(gid.to_le_bytes()), Qpn::new(qpn)));
        let record = Self { kind, state, peer };
        record.kind_name().and(record.state_name()).map(|_| record)
    }
}
