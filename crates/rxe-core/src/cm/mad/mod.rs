//! Management datagrams: the connection manager's messages as they travel.

mod fields;
mod handshake;
mod ip_header;

pub use handshake::{Reply, Request};
pub use ip_header::IpHeader;

use self::fields::{Reader, Writer};
use super::{Id, RejectReason};
use crate::Qpn;
use crate::wire::DEFAULT_PKEY;

/// The length of every MAD.
pub const LEN: usize = 256;
const HEADER_LEN: usize = 24;
/// Base version 1, the CM class, class version 2 and the method Send.
const PREFIX: [u8; 4] = [1, 0x07, 2, 0x03];

/// How many bytes of an application's private data each message carries.
pub mod room {
    /// In REQ, after the IP header.
    pub const REQUEST: u8 = 56;
    /// In REP.
    pub const REPLY: u8 = 196;
    /// In REJ.
    pub const REJECT: u8 = 148;
    /// In SIDR_REQ, after the IP header.
    pub const LOOKUP: u8 = 180;
    /// In SIDR_REP.
    pub const LOOKUP_REPLY: u8 = 136;
}

/// A message with the IDs that every message starts with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mad {
    /// An answer repeats the number of what it answers. Nothing is matched by it.
    pub transaction: u64,
    /// The sender's ID. A [`Message::LookupReply`] has none.
    pub sender: Id,
    /// The receiver's ID. A [`Message::Request`] or [`Message::Lookup`] has none.
    pub receiver: Id,
    /// The rest.
    pub message: Message,
}

/// What a MAD says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// REQ: asks for a connection.
    Request(Request),
    /// MRA: the message arrived, and the application has not answered yet.
    Receipt {
        /// What arrived.
        subject: Subject,
        /// The code of how much longer to wait.
        timeout: u8,
    },
    /// REJ: refuses or abandons a connection.
    Reject {
        /// What is refused.
        subject: Subject,
        /// Why.
        reason: RejectReason,
        /// The sender's GUID, by which Linux matches [`RejectReason::TIMEOUT`].
        guid: Option<u64>,
        /// From the application.
        private_data: Vec<u8>,
    },
    /// REP: accepts a connection.
    Reply(Reply),
    /// RTU: the active side is ready to use the connection.
    Ready,
    /// DREQ: ends a connection.
    Disconnect {
        /// The receiver's queue pair.
        qpn: Qpn,
    },
    /// DREP: the connection has ended.
    Disconnected,
    /// SIDR_REQ: asks for the queue pair of a datagram service.
    Lookup {
        /// The port space and port.
        service: u64,
        /// The addresses, unless the sender does not use IP addressing.
        addresses: Option<IpHeader>,
        /// From the application.
        private_data: Vec<u8>,
    },
    /// SIDR_REP: names the queue pair of a datagram service, or says why not.
    LookupReply {
        /// 0 if the service was found.
        status: u8,
        /// The service asked for.
        service: u64,
        /// Its queue pair.
        qpn: Qpn,
        /// Its Q_Key.
        qkey: u32,
        /// From the application.
        private_data: Vec<u8>,
    },
}

/// The message that a receipt or a rejection is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// REQ.
    Request,
    /// REP.
    Reply,
    /// Neither.
    Other,
}

/// Why bytes are not a MAD of the connection manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    /// It is not [`LEN`] bytes long.
    #[error("a MAD of {0} bytes")]
    Length(usize),
    /// Its versions, class or method are another protocol's.
    #[error("a MAD of another version, class or method")]
    Protocol,
    /// Its attribute is not in use on RoCE.
    #[error("a MAD with attribute {0:#06x}")]
    Attribute(u16),
    /// The named field holds a reserved value.
    #[error("a MAD with a reserved {0}")]
    Reserved(&'static str),
}

impl Mad {
    /// Reads a MAD.
    pub fn parse(bytes: &[u8]) -> Result<Self, ParseError> {
        if bytes.len() != LEN {
            return Err(ParseError::Length(bytes.len()));
        }
        if bytes[..4] != PREFIX {
            return Err(ParseError::Protocol);
        }
        let (header, body) = (Reader(bytes), Reader(&bytes[HEADER_LEN..]));
        let message = Message::parse(header.u16(16), body)?;
        let (first, second) = (Id(body.u32(0)), Id(body.u32(4)));
        let (sender, receiver) = match message {
            Message::Request(_) | Message::Lookup { .. } => (first, Id::UNKNOWN),
            Message::LookupReply { .. } => (Id::UNKNOWN, first),
            _ => (first, second),
        };
        Ok(Self { transaction: header.u64(8), sender, receiver, message })
    }

