//! The error of a post, which owns what the request did.

use std::{fmt, io};

use crate::{Buffers, Error};

/// A work request was refused, and its buffers are handed back.
#[derive(Debug)]
#[non_exhaustive]
pub struct PostError {
    /// Why it was refused.
    pub error: Error,
    /// The buffers that it had, unchanged.
    pub buffers: Buffers,
}

impl fmt::Display for PostError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for PostError {}

impl From<PostError> for Error {
    fn from(refused: PostError) -> Self {
        refused.error
    }
}

impl From<PostError> for io::Error {
    fn from(refused: PostError) -> Self {
        refused.error.into()
    }
}
