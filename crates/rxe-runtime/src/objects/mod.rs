//! The verbs objects.

mod channel;
mod context;
mod cq;
mod device_memory;
mod listing;
mod memory;
mod posting;
mod qp;
mod quota;
mod srq;
mod watcher;

pub use channel::CompletionChannel;
pub(crate) use context::Listeners;
pub use context::{AsyncEvent, Context, Destination, Pd, Xrcd};
pub use cq::{Cq, CqSpec};
pub use device_memory::{DeviceMemory, MAX_DEVICE_MEMORY};
pub use memory::{Mr, Mw, Registration};
pub use posting::Posting;
pub use qp::{Qp, QpSpec, ReceiveSpec};
pub(crate) use quota::Quotas;
pub use quota::{MAX_OBJECTS, Permit};
pub use srq::{Srq, SrqSpec};
pub use watcher::set_failure_hook;
