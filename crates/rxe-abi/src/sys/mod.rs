//! The structures and constants of `<infiniband/verbs.h>`, under their C names.
//!
//! A C enumeration is a `u32`, since a caller can pass any value. A pointer to the visible part of
//! one of our objects is a [`Handle`](crate::handle::Handle).

mod attributes;
mod constants;
mod objects;
mod operations;
mod work;

pub use attributes::*;
pub use constants::*;
pub use objects::*;
pub use operations::*;
pub use work::*;
