//! The states of a queue pair.

use std::fmt;

/// The states of a queue pair. The numbers are those of `ibv_qp_state`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// As created: it takes no work.
    #[default]
    Reset,
    /// Receives can be posted.
    Init,
    /// Requests from the peer are served.
    ReadyToReceive,
    /// Everything runs.
    ReadyToSend,
    /// Messages that have begun are finished, and no new one starts.
    Drain,
    /// A UC or UD send failed: sends are flushed, and receiving goes on.
    SendError,
    /// All work is flushed.
    Error,
}

impl State {
    /// The state with that number.
    #[inline]
    pub fn from_code(code: u32) -> Option<Self> {
        use State::*;
        [Reset, Init, ReadyToReceive, ReadyToSend, Drain, SendError, Error]
            .get(code as usize)
            .copied()
    }

    /// The short name, such as `RTS`.
    pub const fn name(self) -> &'static str {
        ["RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"][self as usize]
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
