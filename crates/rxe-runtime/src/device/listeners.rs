//! A context's asynchronous events, and the threads that wait on it.

use std::sync::{Mutex, Weak};

use rxe_check::checker;
use rxe_core::event::Event;

use crate::announcements::Channel;
use crate::{EventQueue, lock};

/// A program that never reads its events keeps no more than this many about the port.
const MAX_PORT_EVENTS: usize = 4096;

/// Something that happened apart from any work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AsyncEvent {
    /// It happened to a queue or queue pair. None is left waiting once that has been dropped.
    Object {
        /// The token that the object was created with, which no other live object may have.
        token: u64,
        /// What happened.
        event: Event,
    },
    /// The link has come up.
    PortActive,
    /// The link has gone down.
    PortError,
    /// The GID table has changed.
    GidChange,
    /// The device has gone, and all its queue pairs have been flushed.
    DeviceFatal,
}

/// The queues on which a context's threads may be waiting.
pub(crate) struct Listeners {
    pub(crate) events: EventQueue<AsyncEvent>,
    pub(crate) channels: Mutex<Vec<Weak<Channel>>>,
}

impl Listeners {
    pub(crate) fn object_event(&self, token: u64, event: Event) {
        if event == Event::CqOverflow {
            checker().inspect(|checker| checker.ledger.overflowed(token));
        }
        self.events.push(Some(token), AsyncEvent::Object { token, event });
    }

    pub(crate) fn port_event(&self, event: AsyncEvent) {
        if self.events.waiting() < MAX_PORT_EVENTS {
            self.events.push(None, event);
        }
    }

    pub(crate) fn device_lost(&self) {
        self.events.push(None, AsyncEvent::DeviceFatal);
        self.events.close();
        lock(&self.channels).iter().filter_map(Weak::upgrade).for_each(|channel| channel.close());
    }
}
