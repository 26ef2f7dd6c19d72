//! The state of a stream, and what completions and calls do to it.

use std::io::{IoSlice, IoSliceMut};
use std::net::Shutdown;
use std::time::Duration;

use nix::errno::Errno;
use rxe_core::completion::{Completion, CompletionKind, Notice, Status};
use rxe_core::failure::Failure;
use rxe_core::qp::QpKind;
use rxe_core::work::{Target, Work};
use rxe_runtime::Pd;
use rxe_runtime::cm::Id;

use super::inflow::Inflow;
use super::mappings::Mappings;
use super::outflow::{MAX_WRITE, Outflow};
use super::wire::{Hello, Message};
use crate::memory::total;
use crate::outbox::Outbox;
use crate::{Error, Ready, Result, Settings, Signal};

/// Receives beyond the credit, for the messages that need none.
const UNCOUNTED: u32 = 64;

pub(super) struct Connection {
    /// Dropped before the memory that the peer writes to.
    pub outbox: Outbox,
    pub id: Id,
    pub pd: Pd,
    pub inflow: Inflow,
    outflow: Outflow,
    pub mappings: Mappings,
    pub peer: Hello,
    pub established: bool,
    /// Why nothing more can pass. What has arrived can still be read.
    pub failure: Option<Error>,
    /// The directions that this end has closed, and those that the peer has.
    ours: Closed,
    theirs: Closed,
    pub keepalive: Option<Duration>,
    silence: Duration,
}

#[derive(Clone, Copy, Default)]
struct Closed {
    reading: bool,
    writing: bool,
}

impl Connection {
    pub fn new(id: Id, pd: Pd, settings: &Settings, signal: &Signal) -> Result<Self> {
        let receives = settings.receive_queue + UNCOUNTED;
        let outbox = Outbox::new(&pd, QpKind::Rc, settings, receives, signal)?;
        id.prepare(&outbox.qp)?;
        (0..receives).try_for_each(|_| outbox.expect(0, &[]))?;
        let inflow = Inflow::new(&pd, settings)?;
        let (outflow, mappings, peer, established, failure) = Default::default();
        let (ours, theirs, silence, keepalive) =
            (Closed::default(), Closed::default(), Duration::ZERO, settings.keepalive);
        Ok(Self {
            outbox,
            id,
            pd,
            inflow,
            outflow,
            mappings,
            peer,
            established,
            failure,
            ours,
            theirs,
            keepalive,
            silence,
        })
    }

    pub fn meet(&mut self, peer: Hello) {
        (self.peer, self.outflow) = (peer, Outflow::new(&peer));
    }

    /// Takes in what has completed, and sends what that calls for.
    pub fn update(&mut self) {
        if !self.established || self.outbox.cq.is_empty() {
            return;
        }
        let (cq, mut outcome) = (self.outbox.cq.clone(), Ok(()));
        let polled = cq.poll(usize::MAX, |completion| {
            if outcome.is_ok() && self.failure.is_none() {
                outcome = self.complete(completion);
            }
        });
        match outcome.and(polled.map_err(Error::from)) {
            Ok(_) => self.catch_up(),
            Err(error) => self.fail(error),
        }
    }

    /// Sends the protocol's own messages that are due.
    pub fn catch_up(&mut self) {
        if self.failure.is_some() || self.theirs.reading || self.ours.both() {
            return;
        }
        let told = self.mappings.tell(&self.peer, &mut self.outbox);
        if let Err(error) = told.and_then(|()| self.inflow.replenish(&self.peer, &mut self.outbox))
        {
            self.fail(error);
        }
    }

    /// Ends the connection. Only the first reason counts.
    pub fn fail(&mut self, why: Error) {
        if self.failure.is_none() {
            self.failure = Some(why);
            // It fails only if there is no connection left to end.
            _ = self.id.disconnect(Some(&self.outbox.qp));
        }
    }

    fn complete(&mut self, completion: Completion) -> Result {
        if completion.status != Status::Success {
            return Err(match self.outbox.qp.failure() {
                Some(why @ Failure::NoReply { .. }) => Error::new(Errno::ETIMEDOUT, why),
                Some(why) => Error::new(Errno::ECONNRESET, why),
                None => Errno::ECONNRESET.into(),
            });
        }
        self.silence = Duration::ZERO;
        let message = match (completion.kind, completion.notice) {
            (CompletionKind::WriteReceived, Notice::Immediate(word)) => Message::parse(word),
            (CompletionKind::Receive, _) => return Err(Error::protocol("uses SEND")),
            _ => {
                self.outbox.finish(completion.id);
                return Ok(());
            }
        };
        match message {
            Message::Data(bytes) => self.inflow.arrive(bytes)?,
            Message::Credit(limit) => {
                self.outflow.credit(limit, completion.byte_len > 0, &self.inflow)?
            }
            Message::Mapped(index) => self.mappings.learn(index, self.inflow.mapping(index)?),
            Message::Disconnect => self.theirs = Closed { reading: true, writing: true },
            Message::Shutdown => self.theirs.writing = true,
            Message::Other => {}
        }
        self.outbox.expect(0, &[])
    }

