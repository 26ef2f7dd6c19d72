//! Everything that is counted, by name.

use std::fmt;

macro_rules! counters {
    ($($variant:ident $name:literal $help:literal,)*) => {
        /// A kind of event. Every drop, NAK and refusal has one of its own.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Counter {
            $(#[doc = $help] $variant,)*
        }

        impl Counter {
            /// Every counter, in the order of [`Counters::values`].
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name in JSON output and metrics.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// One sentence on what is counted.
            pub const fn help(self) -> &'static str {
                match self { $(Self::$variant => $help,)* }
            }
        }
    };
}

counters! {
    PacketsSent "packets_sent" "Packets sent.",
    BytesSent "bytes_sent" "Payload bytes sent.",
    PacketsReceived "packets_received" "Packets received with a good ICRC.",
    BytesReceived "bytes_received" "Payload bytes received.",

    Resends "resends" "Request packets sent again.",
    Probes "probes" "Silences that prompted an early resend.",
    Timeouts "timeouts" "Acknowledgement timeouts.",
    ImpliedNaks "implied_naks" "Gaps in READ or atomic responses.",
    Duplicates "duplicates" "Requests that arrived again.",
    OutOfOrder "out_of_order" "Packets that arrived after a gap.",
    QpErrors "qp_errors" "Queue pairs that failed.",

    SequenceNaksSent "sequence_naks_sent" "NAKs sent for a missing packet.",
    SequenceNaksReceived "sequence_naks_received" "NAKs received for a missing packet.",
    RnrNaksSent "rnr_naks_sent" "NAKs sent because no receive was posted.",
    RnrNaksReceived "rnr_naks_received" "NAKs received because the peer had no receive posted.",
    InvalidRequests "invalid_requests" "Requests refused for their form, order or length.",
    AccessErrors "access_errors" "Requests refused for their key, rights or range.",
    OperationErrors "operation_errors" "Requests that failed on a bad local receive.",
    FatalNaksReceived "fatal_naks_received" "NAKs received that ended a connection.",

    BadIcrc "dropped_bad_icrc" "Packets dropped for a wrong ICRC.",
    Truncated "dropped_truncated" "Packets dropped as too short for their headers.",
    Oversized "dropped_oversized" "Packets dropped as longer than any MTU, or datagrams than their receive.",
    BadVersion "dropped_bad_version" "Packets dropped for their transport version.",
    UnknownOpcode "dropped_unknown_opcode" "Packets dropped for an opcode that is not in use.",
    UnknownQp "dropped_unknown_qp" "Packets dropped because no such queue pair exists.",
    WrongService "dropped_wrong_service" "Packets dropped as meant for another type of queue pair.",
    WrongState "dropped_wrong_state" "Packets dropped because the queue pair was not ready.",
    WrongPeer "dropped_wrong_peer" "Packets dropped as not from the connected peer.",
    BadPkey "dropped_bad_pkey" "Packets dropped for their partition key.",
    BadQkey "dropped_bad_qkey" "Datagrams dropped for their Q_Key.",
    NoReceive "dropped_no_receive" "UC and UD messages dropped because no receive was posted.",
    BrokenMessage "dropped_broken_message" "UC packets dropped as part of an incomplete message.",
    StrayResponse "dropped_stray_response" "Responses dropped because nothing awaited them.",
    Congestion "congestion_notices" "Congestion notification packets received.",

    CmResends "cm_resends" "Connection messages sent again.",
    CmDuplicates "cm_duplicates" "Connection messages that arrived again.",
    CmRejects "cm_rejects" "Connections refused or given up during the handshake.",
    CmMalformed "dropped_cm_malformed" "Connection messages dropped for their form.",
    CmStray "dropped_cm_stray" "Connection messages dropped because nothing awaited them.",
    CmBacklogFull "dropped_cm_backlog_full" "Connection requests dropped at a full backlog.",

    SocketOverflows "socket_overflows" "Packets or batches that a full receive buffer dropped.",
    SendErrors "send_errors" "Packets that the system refused to send.",
    FaultsInjected "faults_injected" "Packets lost, repeated or delayed on request.",

    CongestionNoticesSent "congestion_notices_sent" "Congestion notification packets sent.",
    LinkDowned "link_downed" "Times that the port went down.",
    RetriesExceeded "retries_exceeded" "Queue pairs that failed because no reply came.",
    RnrRetriesExceeded "rnr_retries_exceeded" "Queue pairs that failed on a peer with no receive.",
    SendsCompleted "sends_completed" "SEND requests that succeeded, signalled or not.",
    ReceivesCompleted "receives_completed" "Receives that succeeded.",
    ResponsesDeferred "responses_deferred" "Responses kept until those before them had come.",
}

impl fmt::Display for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A value for every [`Counter`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counters([u64; Counter::ALL.len()]);

impl Counters {
    /// Counts one event.
    #[inline]
    pub fn count(&mut self, counter: Counter) {
        self.add(counter, 1);
    }

    /// Counts `amount` events.
    #[inline]
    pub fn add(&mut self, counter: Counter, amount: u64) {
        self.0[counter as usize] = self.0[counter as usize].wrapping_add(amount);
    }

    /// The value of one counter.
    pub fn get(&self, counter: Counter) -> u64 {
        self.0[counter as usize]
    }

    /// All values, in the order of [`Counter::ALL`].
    pub fn values(&self) -> &[u64] {
        &self.0
    }
}

impl Default for Counters {
    fn default() -> Self {
        Self([0; Counter::ALL.len()])
    }
}
