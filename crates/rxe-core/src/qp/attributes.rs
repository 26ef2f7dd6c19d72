//! A queue pair's attributes, and the changes to them that verbs allow.

use std::fmt;

use bitflags::bitflags;

use crate::limits::{self, Limit};
use crate::link::Route;
use crate::memory::Access;
use crate::qp_kind::QpKind;
use crate::qp_state::State;
use crate::wire::RnrTimer;
use crate::{Mtu, Psn, Qpn};

/// Declares each attribute once: as a value, as an optional change, and as a bit.
macro_rules! attributes {
    ($($(#[$doc:meta])* $field:ident: $type:ty = $flag:ident $bit:literal,)*) => {
        /// A queue pair's attributes.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Attributes {
            /// The state.
            pub state: State,
            /// Whether messages from before [`State::Drain`] are still under way.
            pub draining: bool,
            $($(#[$doc])* pub $field: $type,)*
        }

        /// Changes to a queue pair, which are applied whole or refused whole.
        #[derive(Clone, Copy, Debug, Default)]
        pub struct Changes {
            /// The state to move to.
            pub state: Option<State>,
            /// The state that the caller believes the queue pair to be in.
            pub current_state: Option<State>,
            $($(#[$doc])* pub $field: Option<$type>,)*
        }

        bitflags! {
            /// A set of attributes, with the names and bits of `ibv_qp_attr_mask`.
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub struct Mask: u32 {
                /// The state that the caller believes in.
                const CUR_STATE = 1 << 1;
                $(#[doc = concat!("[`Attributes::", stringify!($field), "`].")]
                const $flag = 1 << $bit;)*
            }
        }

        impl Changes {
            /// The attributes that are given.
            pub fn mask(&self) -> Mask {
                let mut mask = Mask::empty();
                mask.set(Mask::CUR_STATE, self.current_state.is_some());
                $(mask.set(Mask::$flag, self.$field.is_some());)*
                mask
            }

            fn apply(&self, to: &mut Attributes) {
                $(to.$field = self.$field.unwrap_or(to.$field);)*
            }
        }
    };
}

attributes! {
    /// Whether the end of a drain raises an event.
    notify_drained: bool = EN_SQD_ASYNC_NOTIFY 2,
    /// The operations that the peer may ask for.
    access: Access = ACCESS_FLAGS 3,
    /// The partition key's index, which can only be 0.
    pkey_index: u16 = PKEY_INDEX 4,
    /// The port, which can only be 1.
    port: u8 = PORT 5,
    /// The key that datagrams must carry.
    qkey: u32 = QKEY 6,
    /// The way to the peer.
    route: Route = AV 7,
    /// The payload of a full packet, which both ends must agree on.
    mtu: Mtu = PATH_MTU 8,
    /// The acknowledgement timeout is 4.096 µs times two to this power; 0 is for ever.
    timeout: u8 = TIMEOUT 9,
    /// How many timeouts in a row are survived.
    retry_count: u8 = RETRY_CNT 10,
    /// How often a request is resent to a peer that is not ready; 7 is for ever.
    rnr_retry: u8 = RNR_RETRY 11,
    /// The next PSN expected.
    receive_psn: Psn = RQ_PSN 12,
    /// How many READs and atomics this end keeps outstanding.
    max_reads: u8 = MAX_QP_RD_ATOMIC 13,
    /// How long the peer is told to wait when no receive is posted.
    rnr_timer: RnrTimer = MIN_RNR_TIMER 15,
    /// The next PSN to send.
    send_psn: Psn = SQ_PSN 16,
    /// How many READs and atomics the peer may keep outstanding.
    max_peer_reads: u8 = MAX_DEST_RD_ATOMIC 17,
    /// The peer's queue pair.
    peer_qpn: Qpn = DEST_QPN 20,
}

impl fmt::Display for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() { f.write_str("nothing") } else { bitflags::parser::to_writer(self, f) }
    }
}

/// Why a queue pair was not changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum ModifyError {
    #[error("{kind} queue pairs cannot go from {from} to {to}")]
    Transition { kind: QpKind, from: State, to: State },
    #[error(
        "wrong attributes for {kind} from {from} to {to}: missing {missing}; surplus {surplus}"
    )]
    Attributes { kind: QpKind, from: State, to: State, missing: Mask, surplus: Mask },
    #[error("the queue pair is in {actual}, not {believed}")]
    CurrentState { actual: State, believed: State },
    #[error("the send queue is still draining")]
    Draining,
    #[error(transparent)]
    Limit(#[from] Limit),
    #[error("there is no queue pair {0}")]
    UnknownQp(Qpn),
}

impl Attributes {
    /// The attributes after `changes`, if those are allowed.
    pub(super) fn with(mut self, kind: QpKind, changes: &Changes) -> Result<Self, ModifyError> {
        let (from, to) = (self.state, changes.state.unwrap_or(self.state));
        let (required, optional) =
            transition(kind, from, to).ok_or(ModifyError::Transition { kind, from, to })?;
        let (missing, surplus) = (required - changes.mask(), changes.mask() - required - optional);
        if !(missing | surplus).is_empty() {
            return Err(ModifyError::Attributes { kind, from, to, missing, surplus });
        }
        if let Some(believed) = changes.current_state.filter(|&believed| believed != from) {
            return Err(ModifyError::CurrentState { actual: from, believed });
        }
        if self.draining && !matches!(to, State::Reset | State::Error) {
            return Err(ModifyError::Draining);
        }

        changes.apply(&mut self);
        limits::Range::new("the partition key index", 0, 0).check(self.pkey_index)?;
        limits::Range::new("the port number", 1, 1).check(changes.port.unwrap_or(1))?;
        limits::TIMER_CODE.check(self.timeout)?;
        limits::RETRY_COUNT.check(self.retry_count.max(self.rnr_retry))?;
        limits::READ_DEPTH.check(self.max_reads.max(self.max_peer_reads))?;

        self.state = to;
        self.draining = (from, to) == (State::ReadyToSend, State::Drain);
        self.notify_drained = changes.notify_drained.unwrap_or(false);
        Ok(if to == State::Reset { Self::default() } else { self })
    }
}

/// The required and the optional attributes of a transition, if there is one.
fn transition(kind: QpKind, from: State, to: State) -> Option<(Mask, Mask)> {
    use {Mask as M, State::*};
    let responder = M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER;
    let requester = M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC;
    let connection = M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN;
    let basics = M::PKEY_INDEX | M::PORT | M::ACCESS_FLAGS | M::QKEY;

    // The table is written for all kinds at once, and then cut down to what this kind has.
    let (required, optional) = match (from, to) {
        (Reset, Error) => return None,
        (_, Reset | Error) => (M::empty(), M::empty()),
        (Reset, Init) => (basics, M::empty()),
        (Init, Init) => (M::empty(), basics),
        (Init, ReadyToReceive) => (connection | responder, basics - M::PORT),
        (ReadyToReceive | ReadyToSend | Drain | SendError, ReadyToSend) => (
            if from == ReadyToReceive { M::SQ_PSN | M::TIMEOUT | requester } else { M::empty() },
            M::CUR_STATE | M::ACCESS_FLAGS | M::QKEY | M::MIN_RNR_TIMER,
        ),
        (ReadyToSend, Drain) => (M::empty(), M::EN_SQD_ASYNC_NOTIFY),
        (Drain, Drain) if kind.service().is_reliable() => {
            (M::empty(), basics | M::AV | M::TIMEOUT | requester | responder)
        }
        (Drain, Drain) => (M::empty(), (basics - M::PORT) | M::AV),
        _ => return None,
    };
    let lacks = match kind {
        QpKind::Rc => M::QKEY,
        QpKind::XrcSend => M::QKEY | responder,
        QpKind::XrcReceive => M::QKEY | requester,
        QpKind::Uc => M::QKEY | M::TIMEOUT | requester | responder,
        QpKind::Ud => M::ACCESS_FLAGS | M::TIMEOUT | connection | requester | responder,
    };
    Some((required - lacks, optional - lacks))
}
