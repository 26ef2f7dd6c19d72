//! Entries as words, which a reader may copy while a writer overwrites them.

use std::array;
use std::mem::offset_of;

use zerocopy::{IntoBytes, TryFromBytes, transmute, try_transmute};

use crate::completion::{Completion, CompletionKind, Notice, Sender, Status};
use crate::sync::AtomicU64;
use crate::sync::Ordering::{Relaxed, Release};
use crate::{Qpn, Rkey, Srqn, Time};

/// Reads the first words of `cell`.
#[inline]
pub(super) fn load<const N: usize>(cell: &[AtomicU64]) -> [u64; N] {
    let cell = &cell[..N];
    array::from_fn(|index| cell[index].load(Relaxed))
}

/// Writes the first words of `cell`.
#[inline]
pub(super) fn store<const N: usize>(cell: &[AtomicU64], words: [u64; N]) {
    for (room, word) in cell[..N].iter().zip(words) {
        // `loom` lets a plain store fall between the two halves of a purge's exchange. No CPU does.
        if cfg!(loom) { _ = room.swap(word, Relaxed) } else { room.store(word, Relaxed) }
    }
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
    /// A datagram's sender, or the XRC queue of a receive.
    sender: u32,
    status: Status,
    kind: CompletionKind,
    has_immediate: bool,
    has_invalidate: bool,
    has_sender: bool,
    ipv4: bool,
    /// Whether it counts for a queue that is armed for solicited completions.
    urgent: bool,
    has_xrc_queue: bool,
}

/// Takes the place of the queue pair's number in an entry that has been purged.
const STRUCK: u32 = u32::MAX;

impl Packed {
    pub(super) const WORDS: usize = size_of::<Self>() / size_of::<u64>();
    /// The word that starts with the queue pair's number.
    const QPN_WORD: usize = offset_of!(Self, qpn) / size_of::<u64>();

    #[inline]
    pub(super) fn pack(
        completion: &Completion,
        urgent: bool,
        xrc: Option<Srqn>,
    ) -> [u64; Self::WORDS] {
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
            sender: sender.map_or(xrc.map_or(0, |xrc| xrc.0), |sender| sender.qpn.get()),
            status,
            kind,
            has_immediate: matches!(notice, Notice::Immediate(_)),
            has_invalidate: matches!(notice, Notice::Invalidate(_)),
            has_sender: sender.is_some(),
            ipv4: sender.is_some_and(|sender| sender.ipv4),
            urgent,
            has_xrc_queue: xrc.is_some(),
        })
    }

    /// The queue pair whose entry is in `cell`, unless that has been struck.
    pub(super) fn owner(cell: &[AtomicU64]) -> Option<Qpn> {
        let [qpn, _]: [u32; 2] = transmute!(cell[Self::QPN_WORD].load(Relaxed));
        (qpn != STRUCK).then(|| Qpn::new(qpn))
    }

    /// Strikes the entry in `cell`, unless that has gone to another queue pair, and says which.
    pub(super) fn strike(cell: &[AtomicU64], owner: Qpn) -> bool {
        let struck = |word| {
            let [qpn, _]: [u32; 2] = transmute!(word);
            (qpn == owner.get()).then_some(transmute!([STRUCK, 0]))
        };
        cell[Self::QPN_WORD].fetch_update(Release, Relaxed, struck).is_ok()
    }

    pub(super) fn is_receive(cell: &[AtomicU64]) -> bool {
        let kind: Result<CompletionKind, _> = try_transmute!(byte(cell, offset_of!(Self, kind)));
        kind.is_ok_and(CompletionKind::is_receive)
    }

    /// The XRC queue that the receive in `cell` came from.
    pub(super) fn xrc_queue(cell: &[AtomicU64]) -> Option<Srqn> {
        let number = || array::from_fn(|index| byte(cell, offset_of!(Self, sender) + index));
        (byte(cell, offset_of!(Self, has_xrc_queue)) != 0)
            .then(|| Srqn(u32::from_ne_bytes(number())))
    }

    pub(super) fn is_urgent(cell: &[AtomicU64]) -> bool {
        byte(cell, offset_of!(Self, urgent)) != 0
    }

    /// Undoes [`pack`](Self::pack), unless the entry has been struck.
    #[inline]
    pub(super) fn unpack(words: [u64; Self::WORDS]) -> Option<Completion> {
        let packed: Self = try_transmute!(words).expect("only a whole entry is ever removed");
        let Self { id, time, qpn, byte_len, notice, sender, status, kind, ipv4, .. } = packed;
        let notice = match packed {
            Self { has_immediate: true, .. } => Notice::Immediate(notice),
            Self { has_invalidate: true, .. } => Notice::Invalidate(Rkey(notice)),
            _ => Notice::None,
        };
        let sender = packed.has_sender.then_some(Sender { qpn: Qpn::new(sender), ipv4 });
        let (qpn, time) = (Qpn::new(qpn), Time(time));
        let completion = Completion { id, status, kind, qpn, byte_len, notice, sender, time };
        (packed.qpn != STRUCK).then_some(completion)
    }
}

fn byte(cell: &[AtomicU64], offset: usize) -> u8 {
    cell[offset / size_of::<u64>()].load(Relaxed).to_ne_bytes()[offset % size_of::<u64>()]
}
