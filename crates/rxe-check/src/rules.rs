//! The rules, by name.

use serde::{Deserialize, Serialize};

macro_rules! rules {
    ($($variant:ident $name:literal $mistake:literal $consequence:literal,)*) => {
        /// A kind of mistake.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Rule {
            $(#[doc = $mistake] $variant,)*
        }

        impl Rule {
            /// Every rule.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its name in findings and on the command line.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// What it finds.
            pub const fn mistake(self) -> &'static str {
                match self { $(Self::$variant => $mistake,)* }
            }

            /// What an adapter would do.
            pub const fn consequence(self) -> &'static str {
                match self { $(Self::$variant => $consequence,)* }
            }
        }
    };
}

rules! {
    BufferChanged "buffer-changed" "A send buffer changed before its completion was polled"
        "An adapter may send the new bytes, or a mix of old and new",
    BufferReleased "buffer-released" "A buffer was deregistered or unmapped while work used it"
        "An adapter fails the queue pair, or uses pages that are no longer the program's",
    SendQueueOverrun "send-queue-overrun" "More sends were posted than polled completions made room for"
        "An adapter refuses the post with ENOMEM",
    CqOverrun "cq-overrun" "More completions waited than the queue was asked to hold"
        "An adapter raises IBV_EVENT_CQ_ERR, and fails the queue's queue pairs",
    UseAfterDestroy "use-after-destroy" "An object was used after it was destroyed"
        "An adapter's library reads freed memory",
    DoubleDestroy "double-destroy" "An object was destroyed twice"
        "An adapter's library frees memory twice, or destroys another object",
    DestroyOrder "destroy-order" "An object was destroyed before another that depends on it"
        "An adapter's library refuses with EBUSY and leaks the object, or reads freed memory",
    UnackedEvents "unacked-events" "A destroy waited for events that were never acknowledged"
        "With an adapter the call never returns",
    LocalKey "local-key" "A buffer's lkey, range or rights were wrong"
        "An adapter completes the request with IBV_WC_LOC_PROT_ERR, and fails the queue pair",
    RemoteKey "remote-key" "A peer used a deregistered key, or a key beyond its range or rights"
        "An adapter gives the peer IBV_WC_REM_ACCESS_ERR, or drops a UC message",
    PsnMismatch "psn-mismatch" "One end's sq_psn was not the other's rq_psn"
        "An adapter drops the messages as duplicates, or ends in IBV_WC_RETRY_EXC_ERR",
    MtuMismatch "mtu-mismatch" "Two ends had different path MTUs"
        "An adapter fails the first message that is longer than the smaller one",
    ReadDepthMismatch "read-depth-mismatch" "One end's max_rd_atomic was above the other's max_dest_rd_atomic"
        "An adapter ends in IBV_WC_REM_INV_REQ_ERR once that many READs or atomics overlap",
    Leak "leak" "An object was left at exit"
        "An adapter keeps its resources until the process ends",
    NoReceive "no-receive" "A message found no receive posted"
        "An adapter stalls an RC sender or gives it IBV_WC_RNR_RETRY_EXC_ERR, and drops UC and UD",
}

impl Rule {
    /// Whether a run may pass in spite of it.
    pub const fn is_warning(self) -> bool {
        matches!(self, Self::Leak | Self::NoReceive)
    }
}
