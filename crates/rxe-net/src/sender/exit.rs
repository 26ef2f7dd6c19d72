//! One sender's use of one socket.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::batch::Span;
use super::gauge::Gauge;
use super::preset::Preset;
use crate::send_sockets::SendSocket;
use crate::sys::{self, Message, Outbox};

pub(super) struct Exit {
    pub socket: Arc<SendSocket>,
    pub port: u16,
    pub gauge: Gauge,
    /// `None` if other senders have the socket too.
    preset: Option<Preset>,
    outbox: Box<Outbox>,
}

impl Exit {
    pub fn shared(socket: Arc<SendSocket>, port: u16) -> Self {
        Self {
            socket,
            port,
            gauge: Gauge::new(Instant::now()),
            preset: None,
            outbox: Outbox::new(),
        }
    }

    /// It has no port until it is dedicated to a flow.
    pub fn private(socket: SendSocket) -> Self {
        Self { preset: Some(Preset::default()), ..Self::shared(Arc::new(socket), 0) }
    }

    #[inline]
    pub fn is_private(&self) -> bool {
        self.preset.is_some()
    }

    /// Notes a batch that the kernel has taken.
    #[inline]
    pub fn charge(&mut self, batch: &Span) {
        self.socket.charge(batch.charge());
        if batch.unreliable {
            self.gauge.sent_unreliable(batch.charge());
        }
    }

    /// Asks the kernel for the socket's level, and tells the gauge.
    pub fn measure(&mut self, now: Instant) -> usize {
        let level = self.socket.measure();
        self.gauge.read(level, now);
        level
    }

    /// Sends the first few `messages` and tells how many. An error is this host's own verdict on
    /// the first.
    #[inline]
    pub fn send<'a>(
        &mut self,
        messages: impl ExactSizeIterator<Item = Message<'a>> + Clone,
    ) -> io::Result<usize> {
        let socket = &self.socket.socket;
        let segment_len = self.preset.as_ref().map_or(0, |preset| preset.segment_len);
        let sent = match sys::send(socket, &mut self.outbox, segment_len, messages.clone()) {
            Ok(sent) => sent,
            Err(error) => return self.insist(error, messages),
        };
        if let (Some(preset), 1) = (&mut self.preset, messages.len()) {
            messages.for_each(|message| preset.note(message, socket));
        }
        Ok(sent)
    }

    /// An ICMP error about any earlier packet fails the socket's next call, whoever makes it and
    /// wherever that goes. So a failure that may be one is believed only when it repeats with no
    /// ICMP message in the socket's queue.
    #[cold]
    fn insist<'a>(
        &mut self,
        mut error: io::Error,
        messages: impl ExactSizeIterator<Item = Message<'a>> + Clone,
    ) -> io::Result<usize> {
        const ATTEMPTS: usize = 16;
        const PROOF: usize = 3;
        let (socket, mut failures) = (&self.socket.socket, 0);
        for _ in 0..ATTEMPTS {
            if is_lack_of_room(&error) || error.raw_os_error() == Some(libc::EPERM) {
                return Err(error);
            }
            failures = if sys::take_errors(socket) { 0 } else { failures + 1 };
            if failures == PROOF {
                return Err(error);
            }
            let segment_len = self.preset.as_mut().map_or(0, |preset| {
                if failures > 0 {
                    preset.clear(socket);
                }
                preset.segment_len
            });
            match sys::send(socket, &mut self.outbox, segment_len, messages.clone()) {
                Err(again) => error = again,
                sent => return sent,
            }
        }
        Err(io::Error::from_raw_os_error(libc::EAGAIN))
    }
}

pub(super) fn is_lack_of_room(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENOBUFS | libc::ENOMEM | libc::EINTR))
}
