//! Everything between one shard of the protocol and the kernel.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rxe_core::Time;
use rxe_core::counters::Counter;
use rxe_core::link::{Batch, Flow, Link, Run, SendError, send_singly};

use crate::fault::Injector;
use crate::{Receiver, Sender, Settings};

/// A [`Receiver`] and a [`Sender`], with the faults and the capture that [`Settings`] ask for.
///
/// Nothing here blocks. To wait for packets, poll the descriptor.
pub struct DataPath {
    receiver: Receiver,
    outlet: Outlet,
}

/// The [`Link`] of a [`DataPath`].
pub struct Outlet {
    sender: Sender,
    injector: Option<Box<Injector>>,
}

impl DataPath {
    /// Receives on `socket`, a bound UDP socket, and sends from sockets of its own.
    pub fn new(socket: impl Into<OwnedFd>, settings: &Settings) -> io::Result<Self> {
        let injector = settings.faults.map(|faults| Box::new(Injector::new(faults)));
        Ok(Self {
            receiver: Receiver::new(socket)?,
            outlet: Outlet { sender: Sender::new(settings), injector },
        })
    }

    /// Takes packets to send. They may wait there until [`DataPath::flush`].
    #[inline]
    pub fn link(&mut self) -> &mut Outlet {
        &mut self.outlet
    }

    /// Like [`Receiver::receive`], and records what arrives if there is a capture.
    #[inline]
    pub fn receive(&mut self, mut handle: impl FnMut(Batch<'_>)) -> usize {
        self.receiver.receive(|batch| {
            if let Some(tap) = self.outlet.sender.tap() {
                tap.record_received(&batch);
            }
            handle(batch);
        })
    }

    /// Hands the kernel all that is due and that it will take. With nothing to send it is free.
    #[inline]
    pub fn flush(&mut self, now: Time) {
        let Outlet { sender, injector } = &mut self.outlet;
        if let Some(injector) = injector {
            injector.release(sender, now);
        }
        sender.flush();
    }

    /// Whether a flow is [`SendError::Busy`], so that [`DataPath::flush`] should come again soon.
    #[inline]
    pub fn has_backlog(&self) -> bool {
        let Outlet { sender, injector } = &self.outlet;
        sender.has_backlog() || injector.as_ref().is_some_and(|injector| injector.has_backlog())
    }

    /// When packets that a fault holds back need [`DataPath::flush`], as of the last call to it.
    #[inline]
    pub fn next_deadline(&self) -> Option<Time> {
        self.outlet.injector.as_ref()?.next_deadline()
    }

    /// The totals of the counters that are kept here and not by the protocol.
    pub fn counters(&self) -> [(Counter, u64); 3] {
        let Outlet { sender, injector } = &self.outlet;
        [
            (Counter::SocketOverflows, self.receiver.overflows()),
            (Counter::SendErrors, sender.errors()),
            (Counter::FaultsInjected, injector.as_ref().map_or(0, |injector| injector.injected())),
        ]
    }
}

impl AsFd for DataPath {
    /// The socket that receives.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.receiver.as_fd()
    }
}

impl Link for Outlet {
    #[inline]
    fn send(
        &mut self,
        flow: &Flow,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> bool,
    ) -> Result<(), SendError> {
        let Some(injector) = &mut self.injector else { return self.sender.send(flow, len, write) };
        // A packet that is held back cannot report a refusal later.
        self.sender.admit(flow, len)?;
        injector.send(&mut self.sender, flow, len, write)
    }

    #[inline]
    fn send_run(&mut self, flow: &Flow, run: &mut impl Run) {
        match self.injector {
            None => self.sender.send_run(flow, run),
            Some(_) => send_singly(self, flow, run),
        }
    }
}
