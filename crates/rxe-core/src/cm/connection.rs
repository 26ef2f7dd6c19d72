//! One end of a connection: its state, and the message that it repeats until answered.

use std::time::Duration;

use super::mad::{Mad, Message};
use super::{Id, Path, Transport};
use crate::{Psn, Qpn, Time};

/// The code of how long an end may take to answer, as Linux gives it: 4 s.
pub(super) const RESPONSE_TIMEOUT: u8 = 20;
pub(super) const MAX_RETRIES: u8 = 15;
/// The code of how much longer a receipt asks the peer to wait: 65 s.
pub(super) const RECEIPT_TIMEOUT: u8 = 24;
/// Every peer must cope with repeats, so the first ones need not wait out the response timeout.
const FIRST_REPEAT: Duration = Duration::from_millis(512);

/// What a timeout code stands for. A peer cannot ask for more than 4 minutes.
pub(super) fn span(code: u8) -> Duration {
    Duration::from_millis(1 << (code.clamp(8, 26) - 8))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    RequestSent,
    RequestReceived,
    ReplySent,
    ReplyReceived,
    Established,
    DisconnectSent,
    DisconnectReceived,
    Timewait,
    Closed,
}

#[derive(Debug)]
pub(super) struct Connection {
    pub id: Id,
    pub state: State,
    pub transport: Transport,
    pub path: Path,
    pub service: u64,
    pub transaction: u64,
    pub peer: Id,
    pub qpn: Qpn,
    pub peer_qpn: Qpn,
    /// The first PSN that this end expects.
    pub psn: Psn,
    pub retry_count: u8,
    pub passive: bool,
    /// The listener in whose backlog the request still counts.
    pub queued_at: Option<Id>,
    /// The application has destroyed its ID, which lives on only to finish disconnecting.
    pub abandoned: bool,
    /// The longest wait between repeats.
    pub response_timeout: Duration,
    pub max_retries: u8,
    pub unanswered: Option<Box<Unanswered>>,
    /// When its entry among the manager's timers is due.
    pub due: Option<Time>,
}

#[derive(Debug)]
pub(super) struct Unanswered {
    pub mad: Mad,
    pub wait: Duration,
    pub deadline: Time,
    /// Whether a receipt has moved the deadline.
    pub extended: bool,
}

impl Connection {
    pub fn new(id: Id, state: State, transport: Transport, path: Path, service: u64) -> Self {
        Self {
            id,
            state,
            transport,
            path,
            service,
            transaction: id.0.into(),
            peer: Id::UNKNOWN,
            qpn: Qpn::default(),
            peer_qpn: Qpn::default(),
            psn: Psn::default(),
            retry_count: 0,
            passive: state == State::RequestReceived,
            queued_at: None,
            abandoned: false,
            response_timeout: span(RESPONSE_TIMEOUT),
            max_retries: MAX_RETRIES,
            unanswered: None,
            due: None,
        }
    }

    pub fn mad(&self, message: Message) -> Mad {
        Mad { transaction: self.transaction, sender: self.id, receiver: self.peer, message }
    }

    /// The schedule for a message first sent `now`.
    pub fn awaiting_answer(&self, now: Time, message: Message) -> Unanswered {
        // Linux forgets a lookup once it has answered, and takes a hasty repeat for a new one.
        let wait = match self.transport {
            Transport::Ud => self.response_timeout,
            _ => self.response_timeout.min(FIRST_REPEAT),
        };
        let patience = self.response_timeout * (u32::from(self.max_retries) + 1);
        Unanswered { mad: self.mad(message), wait, deadline: now + patience, extended: false }
    }
}
