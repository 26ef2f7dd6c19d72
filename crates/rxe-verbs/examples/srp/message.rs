//! The information units of SRP, revision 16a. Numbers are big-endian.

use rxe_verbs::Remote;

use crate::disk::Sense;

/// The longest response: its fixed part, and sense data.
pub const MAX_RESPONSE: u32 = 36 + 18;
/// The lengths that an initiator may choose for its longest request.
const REQUEST_LENS: std::ops::RangeInclusive<u32> = 64..=16 << 10;
/// One extent, and a list of them.
const FORMATS: u16 = 0b110;

/// The bytes at `at`, or zeros if the message is too short.
pub fn field<const N: usize>(message: &[u8], at: usize) -> [u8; N] {
    message.get(at..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
}

/// A login, in the form that fits the connection manager's 56 bytes.
pub struct Login {
    pub request_len: u32,
    opcode: u8,
    tag: [u8; 8],
    formats: u16,
    /// Whether it adds a channel to those that its ports have.
    adds_channel: bool,
    /// The initiator's port and the target's.
    ports: [u8; 32],
}

impl Login {
    pub fn parse(private_data: &[u8]) -> Self {
        let [flags, opcode] = field(private_data, 10);
        Self {
            tag: field(private_data, 0),
            formats: u16::from_be_bytes(field(private_data, 8)),
            adds_channel: flags & 3 == 1,
            opcode,
            request_len: u32::from_be_bytes(field(private_data, 12)),
            ports: field(private_data, 16),
        }
    }

    pub fn replaces(&self, old: &Self) -> bool {
        !self.adds_channel && self.ports == old.ports && self.refusal(true).is_none()
    }

    /// SRP_LOGIN_REJ, if there is a reason for one.
    pub fn refusal(&self, has_room: bool) -> Option<Vec<u8>> {
        let reason: u32 = match () {
            () if self.opcode != 0 || self.request_len < *REQUEST_LENS.start() => 0x1_0000,
            () if !has_room => 0x1_0001,
            () if self.request_len > *REQUEST_LENS.end() => 0x1_0002,
            () if self.formats & !FORMATS != 0 => 0x1_0004,
            () => return None,
        };
        let head = [0xc2, 0, 0, 0];
        Some(
            [&head[..], &reason.to_be_bytes(), &self.tag, &[0; 8], &FORMATS.to_be_bytes()].concat(),
        )
    }

    /// SRP_LOGIN_RSP.
    pub fn acceptance(&self, credits: u32) -> Vec<u8> {
        let lens = [self.request_len, MAX_RESPONSE].map(u32::to_be_bytes).concat();
        let head = [0xc0, 0, 0, 0];
        [&head[..], &credits.to_be_bytes(), &self.tag, &lens, &FORMATS.to_be_bytes()].concat()
    }
}

/// A request.
pub enum Message {
    Command(Command),
    Management,
    Logout,
    Malformed,
}

pub struct Command {
    pub lun: u64,
    pub cdb: [u8; 16],
    /// Where the data to be written is, and where what is read goes.
    pub data_out: Vec<Extent>,
    pub data_in: Vec<Extent>,
}

impl Message {
    pub fn parse(request: &[u8]) -> Self {
        match request.first() {
            Some(1) if request.len() >= 48 => Self::Management,
            Some(2) => Command::parse(request).map_or(Self::Malformed, Self::Command),
            Some(3) => Self::Logout,
            _ => Self::Malformed,
        }
    }
}

impl Command {
    fn parse(request: &[u8]) -> Option<Self> {
        let (fixed, rest) = request.split_first_chunk::<48>()?;
        let [formats, out_count, in_count] = field(fixed, 5);
        let mut rest = rest.get(usize::from(fixed[31] & !3)..)?;
        Some(Self {
            lun: u64::from_be_bytes(field(fixed, 20)),
            cdb: field(fixed, 32),
            data_out: Extent::parse_list(formats >> 4, out_count, &mut rest)?,
            data_in: Extent::parse_list(formats & 15, in_count, &mut rest)?,
        })
    }
}

/// Some of the initiator's memory.
#[derive(Clone, Copy)]
pub struct Extent {
    pub start: Remote,
    pub len: u32,
}

impl Extent {
    fn parse(rest: &mut &[u8]) -> Option<Self> {
        let bytes = rest.split_off(..16)?;
        Some(Self {
            start: Remote::from_bytes(field(bytes, 0)),
            len: u32::from_be_bytes(field(bytes, 12)),
        })
    }

    /// A list must be in the request whole. The protocol would let its end be fetched.
    fn parse_list(format: u8, count: u8, rest: &mut &[u8]) -> Option<Vec<Self>> {
        match format {
            0 => Some(Vec::new()),
            1 => Some(vec![Self::parse(rest)?]),
            2 => {
                let table = Self::parse(rest)?;
                let total = u32::from_be_bytes(field(rest.split_off(..4)?, 0));
                let list = (0..count).map(|_| Self::parse(rest)).collect::<Option<Vec<_>>>()?;
                let whole =
                    table.len == 16 * u32::from(count) && Self::total(&list) == total.into();
                whole.then_some(list)
            }
            _ => None,
        }
    }

    pub fn total(list: &[Self]) -> u64 {
        list.iter().map(|extent| u64::from(extent.len)).sum()
    }

    /// The first `len` bytes of a list, in pieces of at most `most`, each with its place among them.
    pub fn pieces(list: &[Self], len: u64, most: u32) -> impl Iterator<Item = (u64, Self)> {
        let all = list.iter().flat_map(move |extent| {
            (0..extent.len).step_by(most as usize).map(move |at| Self {
                start: extent.start.offset(at.into()),
                len: most.min(extent.len - at),
            })
        });
        all.scan(0, move |done, piece| {
            let (at, share) = (*done, (len - *done).min(piece.len.into()));
            *done += share;
            (share > 0).then_some((at, Self { len: share as u32, ..piece }))
        })
    }
}

/// How a request has ended.
pub enum Outcome {
    /// It says how much of the initiator's memory was not needed, for reading and for writing.
    Done {
        unfilled: u64,
        unused: u64,
    },
    Failed(Sense),
    Managed,
}

impl Outcome {
    /// SRP_RSP, with one credit.
    pub fn response(&self, request: &[u8]) -> Vec<u8> {
        const CHECK_CONDITION: u8 = 2;
        let (flags, status, counts, data) = match *self {
            Self::Done { unfilled, unused } => {
                let flags = u8::from(unused > 0) << 3 | u8::from(unfilled > 0) << 5;
                (flags, 0, [unused as u32, unfilled as u32, 0, 0], Vec::new())
            }
            Self::Failed(sense) => (1 << 1, CHECK_CONDITION, [0, 0, 18, 0], sense.to_bytes()),
            Self::Managed => (1, 0, [0, 0, 0, 4], vec![0; 4]),
        };
        let (tag, counts) = (field::<8>(request, 8), counts.map(u32::to_be_bytes).concat());
        [&[0xc1, 0, 0, 0, 0, 0, 0, 1][..], &tag, &[0, 0, flags, status], &counts, &data].concat()
    }
}
