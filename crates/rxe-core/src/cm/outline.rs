//! What a listing says of an ID.

use super::connection::State;
use super::{Id, Manager};
use crate::Qpn;

/// An ID that has asked for a connection, or been asked for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outline {
    /// The [`Device::id`](super::Device::id) that it is on.
    pub device: u32,
    /// Its queue pair, once it has named one.
    pub qpn: Option<Qpn>,
    /// Whether either end has disconnected, or given up.
    pub ended: bool,
}

impl Manager {
    /// Whether `id` is a listener.
    pub fn is_listening(&self, id: Id) -> bool {
        self.listeners.contains_key(&id)
    }

    /// The connection of `id`, if it has one.
    pub fn outline(&self, id: Id) -> Option<Outline> {
        self.connections.get(&id).map(|connection| Outline {
            device: connection.path.device.id,
            qpn: Some(connection.qpn).filter(|&qpn| qpn != Qpn::default()),
            ended: matches!(
                connection.state,
                State::DisconnectSent | State::DisconnectReceived | State::Timewait | State::Closed
            ),
        })
    }
}
