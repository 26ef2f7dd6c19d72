//! The kinds of object that C code can hold.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Device,
    Context,
    Pd,
    Td,
    Xrcd,
    Ah,
    Mr,
    Mw,
    Dm,
    Buffer,
    CompChannel,
    Cq,
    Srq,
    Qp,
    Id,
    Channel,
}

impl Kind {
    /// What messages call it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Device => "device",
            Self::Context => "device context",
            Self::Pd => "protection domain",
            Self::Td => "thread domain",
            Self::Xrcd => "XRC domain",
            Self::Ah => "address handle",
            Self::Mr => "memory region",
            Self::Mw => "memory window",
            Self::Dm => "device memory",
            Self::Buffer => "buffer",
            Self::CompChannel => "completion channel",
            Self::Cq => "completion queue",
            Self::Srq => "shared receive queue",
            Self::Qp => "queue pair",
            Self::Id => "connection id",
            Self::Channel => "event channel",
        }
    }

    /// Whether it is a verbs object whose C structure begins with a pointer to its context.
    pub fn is_in_a_context(self) -> bool {
        use Kind::*;
        matches!(self, Pd | Mr | Mw | Ah | Cq | CompChannel | Qp | Srq)
    }
}
