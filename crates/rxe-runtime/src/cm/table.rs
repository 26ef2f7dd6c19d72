//! Brings the control plane's news to the ID that it concerns.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use rxe_control::cm::{Action, Request};
use rxe_control::{Mode, protocol};
use rxe_core::link::Route;
use rxe_core::{Gid, cm};
use rxe_net::{Capture, Settings};

use super::channel::{Inbox, Queue};
use super::flush::fail;
use super::{Event, Id};
use crate::{Engine, Error, lock};

/// An engine's IDs and channels.
#[derive(Default)]
pub(crate) struct Table {
    inboxes: Mutex<HashMap<cm::Id, Arc<Inbox>>>,
    capture: OnceLock<Option<Capture>>,
    channels: Mutex<Vec<Weak<Queue>>>,
}

impl Table {
    pub(crate) fn deliver(&self, engine: &Arc<Engine>, id: cm::Id, event: cm::Event) {
        let (id, event) = match event {
            cm::Event::Requested { listener, local, peer, terms } => {
                let request = Id::requested(engine, id, local, peer, terms);
                (listener, Event::Requested(Box::new(request)))
            }
            event => (id, Event::Remote(event)),
        };
        // A request for a listener that has gone is dropped here, which refuses it.
        let Some(inbox) = lock(&self.inboxes).get(&id).cloned() else { return };
        // Held until the event is queued, so that whoever names a queue pair too late finds it.
        let flushed_at_end = lock(&inbox.flushed_at_end);
        // A rejection can overtake this end's word that it is ready.
        let ends = matches!(
            event,
            Event::Remote(cm::Event::Disconnected { .. } | cm::Event::Rejected { .. })
        );
        if let Some(qp) = flushed_at_end.as_ref().filter(|_| ends) {
            // These fail only if the device has gone, which has flushed everything.
            _ = qp.context().drain().and_then(|()| fail(Some(qp)));
            _ = engine.client().tell(protocol::Request::Cm(Request::On(id, Action::Disconnect)));
        }
        inbox.push(event);
    }

    pub(crate) fn sought(&self, id: cm::Id, peer: Gid, found: bool) {
        let Some(inbox) = lock(&self.inboxes).get(&id).cloned() else { return };
        inbox.push(match found {
            true => Event::AddressResolved,
            false => Event::AddressError(Error::Absent(peer)),
        });
    }

    /// Tells every ID that its device has gone with the daemon, and wakes every reader.
    pub(crate) fn lose(&self) {
        let inboxes: Vec<_> = lock(&self.inboxes).values().cloned().collect();
        inboxes.iter().for_each(|inbox| inbox.push(Event::Remote(cm::Event::DeviceRemoved)));
        lock(&self.channels).iter().filter_map(Weak::upgrade).for_each(|queue| queue.close());
    }

    /// If the process captures its packets, asks for those that the control plane handles.
    pub(super) fn start_capture(&self, engine: &Engine) -> Result<(), Error> {
        if self.capture.get().is_some() {
            return Ok(());
        }
        // An embedded control plane reads the environment itself.
        let embedded = engine.client().daemon().mode == Mode::Embedded;
        let ambient = Settings::new(0, 0).with_environment()?.capture.filter(|_| !embedded);
        if self.capture.get_or_init(|| engine.overrides.capture.clone().or(ambient)).is_some() {
            engine.client().tell(protocol::Request::Cm(Request::Mirror))?;
        }
        Ok(())
    }

    pub(crate) fn record(&self, sent: bool, route: &Route, packet: &mut [u8]) {
        if let Some(Some(capture)) = self.capture.get() {
            capture.record_relayed(sent, route, packet);
        }
    }

    pub(super) fn add_channel(&self, queue: &Arc<Queue>) {
        let mut channels = lock(&self.channels);
        // Sweeping only before the list would grow keeps the cost of a channel constant.
        if channels.len() == channels.capacity() {
            channels.retain(|queue| queue.strong_count() > 0);
            let live = channels.len();
            channels.reserve(live);
        }
        channels.push(Arc::downgrade(queue));
    }

    pub(super) fn insert(&self, id: cm::Id, inbox: &Arc<Inbox>) {
        lock(&self.inboxes).insert(id, Arc::clone(inbox));
    }

    pub(super) fn remove(&self, id: cm::Id) {
        lock(&self.inboxes).remove(&id);
    }
}
