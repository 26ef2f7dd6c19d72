//! What joining a multicast group gives.

use rxe_core::link::Route;

/// An ID's place in a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    /// From the ID's address to the group.
    pub route: Route,
    /// Whether the queue pair only sends to the group.
    pub send_only: bool,
    /// The application's own.
    pub token: usize,
}
