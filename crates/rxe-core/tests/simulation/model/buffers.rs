//! Scattered buffers, and the receives that a queue is kept supplied with.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use rxe_core::queue::ReceiveQueue;
use rxe_core::work::Sge;

use crate::rig::{Host, Memory, REGION_ACCESS};

/// Up to four pieces of a region, in reverse order, some perhaps empty.
pub struct Scattered {
    memory: Memory,
    pieces: Vec<(usize, usize)>,
}

impl Scattered {
    pub fn new(memory: &Memory, at: usize, len: usize, random: &mut Rng) -> Self {
        let (mut pieces, mut left) = (Vec::new(), len);
        for more in (0..random.usize(1..=4)).rev() {
            let piece = if more == 0 { left } else { random.usize(..=left) };
            left -= piece;
            pieces.push((at + left, piece));
        }
        Self { memory: memory.clone(), pieces }
    }

    pub fn sges(&self) -> Vec<Sge> {
        self.pieces.iter().map(|&(at, len)| self.memory.sge(at, len)).collect()
    }

    pub fn read(&self) -> Vec<u8> {
        let pieces: Vec<_> =
            self.pieces.iter().map(|&(at, len)| self.memory.read(at, len)).collect();
        pieces.concat()
    }

    pub fn write(&self, mut bytes: &[u8]) {
        for &(at, len) in &self.pieces {
            self.memory.write(at, bytes.split_off(..len).unwrap());
        }
    }

    pub fn clear(&self) {
        self.pieces.iter().for_each(|&(at, len)| self.memory.write(at, &vec![0; len]));
    }
}

/// The application behind one receive queue, shared or not.
pub struct Supply {
    pub queue: Arc<ReceiveQueue>,
    pub shared: bool,
    memory: Memory,
    size: usize,
    free: Vec<usize>,
    pub posted: BTreeMap<u64, (usize, Scattered)>,
    next_id: u64,
}

impl Supply {
    pub fn new(host: &mut Host, queue: Arc<ReceiveQueue>, slots: usize, size: usize) -> Self {
        let memory = host.register(slots * size, REGION_ACCESS);
        let (free, posted) = ((0..slots).collect(), BTreeMap::new());
        Self { queue, shared: false, memory, size, free, posted, next_id: 0 }
    }

    /// Posts a receive, and says whether there was a free buffer for it.
    pub fn post(&mut self, random: &mut Rng) -> bool {
        let Some(slot) = self.free.pop() else { return false };
        let buffer = Scattered::new(&self.memory, slot * self.size, self.size, random);
        self.queue.post(self.next_id, &buffer.sges()).unwrap();
        self.posted.insert(self.next_id, (slot, buffer));
        self.next_id += 1;
        true
    }

    /// Takes back a receive that has completed, and returns all that its buffers hold.
    pub fn reclaim(&mut self, id: u64) -> Vec<u8> {
        if !self.shared {
            assert_eq!(self.posted.keys().next(), Some(&id), "receives complete in order");
        }
        let (slot, buffer) = self.posted.remove(&id).expect("a receive completes once");
        let contents = buffer.read();
        buffer.clear();
        self.free.push(slot);
        contents
    }
}
