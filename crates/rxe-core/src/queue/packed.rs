//! Entries as words, which a reader may copy while a writer overwrites them.

use std::array;

use zerocopy::{IntoBytes, TryFromBytes, transmute, try_transmute};

use crate::completion::{Completion, CompletionKind, Notice, Sender, Status};
use crate::sync::AtomicU64;
use crate::sync::Ordering::Relaxed;
use crate::{Qpn, Rkey, Time};

/// Reads the first words of `cell`.
#[inline]
pub(super) fn load<const N: usize>(cell: &[AtomicU64]) -> [u64; N] {
    let cell = &cell[..N];
    array::from_fn(|index| cell[index].load(Relaxed))
}

/// Writes the first words of `cell`.
#[inline]
pub(super) fn store<const N: usize>(cell: &[AtomicU64], words: [u64; N]) {
    cell[..N].iter().zip(words).for_each(|(room, word)| room.store(word, Relaxed));
}

/// A [`Completion`] with no padding.
#[derive(IntoBytes, TryFromBytes)]
#[repr(C)]
pub(super) struct Packed {
    id: u64,
    time: u64,
    qpn: u32,
    byte_len: u32,
    notice: u32,
    sender: u32,
    status: Status,
    kind: CompletionKind,
    has_immediate: bool,
    has_invalidate: bool,
    has_sender: bool,
    ipv4: bool,
    unused: [u8; 2],
}

impl Packed {
    pub(super) const WORDS: usize = size_of::<Self>() / size_of::<u64>();

    #[inline]
    pub(super) fn pack(completion: &Completion) -> [u64; Self::WORDS] {
        let &Completion { id, status, kind, qpn, byte_len, notice, sender, time } = completion;
        transmute!(Self {
            id,
            time: time.0,
            qpn: qpn.get(),
            byte_len,
            notice: match notice {
                Notice::None => 0,
                Notice::Immediate(value) | Notice::Invalidate(Rkey(value)) => value,
            },
            sender: sender.map_or(0, |sender| sender.qpn.get()),
            status,
            kind,
            has_immediate: matches!(notice, Notice::Immediate(_)),
            has_invalidate: matches!(notice, Notice::Invalidate(_)),
            has_sender: sender.is_some(),
            ipv4: sender.is_some_and(|sender| sender.ipv4),
            unused: [0; 2],
        })
    }

    /// Undoes [`pack`](Self::pack).
    #[inline]
    pub(super) fn unpack(words: [u64; Self::WORDS]) -> Completion {
        let packed: Self = try_transmute!(words).expect("only a whole entry is ever removed");
        let Self { id, time, qpn, byte_len, notice, sender, status, kind, ipv4, .. } = packed;
        let notice = match packed {
            Self { has_immediate: true, .. } => Notice::Immediate(notice),
            Self { has_invalidate: true, .. } => Notice::Invalidate(Rkey(notice)),
            _ => Notice::None,
        };
        let sender = packed.has_sender.then_some(Sender { qpn: Qpn::new(sender), ipv4 });
        let (qpn, time) = (Qpn::new(qpn), Time(time));
        Completion { id, status, kind, qpn, byte_len, notice, sender, time }
    }
}
