//! Everything between one shard of the protocol and the kernel.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rxe_core::Time;
use rxe_core::counters::Counter;
use rxe_core::link::{Batch, Flow, Link, Run, SendError};

use crate::fault::Injector;
use crate::prefix::Prefix;
use crate::sender::Sender;
use crate::{Faults, Receiver, Settings};

/// How soon an injector that could not pass its packets on tries again.
const INJECTOR_RETRY: Duration = Duration::from_micros(100);

/// A [`Receiver`] and a sender, with the faults and the capture that [`Settings`] ask for.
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
    /// Receives on `socket`, a bound UDP socket, and sends from other sockets. It opens all that
    /// it will ever need now.
    pub fn new(socket: impl Into<OwnedFd>, settings: &Settings) -> io::Result<Self> {
        let injector = settings.faults.map(|faults| Box::new(Injector::new(faults)));
        Ok(Self {
            receiver: Receiver::new(socket)?,
            outlet: Outlet { sender: Sender::new(settings)?, injector },
        })
    }

    /// Changes the faults, if some are given. While the port `is_down`, nothing passes either way.
    pub fn disturb(&mut self, faults: Option<Faults>, is_down: bool) {
        if faults.is_some() || is_down || self.outlet.injector.is_some() {
            let harmless = || Box::new(Injector::new(Faults::default()));
            self.outlet.injector.get_or_insert_with(harmless).change(faults, is_down);
        }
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
            if self.outlet.injector.as_ref().is_some_and(|injector| injector.is_down()) {
                return;
            }
            if let Some(tap) = self.outlet.sender.tap() {
                tap.record_received(&batch);
            }
            handle(batch);
        })
    }

    /// Hands the kernel all that is due and that it will take. With nothing to send it is free.
    ///
    /// Tells whether it gave packets up, which moves a counter.
    #[inline]
    pub fn flush(&mut self, now: Time) -> bool {
        let Outlet { sender, injector } = &mut self.outlet;
        if let Some(injector) = injector {
            injector.release(sender, now);
        }
        sender.flush(now)
    }

    /// When packets that the kernel has no room for, or that a fault holds back, next need
    /// [`DataPath::flush`].
    #[inline]
    pub fn deadline(&self, now: Time) -> Option<Time> {
        let Outlet { sender, injector } = &self.outlet;
        let backlog = sender.retry_in().map(|wait| now + wait);
        let Some(injector) = injector else { return backlog };
        let blocked = injector.has_backlog().then(|| now + INJECTOR_RETRY);
        [backlog, blocked, injector.next_deadline()].into_iter().flatten().min()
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
        self.sender.take_refusal(flow)?;
        self.put(flow, len, write)
    }

    /// A run cannot say why it stopped, so it leaves a refusal for [`Link::send`] to tell.
    #[inline]
    fn send_run(&mut self, flow: &Flow, run: &mut impl Run) {
        if self.sender.has_refusal(flow) {
            return;
        }
        loop {
            let packets = run.packets();
            let spared = self.injector.as_ref().map_or(packets, |faults| faults.spares(packets));
            self.sender.send_run(flow, &mut Prefix::new(run, spared));
            let (Some(injector), left) = (&mut self.injector, run.packets()) else { return };
            injector.passed(packets - left);
            if left > 0 {
                _ = self.put(flow, run.packet_len(), |packet| run.write_next(packet));
            }
            if run.packets() == left {
                return;
            }
        }
    }
}

impl Outlet {
    #[inline]
    fn put(
        &mut self,
        flow: &Flow,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> bool,
    ) -> Result<(), SendError> {
        let Some(injector) = &mut self.injector else { return self.sender.send(flow, len, write) };
        // A packet that is held back cannot be turned away later.
        self.sender.admit(flow, len)?;
        injector.send(&mut self.sender, flow, len, write)
    }
}
