//! UDP sockets for RoCEv2: batching, steering, fault injection and capture.
//!
//! This crate is internal to rxe; applications use `rxe-verbs`.

pub mod interface;
pub mod netlink;
pub mod probe;
pub mod steering;

mod capture;
mod data_path;
mod fault;
mod next_hop;
mod prefix;
mod receiver;
mod send_sockets;
mod sender;
mod settings;
mod sys;

pub use capture::{Capture, CaptureError};
pub use data_path::{DataPath, Outlet};
pub use fault::{Faults, FaultsError, parse_chance, parse_delay};
pub use netlink::Wiring;
pub use next_hop::NextHop;
pub use receiver::Receiver;
pub use settings::{Settings, SettingsError};
