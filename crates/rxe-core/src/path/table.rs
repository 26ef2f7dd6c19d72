//! A shard's paths, each kept for as long as a queue pair uses it.

use std::num::NonZeroUsize;
use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

use super::{Path, PathReport};
use crate::link::{Ends, Reach};
use crate::{Gid, Slot};

const MIN_SOCKET_SHARE: u32 = 16 << 10;
/// More would only wait in the socket, and grow cold in the cache.
const MAX_SOCKET_SHARE: u32 = 1 << 20;

/// Names a [`Path`] for as long as the queue pair that acquired it holds on. It is never zero, or
/// comparing two `Option`s of it would read a word that `None` leaves unset, which valgrind reports.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PathId(NonZeroUsize);

impl PathId {
    fn at(place: usize) -> Self {
        Self(NonZeroUsize::MIN.saturating_add(place))
    }

    #[inline]
    fn place(self) -> usize {
        self.0.get() - 1
    }
}

pub(crate) struct Paths {
    paths: Vec<Path>,
    free: Vec<PathId>,
    by_socket: FxHashMap<(Gid, Slot), PathId>,
    /// The capacity of every ring, whether or not a path uses it yet.
    rings: FxHashMap<Ends, usize>,
    socket_share: u32,
}

impl Paths {
    /// READ responses land in our own buffer, and its size is the best guess at the peers' too.
    pub(crate) fn new(receive_buffer: usize) -> Self {
        let fits = u32::try_from(receive_buffer / 2).unwrap_or(u32::MAX);
        let socket_share = fits.clamp(MIN_SOCKET_SHARE, MAX_SOCKET_SHARE);
        let (paths, free, by_socket, rings) = Default::default();
        Self { paths, free, by_socket, rings, socket_share }
    }

    pub(crate) fn acquire(&mut self, ends @ Ends { theirs: peer, slot, .. }: Ends) -> PathId {
        let id = *self.by_socket.entry((peer, slot)).or_insert_with(|| {
            let path = Path::new(peer, slot, self.socket_share);
            let id = self.free.pop().unwrap_or(PathId::at(self.paths.len()));
            match self.paths.get_mut(id.place()) {
                Some(vacant) => *vacant = path,
                None => self.paths.push(path),
            }
            id
        });
        // A new connection to a socket that was gone is to its next owner.
        let reach = self.rings.get(&ends).map_or(Reach::Wire, |&capacity| Reach::Ring { capacity });
        self[id].set_reach(reach);
        self[id].users += 1;
        id
    }

    /// Notes how a socket is reached, and returns the path to it if there is one.
    pub(crate) fn set_reach(&mut self, ends: Ends, reach: Reach) -> Option<PathId> {
        match reach {
            Reach::Ring { capacity } => self.rings.insert(ends, capacity),
            Reach::Wire | Reach::Gone => self.rings.remove(&ends),
        };
        let id = *self.by_socket.get(&(ends.theirs, ends.slot))?;
        self[id].set_reach(reach);
        Some(id)
    }

    pub(crate) fn release(&mut self, id: PathId) {
        let path = &mut self.paths[id.place()];
        path.users -= 1;
        if path.users == 0 {
            self.by_socket.remove(&(path.peer, path.slot));
            self.free.push(id);
        }
    }

    pub(crate) fn reports(&self) -> impl Iterator<Item = PathReport> {
        self.paths.iter().filter(|path| path.users > 0).map(Path::report)
    }
}

impl Index<PathId> for Paths {
    type Output = Path;

    #[inline]
    fn index(&self, id: PathId) -> &Path {
        &self.paths[id.place()]
    }
}

impl IndexMut<PathId> for Paths {
    #[inline]
    fn index_mut(&mut self, id: PathId) -> &mut Path {
        &mut self.paths[id.place()]
    }
}
