//! Local buffers, which have one owner at a time.

#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::slice;
use std::sync::Arc;

use super::allocation::Allocation;
use crate::{Access, Error, ErrorKind, Pd, Region, Result, Span};

/// Registered bytes that no peer can reach, used as a slice.
///
/// A buffer moves into a work request and comes back in its [`Completion`](crate::Completion), so
/// the program and the engine never have it at once. Like a `Vec` it has a length, which is what
/// is sent or read, and a capacity, which is what a receive can fill.
///
/// ```
/// # use rxe_verbs::*;
/// # fn main() -> Result<()> {
/// # let pd = Device::open()?.create_pd()?;
/// let mut buffer = pd.create_buffer(4096)?;
/// buffer.set(b"hello")?;
/// buffer[0] = b'j';
/// assert_eq!((&*buffer, buffer.capacity()), (&b"jello"[..], 4096));
/// # Ok(()) }
/// ```
///
/// A slice of it cannot outlast a post:
///
/// ```compile_fail,E0505
/// # use rxe_verbs::*;
/// # fn misuse(qp: Qp, buffer: Buffer) -> Result<()> {
/// let bytes = &buffer[..];
/// qp.post_receive(0, buffer)?;
/// println!("{bytes:?}");
/// # Ok(()) }
/// ```
pub struct Buffer(Box<Node>);

struct Node {
    block: Arc<Block>,
    /// No other buffer has any of the `capacity` bytes from here.
    offset: usize,
    capacity: usize,
    len: usize,
    /// Buffers chain themselves, so that lists of them take no allocation. Outside a list there is
    /// no rest.
    rest: Option<Buffer>,
}

/// The region comes first, so that the engine has let go of the memory before it is freed.
struct Block {
    region: Region,
    memory: Allocation,
}

/// How much of a buffer a request uses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    Len,
    Capacity,
}

impl Pd {
    /// Makes a buffer of `len` zeroed bytes.
    pub fn create_buffer(&self, len: usize) -> Result<Buffer> {
        self.create_block(len).map(|block| Buffer::new(block, 0, len))
    }

    /// Makes `count` buffers of `len` zeroed bytes each, with one registration. The memory is freed
    /// when the last of them is dropped.
    pub fn create_buffers(&self, count: usize, len: usize) -> Result<Vec<Buffer>> {
        let mut buffers = Vec::new();
        let total = count.checked_mul(len).filter(|_| buffers.try_reserve_exact(count).is_ok());
        let block = self.create_block(total.ok_or_else(|| {
            Error::new(ErrorKind::Exhausted, format!("cannot allocate {count} times {len} bytes"))
        })?)?;
        buffers.extend((0..count).map(|index| Buffer::new(Arc::clone(&block), index * len, len)));
        Ok(buffers)
    }

    fn create_block(&self, len: usize) -> Result<Arc<Block>> {
        let memory = Allocation::new(len)?;
        // SAFETY: the block outlives its region. Peers have no rights, and cannot get any through a
        // window, so the engine touches only buffers that a ledger holds.
        let region = unsafe { self.register(memory.start(), len, Access::LOCAL_WRITE) }?;
        Ok(Arc::new(Block { region, memory }))
    }
}

impl Buffer {
    fn new(block: Arc<Block>, offset: usize, len: usize) -> Self {
        Self(Box::new(Node { block, offset, capacity: len, len, rest: None }))
    }

    /// How many bytes it can hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// Changes its length, up to its capacity. No byte changes.
    #[inline]
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        self.0.len = super::within(..len, self.capacity())?.end;
        Ok(())
    }

    /// Makes it a copy of `bytes`, which must fit its capacity.
    #[inline]
    pub fn set(&mut self, bytes: &[u8]) -> Result<()> {
        self.set_len(bytes.len()).map(|()| self.copy_from_slice(bytes))
    }

    /// Takes as much of `len` for its length as fits, and returns that.
    #[inline]
    pub(super) fn fill_from(&mut self, len: usize) -> usize {
        self.0.len = len.min(self.0.capacity);
        self.0.len
    }

    /// Never for the program: a span can be copied, and so outlast the buffer's stay in a ledger.
    #[inline]
    pub(crate) fn span(&self, extent: Extent) -> Span {
        let Node { block, offset, capacity, len, .. } = &*self.0;
        block.region.span_at(*offset, if extent == Extent::Len { *len } else { *capacity })
    }

    #[inline]
    pub(super) fn rest(&self) -> Option<&Self> {
        self.0.rest.as_ref()
    }

    #[inline]
    pub(super) fn rest_mut(&mut self) -> &mut Option<Self> {
        &mut self.0.rest
    }

    #[inline]
    fn start(&self) -> *mut u8 {
        self.0.block.memory.start().wrapping_add(self.0.offset)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised and this buffer's alone, and the engine uses them only
        // while a ledger holds it.
        unsafe { slice::from_raw_parts(self.start(), self.0.len) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { slice::from_raw_parts_mut(self.start(), self.0.len) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

crate::debug_with!(Buffer: len, capacity);
