//! A shard's paths, each kept for as long as a queue pair uses it.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

use super::{Path, PathReport};
use crate::{Gid, Slot};

const MIN_SOCKET_SHARE: u32 = 16 << 10;
/// More would only wait in the socket, and grow cold in the cache.
const MAX_SOCKET_SHARE: u32 = 1 << 20;

/// Names a [`Path`] for as long as the queue pair that acquired it holds on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PathId(usize);

pub(crate) struct Paths {
    paths: Vec<Path>,
    free: Vec<PathId>,
    by_socket: FxHashMap<(Gid, Slot), PathId>,
    socket_share: u32,
}

impl Paths {
    /// READ responses land in our own buffer, and its size is the best guess at the peers' too.
    pub(crate) fn new(receive_buffer: usize) -> Self {
        let fits = u32::try_from(receive_buffer / 2).unwrap_or(u32::MAX);
        let socket_share = fits.clamp(MIN_SOCKET_SHARE, MAX_SOCKET_SHARE);
        Self { paths: Vec::new(), free: Vec::new(), by_socket: FxHashMap::default(), socket_share }
    }

    pub(crate) fn acquire(&mut self, peer: Gid, slot: Slot) -> PathId {
        let id = *self.by_socket.entry((peer, slot)).or_insert_with(|| {
            let path = Path::new(peer, slot, self.socket_share);
            let id = self.free.pop().unwrap_or(PathId(self.paths.len()));
            match self.paths.get_mut(id.0) {
                Some(vacant) => *vacant = path,
                None => self.paths.push(path),
            }
            id
        });
        self[id].users += 1;
        id
    }

    pub(crate) fn release(&mut self, id: PathId) {
        let path = &mut self.paths[id.0];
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
        &self.paths[id.0]
    }
}

impl IndexMut<PathId> for Paths {
    #[inline]
    fn index_mut(&mut self, id: PathId) -> &mut Path {
        &mut self.paths[id.0]
    }
}
