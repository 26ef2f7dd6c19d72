//! Brings the connection manager's news to the ID that it concerns.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use rxe_control::cm::{Action, Request};
use rxe_control::{Client, Mode, protocol};
use rxe_core::link::Route;
use rxe_core::{Gid, cm};
use rxe_net::{Capture, Settings};

use crate::{Error, EventQueue, lock};

/// An ID, to the thread that hears from the control plane. That thread also delivers replies, so
/// these must not wait for one.
pub(crate) trait Addressee: Send + Sync {
    /// `event` is about the ID `number`: this one, or a new one that asks it for a connection.
    fn hear(&self, number: cm::Id, event: cm::Event);

    /// The search for a peer has ended.
    fn sought(&self, peer: Gid, found: bool);
}

/// A queue of events of any type.
trait Waited: Send + Sync {
    fn wake_for_good(&self);
}

impl<T: Send> Waited for EventQueue<T> {
    fn wake_for_good(&self) {
        self.close();
    }
}

/// An engine's IDs and channels.
#[derive(Default)]
pub(crate) struct Switchboard {
    addressees: Mutex<HashMap<cm::Id, Arc<dyn Addressee>>>,
    capture: OnceLock<Option<Capture>>,
    channels: Mutex<Vec<Weak<dyn Waited>>>,
}

impl Switchboard {
    pub(crate) fn deliver(&self, client: &Client, number: cm::Id, event: cm::Event) {
        let listener = match event {
            cm::Event::Requested { listener, .. } => Some(listener),
            _ => None,
        };
        if let Some(addressee) = self.addressee(listener.unwrap_or(number)) {
            addressee.hear(number, event);
        } else if listener.is_some() {
            // That refuses a request whose listener has gone.
            _ = client.tell(protocol::Request::Cm(Request::On(number, Action::Destroy)));
        }
    }

    pub(crate) fn sought(&self, number: cm::Id, peer: Gid, found: bool) {
        self.addressee(number).inspect(|addressee| addressee.sought(peer, found));
    }

    /// Tells every ID that its device has gone with the daemon, and wakes every reader.
    pub(crate) fn lose(&self) {
        let addressees = lock(&self.addressees).clone();
        addressees.iter().for_each(|(&number, it)| it.hear(number, cm::Event::DeviceRemoved));
        let channels: Vec<_> = lock(&self.channels).iter().filter_map(Weak::upgrade).collect();
        channels.iter().for_each(|queue| queue.wake_for_good());
    }

    /// If the process captures its packets, to `chosen` or as the environment says, asks for those
    /// that the control plane handles.
    pub(crate) fn start_capture(
        &self,
        client: &Client,
        chosen: Option<&Capture>,
    ) -> Result<(), Error> {
        if self.capture.get().is_some() {
            return Ok(());
        }
        // An embedded control plane reads the environment itself.
        let embedded = client.daemon().mode == Mode::Embedded;
        let ambient = Settings::new(0, 0).with_environment()?.capture.filter(|_| !embedded);
        if self.capture.get_or_init(|| chosen.cloned().or(ambient)).is_some() {
            client.tell(protocol::Request::Cm(Request::Mirror))?;
        }
        Ok(())
    }

    pub(crate) fn record(&self, sent: bool, route: &Route, packet: &mut [u8]) {
        if let Some(Some(capture)) = self.capture.get() {
            capture.record_relayed(sent, route, packet);
        }
    }

    pub(crate) fn add_channel<T: Send + 'static>(&self, queue: &Arc<EventQueue<T>>) {
        let mut channels = lock(&self.channels);
        // Sweeping only before the list would grow keeps the cost of a channel constant.
        if channels.len() == channels.capacity() {
            channels.retain(|queue| queue.strong_count() > 0);
            let live = channels.len();
            channels.reserve(live);
        }
        channels.push(Arc::downgrade(queue) as _);
    }

    pub(crate) fn insert(&self, number: cm::Id, addressee: Arc<dyn Addressee>) {
        lock(&self.addressees).insert(number, addressee);
    }

    pub(crate) fn remove(&self, number: cm::Id) {
        lock(&self.addressees).remove(&number);
    }

    fn addressee(&self, number: cm::Id) -> Option<Arc<dyn Addressee>> {
        lock(&self.addressees).get(&number).cloned()
    }
}
