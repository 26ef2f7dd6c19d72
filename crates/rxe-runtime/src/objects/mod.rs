//! The verbs objects.

mod announcements;
mod block;
mod channel;
mod context;
mod cq;
mod device_memory;
mod listeners;
mod listing;
mod memory;
mod outlets;
mod posting;
mod qp;
mod quota;
mod srq;
mod watcher;

pub use channel::CompletionChannel;
pub use context::{Context, Destination, Pd, Xrcd};
pub use cq::{Cq, CqSpec};
pub use device_memory::{DeviceMemory, MAX_DEVICE_MEMORY};
pub use listeners::AsyncEvent;
pub(crate) use listeners::Listeners;
pub use memory::{Mr, Mw, Registration};
pub use posting::Posting;
pub use qp::{Qp, QpSpec, ReceiveSpec};
pub(crate) use quota::Quotas;
pub use quota::{MAX_OBJECTS, Permit};
pub use srq::{Srq, SrqSpec};
pub use watcher::set_failure_hook;
