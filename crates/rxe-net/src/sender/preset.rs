//! The segment length that a socket is set to.
//!
//! A batch that has the socket's own length needs no control message, and can leave by `sendto`.
//! That is about a quarter of a microsecond quicker, which shows when a reply and its ACK are all
//! that the batch holds. Setting the length costs as much, so only a habit earns it.

use socket2::Socket;

use crate::sys::{self, Message};

/// How many batches in a row, each alone in its system call, make a habit.
const HABIT: u8 = 8;

#[derive(Default)]
pub(super) struct Preset {
    /// 0 if the socket does not cut.
    pub segment_len: usize,
    latest: usize,
    repeats: u8,
}

impl Preset {
    /// Notes a message that the kernel took, in a call of its own.
    #[inline]
    pub fn note(&mut self, message: Message<'_>, socket: &Socket) {
        if message.is_lone() {
            return;
        }
        let repeats = if message.segment_len == self.latest { self.repeats } else { 0 };
        (self.latest, self.repeats) = (message.segment_len, repeats.saturating_add(1));
        if self.repeats == HABIT {
            self.set(message.segment_len, socket);
        }
    }

    /// Makes the socket cut nothing. A kernel that refuses segmentation refuses even lone packets
    /// from a socket that is set to cut.
    pub fn clear(&mut self, socket: &Socket) {
        self.repeats = 0;
        self.set(0, socket);
    }

    fn set(&mut self, segment_len: usize, socket: &Socket) {
        if segment_len != self.segment_len
            && sys::set_option(socket, libc::SOL_UDP, libc::UDP_SEGMENT, segment_len as _).is_ok()
        {
            self.segment_len = segment_len;
        }
    }
}
