//! The control protocol between applications and the daemon, and the control plane.
//!
//! An application's [`Client`] asks the control plane which devices there are and for a receive
//! socket on each one that it uses. Data packets never pass this way.
//!
//! This crate is internal to rxe; applications use `rxe-verbs`.

pub mod cm;
pub mod inventory;
#[cfg(feature = "plane")]
pub mod plane;
pub mod protocol;
pub mod stats;
pub mod status;
pub mod sysfs;

mod address;
mod client;
mod device;
mod error;
mod identity;
mod mark;
mod size;
mod sys;
mod text;
mod ticket;

pub use address::Address;
pub use client::{Client, Introductions, ShardLease, Visit, parse_wait};
pub use device::{DeviceId, DeviceInfo};
pub use error::{Error, Refusal, describe_port_holders};
pub use mark::Mark;
pub use protocol::{DaemonInfo, LocalNews, Mode, Notice, Standing};
pub use size::parse_size;
#[cfg(feature = "plane")]
pub use sys::watch;
pub use text::Escaped;
pub use ticket::Ticket;
