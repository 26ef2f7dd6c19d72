//! From a key, an address and a length to bytes.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use rxe_crc::Fingerprint;

use super::lifeline::Lifeline;
use super::region::Span;
use super::visit::Visit;
use super::{Access, Accessor, BindError, Denied, Pd, Region, Sge, Window};
use crate::wire::Reth;
use crate::{Lkey, Rkey};

#[derive(Clone)]
enum Keyed {
    Region(Arc<Region>),
    Window(Arc<Window>),
}

/// Regions and windows, by the high 24 bits of their keys.
///
/// Every shard has a copy. Lookups therefore share nothing, and removing a key from a shard waits
/// for the batch in hand merely by needing the shard.
#[derive(Clone, Default)]
pub struct KeyTable {
    keyed: FxHashMap<u32, Keyed>,
    visit: Visit,
    lifeline: Lifeline,
}

impl KeyTable {
    /// Adds a region, in place of any with the same key.
    pub fn insert_region(&mut self, region: Arc<Region>) {
        self.keyed.insert(region.lkey().0 >> 8, Keyed::Region(region));
    }

    /// Adds a window.
    pub fn insert_window(&mut self, window: Arc<Window>) {
        self.keyed.insert(window.index(), Keyed::Window(window));
    }

    /// Removes the region or window that has, or had, this key.
    pub fn remove(&mut self, key: Rkey) {
        self.keyed.remove(&(key.0 >> 8));
    }

    /// Whether a region or window with this key could be added.
    pub fn is_free(&self, key: Rkey) -> bool {
        !self.keyed.contains_key(&(key.0 >> 8))
    }

    /// How many regions and windows there are.
    pub fn count(&self) -> usize {
        self.keyed.len()
    }

    /// How many entries the next addition would move to a larger table.
    pub fn entries_to_move(&self) -> usize {
        if self.keyed.len() == self.keyed.capacity() { self.keyed.len() } else { 0 }
    }

    /// The region with this key.
    #[inline(always)]
    pub fn region(&self, lkey: Lkey) -> Result<&Region, Denied> {
        match self.keyed.get(&(lkey.0 >> 8)) {
            Some(Keyed::Region(region)) if region.lkey() == lkey => Ok(region),
            _ => Err(Denied::UnknownKey(lkey.0)),
        }
    }

