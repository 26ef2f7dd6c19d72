//! Requests, and the framing of their replies.

use std::net::SocketAddr;
use std::process;

use rxe_net::netlink::{attribute, half, messages, text, word};

use super::sys::RDMA_NL_NLDEV;
use crate::error::{Error, Result};

/// Programs read into a buffer of one page.
pub const DATAGRAM_LEN: usize = 4096;
const HEADER_LEN: usize = size_of::<libc::nlmsghdr>();
/// A message's type is its subsystem, above a command of this many bits.
const COMMAND_BITS: u16 = 10;
/// An error repeats only the request's header, and has attributes, of which the first is a text.
const CAPPED_WITH_ATTRIBUTES: i32 = 0x300;
const ERROR_TEXT: u16 = 1;

pub struct Request<'a> {
    header: &'a [u8],
    body: &'a [u8],
}

/// The body of a reply.
#[derive(Clone, Default)]
pub struct Attributes(Vec<u8>);

impl<'a> Request<'a> {
    pub fn all_in(datagram: &'a [u8]) -> impl Iterator<Item = Self> {
        let all = messages(datagram).map(|(header, body)| Self { header, body });
        all.filter(|request| request.has_flag(libc::NLM_F_REQUEST))
    }

    /// Its command, if it is for the subsystem that describes devices.
    pub fn command(&self) -> Option<u16> {
        let kind = self.kind();
        (kind >> COMMAND_BITS == RDMA_NL_NLDEV).then_some(kind % (1 << COMMAND_BITS))
    }

    pub fn is_dump(&self) -> bool {
        self.has_flag(libc::NLM_F_DUMP)
    }

    pub fn number(&self, kind: u16) -> Option<u32> {
        word(attribute(self.body, 0, kind)?, 0)
    }

    pub fn text(&self, kind: u16) -> Result<&str> {
        let value = attribute(self.body, 0, kind).and_then(|v| str::from_utf8(text(v)).ok());
        value.ok_or(Error::quiet(libc::EINVAL))
    }

    /// The datagrams that carry an outcome.
    pub fn reply(&self, outcome: Result<Vec<Attributes>>) -> Vec<Vec<u8>> {
        let bodies = match outcome {
            Ok(bodies) => bodies,
            Err(error) => return vec![self.verdict(error.errno, error.reason.as_deref())],
        };
        let flags = if self.is_dump() { libc::NLM_F_MULTI } else { 0 };
        let mut datagrams: Vec<Vec<u8>> = Vec::new();
        for message in bodies.iter().map(|body| self.message(self.kind().into(), flags, &body.0)) {
            match datagrams.last_mut().filter(|last| last.len() + message.len() <= DATAGRAM_LEN) {
                Some(last) => last.extend(message),
                None => datagrams.push(message),
            }
        }
        if self.is_dump() {
            datagrams.push(self.message(libc::NLMSG_DONE, flags, &[0; 4]));
        } else if self.has_flag(libc::NLM_F_ACK) {
            datagrams.push(self.verdict(0, None));
        }
        datagrams
    }

    fn verdict(&self, errno: i32, reason: Option<&str>) -> Vec<u8> {
        let why = Attributes::default().maybe(reason, |why, reason| why.text(ERROR_TEXT, reason));
        let body = [&(-errno).to_ne_bytes(), self.header, &why.0].concat();
        self.message(libc::NLMSG_ERROR, CAPPED_WITH_ATTRIBUTES, &body)
    }

    fn message(&self, kind: i32, flags: i32, body: &[u8]) -> Vec<u8> {
        let len = ((HEADER_LEN + body.len()) as u32).to_ne_bytes();
        let [kind, flags] = [kind, flags].map(|field| (field as u16).to_ne_bytes());
        // `rxe-preload` gives each socket the process's ID for its port.
        let port = word(self.header, 12).filter(|&port| port != 0).unwrap_or_else(process::id);
        [&len[..], &kind, &flags, &self.header[8..12], &port.to_ne_bytes(), body].concat()
    }

    fn kind(&self) -> u16 {
        half(self.header, 4).unwrap_or(0)
    }

    fn has_flag(&self, flag: i32) -> bool {
        half(self.header, 6).is_some_and(|flags| i32::from(flags) & flag != 0)
    }
}

impl Attributes {
    pub fn u8(self, kind: u16, value: u8) -> Self {
        self.bytes(kind, &[value])
    }

    pub fn u32(self, kind: u16, value: u32) -> Self {
        self.bytes(kind, &value.to_ne_bytes())
    }

    pub fn u64(self, kind: u16, value: u64) -> Self {
        self.bytes(kind, &value.to_ne_bytes())
    }

    pub fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    /// As a `sockaddr_storage`.
    pub fn address(self, kind: u16, address: SocketAddr) -> Self {
        let mut storage = match address {
            SocketAddr::V4(v4) => [&[0; 4], &v4.ip().octets()[..]].concat(),
            SocketAddr::V6(v6) => {
                [&[0; 8], &v6.ip().octets()[..], &v6.scope_id().to_ne_bytes()].concat()
            }
        };
        let family = if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        storage[..2].copy_from_slice(&(family as u16).to_ne_bytes());
        storage[2..4].copy_from_slice(&address.port().to_be_bytes());
        storage.resize(size_of::<libc::sockaddr_storage>(), 0);
        self.bytes(kind, &storage)
    }

    /// A nest of the kind `table`, which holds each row in a nest of the kind `row`.
    pub fn table(self, [table, row]: [u16; 2], rows: impl IntoIterator<Item = Self>) -> Self {
        let rows = rows.into_iter().fold(Self::default(), |all, one| all.bytes(row, &one.0));
        self.bytes(table, &rows.0)
    }

    pub fn maybe<T>(self, value: Option<T>, add: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => add(self, value),
            None => self,
        }
    }

    fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend([(4 + value.len()) as u16, kind].map(u16::to_ne_bytes).as_flattened());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }
}
