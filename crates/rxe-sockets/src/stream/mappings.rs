//! Buffers that one end maps at offsets, so that the other writes straight into them.

use std::collections::VecDeque;

use nix::errno::Errno;
use rxe_core::work::Remote;
use rxe_runtime::Mr;
use zerocopy::IntoBytes;

use super::wire::{Hello, Mapping, Message, Piece};
use crate::outbox::Outbox;
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Mappings {
    /// This end's buffers, each with its entry in the peer's table if it has one.
    own: Vec<(Mr, Option<u32>)>,
    /// Changes to the peer's table that have not been sent. Data waits for them.
    untold: VecDeque<(u32, Mapping)>,
    /// The peer's buffers with their entries, newest last. A peer need not say when one has gone.
    theirs: Vec<(u32, Mapping)>,
}

impl Mappings {
    /// Keeps a buffer, and shows it to the peer if it has an `offset`.
    pub fn add(&mut self, region: Mr, offset: Option<u64>, peer: &Hello) -> Result {
        let Some(offset) = offset else {
            self.own.push((region, None));
            return Ok(());
        };
        let mut taken: Vec<_> = self.own.iter().filter_map(|(_, index)| *index).collect();
        taken.sort_unstable();
        let index = (0..peer.mappings).find(|index| taken.binary_search(index).is_err());
        let index = index.ok_or_else(|| {
            let limit = peer.mappings;
            let reason = format!("the peer takes {limit} mappings: it must raise RDMA_IOMAPSIZE");
            Error::new(Errno::ENOMEM, reason)
        })?;
        let buffer = region.registration();
        let length = u32::try_from(buffer.length)
            .map_err(|_| Error::new(Errno::EINVAL, "a mapping must be shorter than 4 GiB"))?;
        let piece = Piece::new(Remote { address: buffer.iova, rkey: region.rkey() }, length);
        self.own.push((region, Some(index)));
        self.untold.push_back((index, Mapping { offset, piece }));
        Ok(())
    }

    pub fn remove(&mut self, address: usize, length: usize) -> Result {
        let place = self.own.iter().position(|(region, _)| {
            (region.registration().address, region.registration().length) == (address, length)
        });
        let place = place.ok_or_else(|| Error::new(Errno::EINVAL, "no such buffer is mapped"))?;
        let (_, index) = self.own.swap_remove(place);
        self.untold.extend(index.map(|index| (index, Mapping::default())));
        Ok(())
    }

    pub fn all_told(&self) -> bool {
        self.untold.is_empty()
    }

    /// These messages are not counted as data, since rdma-core gives no credit back for them.
    pub fn tell(&mut self, peer: &Hello, outbox: &mut Outbox) -> Result {
        while outbox.can_tell()
            && let Some((index, mapping)) = self.untold.pop_front()
        {
            let (place, entry) = peer.map(index, mapping);
            outbox.tell(Message::Mapped(index).to(place), entry.as_bytes(), false)?;
        }
        Ok(())
    }

    pub fn learn(&mut self, index: u32, mapping: Mapping) {
        self.theirs.retain(|(old, _)| *old != index);
        self.theirs.push((index, mapping));
    }

    /// The peer's memory from `offset` to the end of its buffer.
    pub fn find(&self, offset: u64) -> Result<Piece> {
        let found = self.theirs.iter().rev().find_map(|(_, Mapping { offset: start, piece })| {
            let within =
                offset.checked_sub(*start).filter(|&within| within < piece.length.into())?;
            Some(Piece::new(piece.at(within), piece.length - within as u32))
        });
        found.ok_or_else(|| {
            Error::new(Errno::EINVAL, format_args!("the peer has mapped nothing at {offset:#x}"))
        })
    }
}
