//! The kinds of queue pair.

use std::fmt;

use crate::wire::Service;

/// The kinds of queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QpKind {
    /// Reliable connection.
    Rc,
    /// Unreliable connection: SEND and WRITE only.
    Uc,
    /// Unreliable datagram: SEND only, one packet each, to anyone.
    Ud,
    /// The sending end of an extended reliable connection.
    XrcSend,
    /// The receiving end of one, which delivers to the shared receive queues of its domain.
    XrcReceive,
}

impl QpKind {
    #[inline]
    pub(crate) const fn service(self) -> Service {
        match self {
            Self::Rc => Service::Rc,
            Self::Uc => Service::Uc,
            Self::Ud => Service::Ud,
            Self::XrcSend | Self::XrcReceive => Service::Xrc,
        }
    }

    /// The short name, such as `RC`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Rc => "RC",
            Self::Uc => "UC",
            Self::Ud => "UD",
            Self::XrcSend => "XRC_SEND",
            Self::XrcReceive => "XRC_RECV",
        }
    }
}

impl fmt::Display for QpKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