    pub fn ready(&self) -> Ready {
        let failed = self.failure.is_some();
        let ended = failed || self.theirs.writing || self.ours.reading;
        let has_room = self.established && self.outflow.room(&self.outbox) > 0;
        let mut ready = Ready::empty();
        ready.set(Ready::READ, ended || self.inflow.waiting() > 0);
        ready.set(Ready::WRITE, self.may_write().map_or_else(|e| !e.would_block(), |()| has_room));
        ready.set(Ready::END, ended);
        ready.set(Ready::HANG_UP, self.error().is_some() || ended && self.ours.writing);
        ready.set(Ready::ERROR, self.error().is_some());
        ready
    }

    /// Why it failed, unless the peer had finished by then.
    pub fn error(&self) -> Option<&Error> {
        self.failure.as_ref().filter(|_| !self.theirs.writing)
    }

    pub fn read(&mut self, parts: &mut [IoSliceMut<'_>], skip: usize, peek: bool) -> Result<usize> {
        let len = self.inflow.peek(parts, skip);
        if len > 0 && !peek {
            self.inflow.consume(len);
            self.catch_up();
        }
        if len > 0 || self.theirs.writing || self.ours.reading || total(parts) == skip {
            return Ok(len);
        }
        Err(self.failure.clone().unwrap_or(Error::WOULD_BLOCK))
    }

    /// Makes one WRITE of the stream, and returns its length.
    pub fn write(&mut self, parts: &[IoSlice<'_>], skip: usize) -> Result<usize> {
        self.may_write()?;
        let len = fit(total(parts) - skip, self.outflow.room(&self.outbox))?;
        if len > 0 {
            self.outflow.send(&mut self.outbox, parts, skip, len)?;
        }
        Ok(len as usize)
    }

    /// Makes one WRITE to a buffer that the peer has mapped, and returns its length.
    pub fn write_at(&mut self, bytes: &[u8], offset: u64) -> Result<usize> {
        self.may_write()?;
        let place = self.mappings.find(offset)?;
        let len = fit(bytes.len(), place.length.min(self.outbox.room()).min(MAX_WRITE))?;
        let work = Work::Write { remote: place.at(0), immediate: None };
        let payload = (&[IoSlice::new(bytes)][..], 0..len as usize);
        self.outbox.send((work, Target::Connected), &[], payload, len).map(|()| len as usize)
    }

    fn may_write(&self) -> Result {
        match &self.failure {
            _ if self.ours.writing || self.theirs.reading => Err(Errno::EPIPE.into()),
            Some(_) if self.theirs.writing => Err(Errno::EPIPE.into()),
            Some(failure) => Err(failure.clone()),
            None if self.established && self.mappings.all_told() => Ok(()),
            None => Err(Error::WOULD_BLOCK),
        }
    }

    pub fn shutdown(&mut self, how: Shutdown) -> Result {
        if !self.established {
            return Err(Errno::ENOTCONN.into());
        }
        let owes_goodbye = how != Shutdown::Read && !self.ours.writing;
        self.ours.reading |= how != Shutdown::Write;
        self.ours.writing |= how != Shutdown::Read;
        if owes_goodbye && self.failure.is_none() && !self.theirs.reading {
            let goodbye = if self.ours.reading { Message::Disconnect } else { Message::Shutdown };
            self.outbox.tell(goodbye.to(self.peer.table.at(0)), &[], true)?;
        }
        Ok(())
    }

    /// Succeeds once the peer has acknowledged the goodbye, or wants nothing more.
    pub fn delivered(&self) -> Result {
        match &self.failure {
            _ if self.outbox.is_settled() || self.theirs.reading => Ok(()),
            failure => Err(failure.clone().unwrap_or(Error::WOULD_BLOCK)),
        }
    }

    /// Notes that `time` has passed. A WRITE of nothing finds out whether a silent peer is alive.
    pub fn age(&mut self, time: Duration) {
        self.silence += time;
        let due = self.keepalive.is_some_and(|keepalive| self.silence > keepalive);
        if due && self.established && self.failure.is_none() && self.outbox.is_settled() {
            let probe = Work::Write { remote: self.peer.table.at(0), immediate: None };
            self.outbox.tell(probe, &[], true).unwrap_or_else(|error| self.fail(error));
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // This sends any acknowledgement that is held back, ahead of the goodbye.
        self.fail(Error::CLOSED);
    }
}

impl Closed {
    fn both(self) -> bool {
        self.reading && self.writing
    }
}

/// How much of `wanted` goes into `room`.
fn fit(wanted: usize, room: u32) -> Result<u32> {
    if room == 0 && wanted > 0 {
        Err(Error::WOULD_BLOCK)
    } else {
        Ok(wanted.min(room as usize) as u32)
    }
}
