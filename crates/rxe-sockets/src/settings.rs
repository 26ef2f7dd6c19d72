//! What a program may choose about a socket.

use std::time::Duration;

/// A socket's options. Sizes count until it connects or listens, and are brought into range.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Bytes that may be on their way to the peer.
    pub send_buffer: u32,
    /// Bytes that may wait to be read.
    pub receive_buffer: u32,
    /// Writes that may be on their way to the peer.
    pub send_queue: u32,
    /// Writes that the peer may make while this end makes no call.
    pub receive_queue: u32,
    /// How many buffers the peer may map at once.
    pub mappings: u32,
    /// The silence after which the peer is asked whether it is alive.
    pub keepalive: Option<Duration>,
    /// Whether other sockets that say the same may have its port.
    pub reuse: bool,
    /// Whether the unspecified IPv6 address leaves IPv4 out.
    pub v6_only: bool,
    /// The TOS or traffic class.
    pub traffic_class: u8,
}

impl Settings {
    /// The usual [`keepalive`](Self::keepalive).
    pub const KEEPALIVE: Duration = Duration::from_secs(10);
    /// For how long closing usually waits for the peer to acknowledge what was written.
    pub const LINGER: Duration = Duration::from_secs(30);

    /// The same, with each size at the nearest that works.
    #[must_use]
    pub fn fitted(self) -> Self {
        let buffer = |bytes: u32| bytes.clamp(4 << 10, 256 << 20).next_power_of_two();
        // Credits are counted in 16 bits, and the peer compares them with a sign.
        let queue = |entries: u32| entries.clamp(16, 16 << 10);
        let mappings = match self.mappings {
            few @ ..=128 => few,
            many => many.min(127 << 8).next_multiple_of(1 << 8),
        };
        Self {
            send_buffer: buffer(self.send_buffer),
            receive_buffer: buffer(self.receive_buffer),
            send_queue: queue(self.send_queue),
            receive_queue: queue(self.receive_queue),
            mappings,
            ..self
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            send_buffer: 512 << 10,
            receive_buffer: 1 << 20,
            send_queue: 256,
            receive_queue: 1024,
            mappings: 0,
            keepalive: Some(Self::KEEPALIVE),
            reuse: false,
            v6_only: false,
            traffic_class: 0,
        }
    }
}
