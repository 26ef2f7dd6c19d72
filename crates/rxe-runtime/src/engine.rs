//! A process's connection to a control plane, and the devices that it has open there.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use rxe_control::{Client, DeviceId, DeviceInfo, Notice};
use rxe_net::{Capture, Faults};

use crate::device::Device;
use crate::process::{self, Resident};
use crate::session::Session;
use crate::switchboard::Switchboard;
use crate::{Error, between_forks, lock};

/// Locked only between forks. A forked child finds its parent's here too, and passes them over.
static ENGINES: Mutex<Engines> = Mutex::new(Engines { shared: Weak::new(), all: Vec::new() });

struct Engines {
    /// The one that [`Engine::shared`] hands out.
    shared: Weak<Engine>,
    all: Vec<Weak<Engine>>,
}

fn engines<R>(body: impl FnOnce(&mut Engines) -> R) -> R {
    between_forks(|| body(&mut lock(&ENGINES)))
}

/// Where a client's notices go.
type OnNotice = Box<dyn FnMut(Notice) + Send>;

/// What takes the place of the environment's settings.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// Damage to do to outgoing packets.
    pub faults: Option<Faults>,
    /// Where to record packets.
    pub capture: Option<Capture>,
    /// Whether to send UDP even to programs on this host.
    pub udp_only: bool,
}

/// A connection to a control plane. It lasts as long as anything that was opened through it.
pub struct Engine {
    pub(crate) session: Arc<Session>,
    pub(crate) overrides: Overrides,
    pub(crate) devices: Mutex<Vec<Weak<Device>>>,
    gone: AtomicBool,
    pub(crate) switchboard: Switchboard,
}

impl Engine {
    /// The engine that the whole process shares. If there is none, or its daemon has gone,
    /// `connect` makes the connection for a new one.
    pub fn shared(
        connect: impl FnOnce(OnNotice) -> Result<Client, rxe_control::Error>,
    ) -> Result<Arc<Self>, Error> {
        let usable = |engine: &Arc<Self>| engine.check_process().is_ok() && !engine.is_gone();
        let existing = engines(|engines| engines.shared.upgrade());
        if let Some(engine) = existing.filter(usable) {
            return Ok(engine);
        }
        let engine = Self::new(connect, Overrides::default())?;
        // Engines are dropped only once the list is unlocked.
        let rival = engines(|Engines { shared, .. }| {
            let rival = shared.upgrade();
            if !rival.as_ref().is_some_and(usable) {
                *shared = Arc::downgrade(&engine);
            }
            rival
        });
        Ok(rival.filter(usable).unwrap_or(engine))
    }

    /// An engine of its own.
    pub fn new(
        connect: impl FnOnce(OnNotice) -> Result<Client, rxe_control::Error>,
        overrides: Overrides,
    ) -> Result<Arc<Self>, Error> {
        Error::unless_room(0, "a connection to the daemon")?;
        // Before the engine exists no device is open, so no notice matters.
        let this = Arc::new(OnceLock::<Weak<Self>>::new());
        let listener = Arc::clone(&this);
        let client = connect(Box::new(move |notice| {
            if let Some(engine) = listener.get().and_then(Weak::upgrade) {
                engine.notice(notice);
            }
        }))?;
        let engine = Arc::new(Self {
            session: Arc::new(Session::new(client)),
            overrides,
            devices: Mutex::default(),
            gone: AtomicBool::new(false),
            switchboard: Switchboard::default(),
        });
        this.get_or_init(|| Arc::downgrade(&engine));
        process::enrol(&engine);
        engines(|Engines { all, .. }| {
            all.retain(|engine| engine.strong_count() > 0);
            all.push(Arc::downgrade(&engine));
        });
        Ok(engine)
    }

    /// Those that this process has made.
    pub(crate) fn all() -> impl Iterator<Item = Arc<Self>> {
        let all = engines(|engines| engines.all.clone());
        all.into_iter().filter_map(|it| it.upgrade()).filter(|it| it.check_process().is_ok())
    }

    /// Fails in a forked child.
    pub(crate) fn check_process(&self) -> Result<(), Error> {
        self.session.birth.check()
    }

    /// The connection.
    pub fn client(&self) -> &Client {
        &self.session.client
    }

    /// Whether the daemon has gone.
    pub fn is_gone(&self) -> bool {
        self.gone.load(Relaxed)
    }

    /// The devices as they are now.
    pub fn devices(&self) -> Result<Vec<DeviceInfo>, Error> {
        Ok(self.client().devices_by_preference()?)
    }

    pub(crate) fn open_devices(&self) -> Vec<Arc<Device>> {
        lock(&self.devices).iter().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn device(&self, id: DeviceId) -> Option<Arc<Device>> {
        self.open_devices().into_iter().find(|device| device.id == id)
    }

    fn notice(&self, notice: Notice) {
        match notice {
            Notice::DeviceAdded(_) => {}
            Notice::Mirrored { sent, route, mut packet } => {
                self.switchboard.record(sent, &route, &mut packet)
            }
            Notice::Cm(id, event) => self.switchboard.deliver(self.client(), id, event),
            Notice::Sought { id, peer, found } => self.switchboard.sought(id, peer, found),
            Notice::DeviceChanged { device: info, port_changed, gids_changed } => {
                if let Some(device) = self.device(info.id) {
                    device.changed(info, port_changed, gids_changed);
                }
            }
            Notice::DeviceRemoved(id) => self.device(id).iter().for_each(|device| device.lose()),
            Notice::DaemonGone => {
                self.gone.store(true, Relaxed);
                self.open_devices().iter().for_each(|device| device.lose());
                self.switchboard.lose();
            }
        }
    }
}

impl Resident for Engine {
    fn abandon(&self) {
        self.client().abandon_after_fork();
    }
}
