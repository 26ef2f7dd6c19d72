//! The verbs objects.

mod block;
mod channel;
mod context;
mod cq;
mod device_memory;
mod listing;
mod memory;
mod outlets;
mod posting;
mod qp;
mod srq;
mod watcher;

pub use channel::CompletionChannel;
pub use context::{Context, Destination, Pd, Xrcd};
pub use cq::{Cq, CqSpec};
pub use device_memory::{DeviceMemory, MAX_DEVICE_MEMORY};
pub use memory::{Mr, Mw, Registration};
pub use posting::Posting;
pub use qp::{Qp, QpSpec, ReceiveSpec};
pub use srq::{Srq, SrqSpec};
pub use watcher::set_failure_hook;
