//! The framing of netlink: a header, a structure that depends on the type, and then attributes.

use std::net::IpAddr;

const HEADER_LEN: usize = 16;
const ATTRIBUTE_HEADER_LEN: usize = 4;

/// A question or an order, long enough for a pair of interfaces.
pub(super) struct Request {
    bytes: [u8; 160],
    len: usize,
}

impl Request {
    /// Asks about one object.
    pub fn one(kind: u16, structure: &[u8]) -> Self {
        Self::new(kind, libc::NLM_F_REQUEST, structure)
    }

    /// Asks for a listing.
    pub fn all(kind: u16, structure: &[u8]) -> Self {
        Self::new(kind, libc::NLM_F_REQUEST | libc::NLM_F_DUMP, structure)
    }

    /// Changes an object, or with `NLM_F_CREATE` among the `flags` makes one.
    pub fn change(kind: u16, flags: i32, structure: &[u8]) -> Self {
        Self::new(kind, libc::NLM_F_REQUEST | libc::NLM_F_ACK | flags, structure)
    }

    fn new(kind: u16, flags: i32, structure: &[u8]) -> Self {
        let mut request = Self { bytes: [0; _], len: HEADER_LEN };
        request.bytes[4..6].copy_from_slice(&kind.to_ne_bytes());
        request.bytes[6..8].copy_from_slice(&(flags as u16).to_ne_bytes());
        request.push(structure);
        request
    }

    /// Adds an attribute.
    pub fn with(mut self, kind: u16, value: &[u8]) -> Self {
        self.push(&((ATTRIBUTE_HEADER_LEN + value.len()) as u16).to_ne_bytes());
        self.push(&kind.to_ne_bytes());
        self.push(value);
        self.len = self.len.next_multiple_of(4);
        self
    }

    /// Adds an attribute that holds a `structure`, and then the attributes that `fill` adds.
    pub fn with_nested(self, kind: u16, structure: &[u8], fill: impl FnOnce(Self) -> Self) -> Self {
        let start = self.len;
        let mut filled = fill(self.with(kind, structure));
        filled.bytes[start..][..2].copy_from_slice(&((filled.len - start) as u16).to_ne_bytes());
        filled
    }

    pub fn with_address(self, kind: u16, address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => self.with(kind, &address.octets()),
            IpAddr::V6(address) => self.with(kind, &address.octets()),
        }
    }

    pub fn finish(&mut self, sequence: u32) -> &[u8] {
        self.bytes[..4].copy_from_slice(&(self.len as u32).to_ne_bytes());
        self.bytes[8..12].copy_from_slice(&sequence.to_ne_bytes());
        &self.bytes[..self.len]
    }

    fn push(&mut self, bytes: &[u8]) {
        self.bytes[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }
}

pub(super) enum Reply<'a> {
    Only(&'a [u8]),
    Part { body: &'a [u8], torn: bool },
    End { os_error: i32, torn: bool },
}

impl Reply<'_> {
    pub fn is_torn(&self) -> bool {
        matches!(self, Self::Part { torn: true, .. } | Self::End { torn: true, .. })
    }
}

/// The header and the body of each whole message in `bytes`.
pub fn messages(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        let message = bytes.get(..word(bytes, 0)? as usize)?;
        bytes = bytes.get(message.len().next_multiple_of(4)..).unwrap_or_default();
        message.split_at_checked(HEADER_LEN)
    })
}

/// The messages in `bytes` that answer the request with this `sequence` number.
pub(super) fn replies(bytes: &[u8], sequence: u32) -> impl Iterator<Item = Reply<'_>> {
    let ours = messages(bytes).filter(move |(header, _)| word(header, 8) == Some(sequence));
    ours.map(|(header, body)| {
        let [kind, flags] = [4, 6].map(|at| half(header, at).map_or(0, i32::from));
        let torn = flags & libc::NLM_F_DUMP_INTR != 0;
        match kind {
            libc::NLMSG_ERROR | libc::NLMSG_DONE => {
                Reply::End { os_error: word(body, 0).unwrap_or(0).wrapping_neg() as i32, torn }
            }
            _ if flags & libc::NLM_F_MULTI != 0 => Reply::Part { body, torn },
            _ => Reply::Only(body),
        }
    })
}

/// The value of the attribute `wanted`, among those that start `offset` bytes into `body`.
pub fn attribute(body: &[u8], offset: usize, wanted: u16) -> Option<&[u8]> {
    let mut rest = body.get(offset..)?;
    loop {
        let (len, kind) = (usize::from(half(rest, 0)?), half(rest, 2)?);
        let value = rest.get(ATTRIBUTE_HEADER_LEN..len)?;
        if kind & libc::NLA_TYPE_MASK as u16 == wanted {
            return Some(value);
        }
        rest = rest.get(len.next_multiple_of(4)..)?;
    }
}

/// The 32 bits at byte `at`.
pub fn word(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

/// The 16 bits at byte `at`.
pub fn half(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().copied().map(u16::from_ne_bytes)
}

pub(super) fn address(value: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(value).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(value).map(IpAddr::from)).ok()
}

/// A string without its terminator.
pub fn text(value: &[u8]) -> &[u8] {
    value.split(|&byte| byte == 0).next().unwrap_or_default()
}