    /// Writes the MAD. Private data beyond the message's [`room`] is cut off.
    pub fn encode(&self) -> [u8; LEN] {
        let mut bytes = [0; LEN];
        let mut body = Writer(&mut bytes[HEADER_LEN..]);
        match self.message {
            Message::Request(_) | Message::Lookup { .. } => body.u32(0, self.sender.0),
            Message::LookupReply { .. } => body.u32(0, self.receiver.0),
            _ => body.u64(0, u64::from(self.sender.0) << 32 | u64::from(self.receiver.0)),
        }
        let attribute = self.message.encode(&mut body);
        let mut header = Writer(&mut bytes);
        header.bytes(0, &PREFIX);
        header.u64(8, self.transaction);
        header.u16(16, attribute);
        bytes
    }

    /// The answer to this MAD from a host that keeps no ID for it.
    pub(super) fn answer(&self, message: Message) -> Self {
        Self {
            transaction: self.transaction,
            sender: self.receiver,
            receiver: self.sender,
            message,
        }
    }
}

impl Message {
    /// A rejection that carries nothing but its reason.
    pub(super) fn reject(subject: Subject, reason: RejectReason) -> Self {
        Self::Reject { subject, reason, guid: None, private_data: Vec::new() }
    }

    /// The answer to a lookup that found no queue pair.
    pub(super) fn not_found(status: u8, service: u64, private_data: Vec<u8>) -> Self {
        Self::LookupReply { status, service, qpn: Qpn::default(), qkey: 0, private_data }
    }

    fn parse(attribute: u16, body: Reader<'_>) -> Result<Self, ParseError> {
        let subject = match body.bits(8, 6, 2) {
            0 => Subject::Request,
            1 => Subject::Reply,
            _ => Subject::Other,
        };
        Ok(match attribute {
            0x10 => Self::Request(Request::parse(body)?),
            0x11 => Self::Receipt { subject, timeout: body.bits(9, 3, 5) },
            0x12 => Self::Reject {
                subject,
                reason: RejectReason(body.u16(10)),
                guid: (body.bits(9, 1, 7) == 8).then(|| body.u64(12)),
                private_data: body.rest(84),
            },
            0x13 => Self::Reply(Reply::parse(body)),
            0x14 => Self::Ready,
            0x15 => Self::Disconnect { qpn: body.u24(8).into() },
            0x16 => Self::Disconnected,
            0x17 => Self::Lookup {
                service: body.u64(8),
                addresses: IpHeader::parse(body, 16),
                private_data: body.rest(16 + IpHeader::LEN),
            },
            0x18 => Self::LookupReply {
                status: body.u8(4),
                qpn: body.u24(8).into(),
                service: body.u64(12),
                qkey: body.u32(20),
                private_data: body.rest(96),
            },
            _ => return Err(ParseError::Attribute(attribute)),
        })
    }

    /// Writes all but the IDs, and returns the attribute.
    fn encode(&self, body: &mut Writer<'_>) -> u16 {
        match self {
            Self::Request(request) => {
                request.encode(body);
                0x10
            }
            Self::Receipt { subject, timeout } => {
                body.bits(8, 6, 2, *subject as u8);
                body.bits(9, 3, 5, *timeout);
                0x11
            }
            Self::Reject { subject, reason, guid, private_data } => {
                body.bits(8, 6, 2, *subject as u8);
                body.u16(10, reason.0);
                if let Some(guid) = guid {
                    body.bits(9, 1, 7, 8);
                    body.u64(12, *guid);
                }
                body.bytes(84, private_data);
                0x12
            }
            Self::Reply(reply) => {
                reply.encode(body);
                0x13
            }
            Self::Ready => 0x14,
            Self::Disconnect { qpn } => {
                body.u24(8, qpn.get());
                0x15
            }
            Self::Disconnected => 0x16,
            Self::Lookup { service, addresses, private_data } => {
                body.u16(4, DEFAULT_PKEY);
                body.u64(8, *service);
                IpHeader::encode(*addresses, body, 16);
                body.bytes(16 + IpHeader::LEN, private_data);
                0x17
            }
            Self::LookupReply { status, service, qpn, qkey, private_data } => {
                body.u8(4, *status);
                body.u24(8, qpn.get());
                body.u64(12, *service);
                body.u32(20, *qkey);
                body.bytes(96, private_data);
                0x18
            }
        }
    }
}
