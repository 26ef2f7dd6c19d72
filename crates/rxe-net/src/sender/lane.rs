//! One flow's way into the kernel, and what happens when the kernel says no.

use std::io;
use std::mem;
use std::time::{Duration, Instant};

use rxe_core::link::Flow;

use super::batch::Span;
use super::socket::FlowSocket;
use crate::capture::{Direction, Tap};

/// A backlog that does not move for this long is lost. Neighbour discovery gives up sooner.
const PATIENCE: Duration = Duration::from_secs(5);

/// Where the outcome of sending is noted.
#[derive(Default)]
pub(super) struct Ledger {
    /// Packets that the system refused for good.
    pub errors: u64,
    pub tap: Option<Tap>,
}

pub(super) struct Lane {
    pub flow: Flow,
    pub socket: FlowSocket,
    /// When the pool last looked this flow up, on a clock of its own.
    pub last_used: u64,
    /// Batches that found the socket full. UC and UD never resend, so they are kept.
    backlog: Vec<Span>,
    backlog_bytes: Vec<u8>,
    last_progress: Instant,
}

impl Lane {
    pub fn new(flow: Flow, socket: FlowSocket) -> Self {
        let (backlog, backlog_bytes) = Default::default();
        Self { flow, socket, last_used: 0, backlog, backlog_bytes, last_progress: Instant::now() }
    }

    #[inline]
    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Sends `batches` out of `buffer`, and keeps those for which there is no room.
    #[inline]
    pub fn transmit(&mut self, mut batches: &[Span], buffer: &mut [u8], ledger: &mut Ledger) {
        while let Some(&first) = batches.first() {
            if self.has_backlog() {
                return batches.iter().for_each(|&batch| self.keep(batch, buffer));
            }
            let done = match self.socket.send(batches.iter().map(|batch| batch.message(buffer))) {
                Ok(sent) => {
                    self.record(&batches[..sent], buffer, ledger);
                    sent
                }
                Err(error) => {
                    self.recover(first, &error, buffer, ledger);
                    1
                }
            };
            batches = &batches[done..];
        }
    }

    /// Offers the backlog to the kernel again.
    pub fn retry(&mut self, ledger: &mut Ledger) {
        while self.has_backlog() {
            let messages = self.backlog.iter().map(|batch| batch.message(&self.backlog_bytes));
            match self.socket.send(messages) {
                Ok(sent) => {
                    self.record(&self.backlog[..sent], &self.backlog_bytes, ledger);
                    self.backlog.drain(..sent);
                    self.last_progress = Instant::now();
                }
                Err(error) if is_transient(&error) => {
                    if self.last_progress.elapsed() > PATIENCE {
                        self.abandon(ledger);
                    }
                    return;
                }
                Err(_) => {
                    let batches = mem::take(&mut self.backlog);
                    let mut buffer = mem::take(&mut self.backlog_bytes);
                    return self.transmit(&batches, &mut buffer, ledger);
                }
            }
        }
    }

    /// Counts the backlog as lost.
    pub fn abandon(&mut self, ledger: &mut Ledger) {
        ledger.errors += self.backlog.drain(..).map(|batch| u64::from(batch.packets)).sum::<u64>();
    }

    #[cold]
    fn recover(&mut self, batch: Span, error: &io::Error, buffer: &mut [u8], ledger: &mut Ledger) {
        if is_transient(error) {
            self.keep(batch, buffer);
        } else if batch.packets > 1 && may_concern_segmentation(error) {
            let errors = ledger.errors;
            for packet in batch.split() {
                self.socket.icrc(packet.segment_len).seal(0, &mut buffer[packet.range()]);
                self.transmit(&[packet], buffer, ledger);
            }
            if ledger.errors == errors {
                self.socket.note_refused_batch(batch.packets);
            }
        } else {
            if error.raw_os_error() == Some(libc::EMSGSIZE) {
                self.socket.note_too_long(batch.segment_len);
            }
            ledger.errors += u64::from(batch.packets);
        }
    }

    fn keep(&mut self, batch: Span, buffer: &[u8]) {
        if !self.has_backlog() {
            self.backlog_bytes.clear();
            self.last_progress = Instant::now();
        }
        let start = self.backlog_bytes.len();
        self.backlog_bytes.extend_from_slice(&buffer[batch.range()]);
        self.backlog.push(Span { start, end: self.backlog_bytes.len(), ..batch });
    }

    #[inline]
    fn record(&self, sent: &[Span], buffer: &[u8], ledger: &mut Ledger) {
        let Some(tap) = &mut ledger.tap else { return };
        for batch in sent {
            let packets = buffer[batch.range()].chunks(batch.segment_len);
            tap.record(Direction::Sent, &self.socket.envelope, &self.flow.route, packets);
        }
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENOBUFS | libc::ENOMEM | libc::EINTR))
}

/// Kernels and emulators refuse a batch in several ways, some of which have other causes too.
fn may_concern_segmentation(error: &io::Error) -> bool {
    use libc::{EINVAL, EIO, EMSGSIZE, ENOPROTOOPT, ENOSYS, EOPNOTSUPP};
    matches!(
        error.raw_os_error(),
        Some(EINVAL | EIO | EMSGSIZE | ENOPROTOOPT | ENOSYS | EOPNOTSUPP)
    )
}
