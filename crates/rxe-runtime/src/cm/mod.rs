//! An application's side of the connection manager.
//!
//! The protocol runs in the control plane. Here an [`Id`] asks it to listen, connect and
//! disconnect, and moves a queue pair through its states in step. Events wait on a [`Channel`];
//! whoever takes one passes it through [`Id::absorb`] before acting on it.

mod channel;
mod flush;
mod handshake;
mod id;
mod inbox;
mod membership;
mod multicast;
mod rejection;
mod state;
mod transitions;

pub use channel::{Channel, Delivery};
pub use id::{Event, Id};
pub use inbox::{Receipt, Taken};
pub use membership::Membership;
pub use state::{Addresses, Options};
