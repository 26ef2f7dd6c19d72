//! Our counters under the names that tools know.

use rxe_core::counters::Counter::{self, *};

use crate::status::Totals;

/// Kernel rxe's names, in its order.
const KERNEL_NAMES: [(&str, Counter); 15] = [
    ("sent_pkts", PacketsSent),
    ("rcvd_pkts", PacketsReceived),
    ("duplicate_request", Duplicates),
    ("out_of_seq_request", OutOfOrder),
    ("rcvd_rnr_err", RnrNaksReceived),
    ("send_rnr_err", RnrNaksSent),
    ("rcvd_seq_err", SequenceNaksReceived),
    ("ack_deferred", ResponsesDeferred),
    ("retry_exceeded_err", RetriesExceeded),
    ("retry_rnr_exceeded_err", RnrRetriesExceeded),
    ("completer_retry_err", Resends),
    ("send_err", SendErrors),
    ("link_downed", LinkDowned),
    ("rdma_sends", SendsCompleted),
    ("rdma_recvs", ReceivesCompleted),
];

/// InfiniBand's port counters, each a sum. The empty ones are faults of a link layer that RoCE lacks.
const PORT: [(&str, &[Counter]); 14] = [
    ("port_xmit_packets", &[PacketsSent]),
    ("port_rcv_packets", &[PacketsReceived]),
    ("port_xmit_discards", &[SendErrors]),
    ("port_rcv_errors", &[BadIcrc, Truncated, Oversized, BadVersion, UnknownOpcode]),
    ("port_rcv_constraint_errors", &[BadPkey]),
    ("excessive_buffer_overrun_errors", &[SocketOverflows]),
    ("link_downed", &[LinkDowned]),
    ("link_error_recovery", &[]),
    ("local_link_integrity_errors", &[]),
    ("port_rcv_remote_physical_errors", &[]),
    ("port_rcv_switch_relay_errors", &[]),
    ("port_xmit_constraint_errors", &[]),
    ("symbol_error", &[]),
    ("VL15_dropped", &[]),
];

/// What `hw_counters` and `rdma statistic` show: every counter, by kernel rxe's name if it has one.
pub fn hardware_counters(totals: &Totals) -> impl Iterator<Item = (&'static str, u64)> {
    let own = Counter::ALL.iter().filter(|&own| KERNEL_NAMES.iter().all(|(_, named)| named != own));
    let names = KERNEL_NAMES.into_iter().chain(own.map(|&counter| (counter.name(), counter)));
    names.map(|(name, counter)| (name, totals.get(counter)))
}

/// What `counters` shows. Data is counted in words of four bytes.
pub(super) fn port_counters(totals: &Totals) -> impl Iterator<Item = (&'static str, u64)> {
    let sum = |parts: &[Counter]| parts.iter().map(|&c| totals.get(c)).fold(0, u64::saturating_add);
    let data = [("port_xmit_data", BytesSent), ("port_rcv_data", BytesReceived)];
    let data = data.map(|(name, bytes)| (name, totals.get(bytes) / 4));
    data.into_iter().chain(PORT.map(|(name, parts)| (name, sum(parts))))
}