    /// The bytes that a peer names. Those of a window may be used until the next call of this, or
    /// of [`leave_window`](Self::leave_window).
    #[inline(always)]
    pub(crate) fn remote(
        &self,
        by: Accessor,
        at: Reth,
        needed: Access,
    ) -> Result<Span<'_>, Denied> {
        let length = at.length.into();
        match self.keyed.get(&(at.rkey.0 >> 8)) {
            Some(Keyed::Region(region)) if region.rkey() == at.rkey => {
                region.span(&self.lifeline, by.pd, at.address, length, needed)
            }
            Some(Keyed::Window(window)) if self.visit.enter(window) => {
                let (region, address) =
                    window.translate(by, at.rkey, at.address, length, needed)?;
                self.region(region)?.span(&self.lifeline, by.pd, address, length, Access::empty())
            }
            _ => Err(Denied::UnknownKey(at.rkey.0)),
        }
    }

    /// The first address that a remote key grants.
    pub(crate) fn start(&self, rkey: Rkey) -> Result<u64, Denied> {
        let window = self.window(rkey).ok().and_then(|window| window.start(rkey));
        window.map_or_else(|| Ok(self.region(Lkey(rkey.0))?.grant().start), Ok)
    }

    /// Checks every buffer of a list.
    pub fn check(&self, pd: Pd, sges: &[Sge], needed: Access) -> Result<(), Denied> {
        sges.iter().filter(|sge| sge.length != 0).try_for_each(|sge| {
            self.region(sge.lkey)?
                .span(&self.lifeline, pd, sge.address, sge.length.into(), needed)
                .map(drop)
        })
    }

    /// One whole buffer, to be read.
    #[inline(always)]
    pub(crate) fn buffer(&self, pd: Pd, sge: &Sge) -> Result<Span<'_>, Denied> {
        self.region(sge.lkey)?.span(
            &self.lifeline,
            pd,
            sge.address,
            sge.length.into(),
            Access::empty(),
        )
    }

    /// Fills `into` from a list, starting `offset` bytes in.
    #[inline(always)]
    pub fn gather(&self, pd: Pd, sges: &[Sge], offset: u32, into: &mut [u8]) -> Result<(), Denied> {
        self.walk(pd, sges, offset, into.len(), Access::empty(), |span, part| {
            Ok(span.read(&mut into[part])?)
        })
    }

    /// The fingerprint of a list's bytes.
    pub fn fingerprint(&self, pd: Pd, sges: &[Sge]) -> Result<Fingerprint, Denied> {
        let mut buffers = sges.iter().filter(|sge| sge.length != 0);
        buffers.try_fold(Fingerprint::default(), |before, sge| {
            Ok(self.buffer(pd, sge)?.fingerprint(before)?)
        })
    }

    /// As many of `len` bytes, from `offset` bytes into a list, as lie in one buffer.
    #[inline]
    pub(crate) fn stretch(&self, pd: Pd, sges: &[Sge], offset: u32, len: u32) -> Option<Span<'_>> {
        let mut first = None;
        _ = self.walk(pd, sges, offset, len as usize, Access::empty(), |span, _| {
            first.get_or_insert(span);
            Ok(())
        });
        first
    }

    /// Copies `from` to a list, starting `offset` bytes in.
    #[inline(always)]
    pub(crate) fn scatter(
        &self,
        pd: Pd,
        sges: &[Sge],
        offset: u32,
        from: &[u8],
        ends_message: bool,
    ) -> Result<(), Denied> {
        self.walk(pd, sges, offset, from.len(), Access::LOCAL_WRITE, |span, part| {
            let last = ends_message && part.end == from.len();
            Ok(span.write(&from[part], last)?)
        })
    }

    /// Visits the pieces that make up `len` bytes of a list, each with its place among them.
    #[inline(always)]
    fn walk<'a>(
        &'a self,
        pd: Pd,
        sges: &[Sge],
        mut offset: u32,
        len: usize,
        needed: Access,
        mut visit: impl FnMut(Span<'a>, std::ops::Range<usize>) -> Result<(), Denied>,
    ) -> Result<(), Denied> {
        let (mut done, mut sges) = (0, sges.iter());
        while done < len {
            let sge = sges.next().ok_or(Denied::Unmapped)?;
            if offset >= sge.length {
                offset -= sge.length;
                continue;
            }
            let piece = (len - done).min((sge.length - offset) as usize);
            let outside = Denied::Range { address: sge.address, length: sge.length.into() };
            let address = sge.address.checked_add(offset.into()).ok_or(outside)?;
            visit(
                self.region(sge.lkey)?.span(&self.lifeline, pd, address, piece as u64, needed)?,
                done..done + piece,
            )?;
            (done, offset) = (done + piece, 0);
        }
        Ok(())
    }

    /// Says that the shard is done with the bytes that peers have named.
    #[inline]
    pub(crate) fn leave_window(&self) {
        self.visit.leave();
    }

    /// Whether a bind or an invalidation has been pending since the last call.
    #[inline]
    pub(crate) fn take_held_up(&self) -> bool {
        self.visit.held_up.take()
    }

    /// Keeps peers out of a window until it is next bound or unbound, and says whether all are out.
    pub(super) fn is_alone_in(&self, window: &Window) -> bool {
        self.visit.leave();
        let alone = window.visitors.bar();
        self.visit.held_up.set(!alone);
        alone
    }

    pub(super) fn window(&self, rkey: Rkey) -> Result<&Window, BindError> {
        match self.keyed.get(&(rkey.0 >> 8)) {
            Some(Keyed::Window(window)) => Ok(window),
            _ => Err(BindError::NoWindow(rkey)),
        }
    }
}
