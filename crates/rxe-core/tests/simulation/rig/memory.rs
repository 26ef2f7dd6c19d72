//! Registered memory between guard bytes, which are checked when it is freed.

#![allow(unsafe_code)]

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::{ptr, thread};

use rxe_core::memory::{Access, Grant, Mapping, Region, Window, WindowKind};
use rxe_core::work::{Remote, Sge};
use rxe_core::{Lkey, Rkey};

use super::{Host, PD};

/// Every right that a region can have.
pub const REGION_ACCESS: Access = Access::all().difference(Access::ZERO_BASED);
/// The address by which a region's first byte is known, unless a test says otherwise.
const START: u64 = 0x7_0000_1000;
const GUARD: [u8; 64] = [0xa5; 64];

/// A handle on a region. Its bytes are zero at first.
#[derive(Clone)]
pub struct Memory {
    block: Rc<Block>,
    pub region: Arc<Region>,
}

/// Words, so that the bytes are aligned for atomics; behind a pointer, as the engine shares them.
struct Block {
    words: *mut [u64],
    bytes: Range<usize>,
}

impl Block {
    fn new(len: usize, skew: usize) -> Self {
        let bytes = GUARD.len() + skew..GUARD.len() + skew + len;
        let words = vec![0; (bytes.end + GUARD.len()).div_ceil(8)].into_boxed_slice();
        let block = Self { words: Box::into_raw(words), bytes };
        block.guards().into_iter().for_each(|at| block.write(at, &GUARD));
        block
    }

    fn guards(&self) -> [usize; 2] {
        [self.bytes.start - GUARD.len(), self.bytes.end]
    }

    fn pointer(&self, at: usize, len: usize) -> *mut u8 {
        assert!(at + len <= self.words.len() * 8);
        self.words.cast::<u8>().wrapping_add(at)
    }

    fn read(&self, at: usize, len: usize) -> Vec<u8> {
        // SAFETY: the range is in the block, and the engine runs on this thread alone.
        unsafe { &*ptr::slice_from_raw_parts(self.pointer(at, len), len) }.to_vec()
    }

    fn write(&self, at: usize, bytes: &[u8]) {
        // SAFETY: as in `read`.
        unsafe { self.pointer(at, bytes.len()).copy_from(bytes.as_ptr(), bytes.len()) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let intact = self.guards().into_iter().all(|at| self.read(at, GUARD.len()) == GUARD);
        // SAFETY: the pointer came from a box, and the host that registered it is gone.
        drop(unsafe { Box::from_raw(self.words) });
        assert!(intact || thread::panicking(), "the engine wrote outside a region");
    }
}

impl Memory {
    pub fn len(&self) -> usize {
        self.block.bytes.len()
    }

    pub fn lkey(&self) -> Lkey {
        self.region.lkey()
    }

    pub fn address(&self, offset: usize) -> u64 {
        self.region.grant().start.wrapping_add(offset as u64)
    }

    pub fn sge(&self, offset: usize, length: usize) -> Sge {
        Sge { address: self.address(offset), length: length as u32, lkey: self.lkey() }
    }

    pub fn remote(&self, offset: usize) -> Remote {
        Remote { address: self.address(offset), rkey: self.region.rkey() }
    }

    pub fn read(&self, offset: usize, len: usize) -> Vec<u8> {
        self.block.read(self.block.bytes.start + offset, len)
    }

    pub fn contents(&self) -> Vec<u8> {
        self.read(0, self.len())
    }

    pub fn is_untouched(&self) -> bool {
        self.contents() == vec![0; self.len()]
    }

    pub fn word(&self, offset: usize) -> u64 {
        u64::from_ne_bytes(self.read(offset, 8).try_into().unwrap())
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        self.block.write(self.block.bytes.start + offset, bytes);
    }

    /// Writes bytes that depend on `offset` and the key, and returns them.
    pub fn scribble(&self, offset: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        fastrand::Rng::with_seed(offset as u64 ^ u64::from(self.lkey().0) << 32).fill(&mut bytes);
        self.write(offset, &bytes);
        bytes
    }
}

impl Host {
    pub fn register(&mut self, len: usize, access: Access) -> Memory {
        self.register_grant(Grant { pd: PD, start: START, length: len as u64, access }, 0)
    }

    /// Registers memory whose real address is `skew` past a multiple of eight.
    pub fn register_grant(&mut self, grant: Grant, skew: usize) -> Memory {
        let block = Rc::new(Block::new(grant.length as usize, skew));
        let address = block.pointer(block.bytes.start, 0).expose_provenance();
        // SAFETY: the host keeps the block until its shard is gone.
        let region = unsafe { Region::new(self.key().0, grant, Mapping { address, guard: None }) };
        let memory = Memory { block, region: Arc::new(region) };
        self.shard.keys_mut().insert_region(Arc::clone(&memory.region));
        self.registered.push(memory.clone());
        memory
    }

    pub fn deregister(&mut self, memory: &Memory) {
        self.shard.keys_mut().remove(memory.region.rkey());
    }

    /// An unbound window, and its key.
    pub fn window(&mut self, kind: WindowKind) -> (Arc<Window>, Rkey) {
        let rkey = self.key();
        let window = Arc::new(Window::new(rkey, PD, kind));
        self.shard.keys_mut().insert_window(Arc::clone(&window));
        (window, rkey)
    }

    fn key(&mut self) -> Rkey {
        self.keys_drawn += 1;
        Rkey(u32::from(self.address.0[15]) << 24 | self.keys_drawn << 8 | 0x42)
    }
}
