//! Lists of buffers.

use std::{fmt, iter, mem};

use crate::Buffer;

/// Buffers in order: a scatter/gather list, or what a completion hands back.
///
/// Collect buffers into one, and iterate to take them out. Neither allocates.
#[derive(Default)]
pub struct Buffers(Option<Buffer>);

impl Buffers {
    /// Whether it has no buffers.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Looks at the buffers without taking them.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &Buffer> {
        iter::successors(self.0.as_ref(), |buffer| buffer.rest())
    }

    /// Puts `front` before these, in a time that depends only on its own length.
    #[inline]
    pub(crate) fn prepend(&mut self, mut front: Self) {
        let back = mem::replace(&mut self.0, front.0.take());
        let mut end = &mut self.0;
        while let Some(buffer) = end {
            end = buffer.rest_mut();
        }
        *end = back;
    }

    /// Sets the lengths to what a message of `len` bytes has filled.
    #[inline]
    pub(crate) fn filled(&mut self, mut len: usize) {
        let mut list = &mut self.0;
        while let Some(buffer) = list {
            len -= buffer.fill_from(len);
            list = buffer.rest_mut();
        }
    }
}

impl Iterator for Buffers {
    type Item = Buffer;

    #[inline]
    fn next(&mut self) -> Option<Buffer> {
        let mut first = self.0.take()?;
        self.0 = first.rest_mut().take();
        Some(first)
    }
}

impl FromIterator<Buffer> for Buffers {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Buffer>>(buffers: I) -> Self {
        let mut list = Self::default();
        buffers.into_iter().fold(&mut list.0, |end, buffer| end.insert(buffer).rest_mut());
        list
    }
}

impl From<Buffer> for Buffers {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self(Some(buffer))
    }
}

impl Drop for Buffers {
    /// One at a time, because a long chain would overflow the stack.
    #[inline]
    fn drop(&mut self) {
        self.for_each(drop);
    }
}

impl fmt::Debug for Buffers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
