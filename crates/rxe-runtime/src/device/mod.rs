//! A device that this process has open: its shards, and what they all need a copy of.

mod listeners;
mod quota;

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

use rxe_control::{DeviceId, DeviceInfo};
use rxe_core::driving::{Placement, Threads};
use rxe_core::memory::KeyTable;
use rxe_core::qp::XrcQueue;
use rxe_core::{Gid, Rkey, Srqn};
use rxe_net::Settings;

pub use self::listeners::AsyncEvent;
pub(crate) use self::listeners::Listeners;
use self::quota::Quotas;
pub use self::quota::{MAX_OBJECTS, Permit};
use crate::cpus::Cpus;
use crate::disturbance;
use crate::driver::{Background, Driver, waiting_threads};
use crate::random::random;
use crate::session::Session;
use crate::{Error, lock};

/// The most shards that a process has on one device.
pub const MAX_SHARDS: usize = 16;
/// The most regions and windows that a process has on one device.
pub const MAX_KEYS: usize = 1 << 20;

/// The address space that a shard needs for its buffers, at most.
const SHARD_BYTES: usize = 3 << 20;
/// The same for each entry of a table that has just doubled.
const ENTRY_BYTES: usize = 64;

pub(crate) struct Device {
    pub(crate) id: DeviceId,
    pub(crate) session: Arc<Session>,
    info: Mutex<DeviceInfo>,
    /// The link-local address that has been waited for since the interface last changed.
    proven: Mutex<Option<Gid>>,
    settings: Settings,
    shards: [OnceLock<Background>; MAX_SHARDS],
    /// Held while a shard starts, which takes a call to the daemon.
    starting: Mutex<()>,
    placing: Mutex<(Placement, Cpus)>,
    tables: Mutex<Tables>,
    contexts: Mutex<Vec<Weak<Listeners>>>,
    lost: AtomicBool,
    pub(crate) device_memory: AtomicUsize,
    pub(crate) quotas: Quotas,
}

/// The originals of what every shard has a copy of.
#[derive(Default)]
pub(crate) struct Tables {
    pub(crate) keys: KeyTable,
    xrc_queues: HashMap<Srqn, XrcQueue>,
}

/// The shard for a new thread domain. Other queue pairs take theirs from the bottom.
pub fn next_thread_shard() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    MAX_SHARDS - 1 - NEXT.fetch_add(1, Relaxed) % (MAX_SHARDS - 1)
}

impl Device {
    pub(crate) fn new(session: Arc<Session>, info: DeviceInfo, settings: Settings) -> Self {
        Self {
            id: info.id,
            session,
            info: Mutex::new(info),
            proven: Mutex::default(),
            settings,
            shards: Default::default(),
            starting: Mutex::default(),
            placing: Mutex::default(),
            tables: Mutex::default(),
            contexts: Mutex::default(),
            lost: AtomicBool::new(false),
            device_memory: AtomicUsize::new(0),
            quotas: Quotas::default(),
        }
    }

    /// Whether new objects can be made.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.session.birth.check()?;
        if self.lost.load(SeqCst) { Err(Error::DeviceLost) } else { Ok(()) }
    }

    pub(crate) fn same_as(&self, other: &Self) -> Result<(), Error> {
        if std::ptr::eq(self, other) { Ok(()) } else { Err(Error::DifferentDevices) }
    }

    pub(crate) fn info(&self) -> Result<MutexGuard<'_, DeviceInfo>, Error> {
        self.check().map(|()| lock(&self.info))
    }

    /// A link-local address is a GID from the moment that the link is up, which is a second or two
    /// before packets can use it. This waits that time out.
    pub(crate) fn await_source(&self, source: Gid) {
        if source.is_link_local() && *lock(&self.proven) != Some(source) {
            let ifindex = lock(&self.info).ifindex;
            rxe_net::interface::await_proof(ifindex, source.ip());
            *lock(&self.proven) = Some(source);
        }
    }

    /// A shard that has been started.
    #[inline]
    pub(crate) fn started(&self, index: usize) -> Option<&Arc<Driver>> {
        self.shards.get(index)?.get().map(Background::driver)
    }

    pub(crate) fn drivers(&self) -> impl Iterator<Item = &Arc<Driver>> {
        (0..MAX_SHARDS).filter_map(|index| self.started(index))
    }

    /// Lets `choose` pick a shard, by what is known of the process's threads.
    pub(crate) fn place<R>(&self, choose: impl FnOnce(&mut Placement, Threads) -> R) -> R {
        let (placement, cpus) = &mut *lock(&self.placing);
        let cpus = cpus.count().clamp(1, MAX_SHARDS);
        choose(placement, Threads { cpus, waiters: waiting_threads() })
    }

    /// Shard `index`, or if that cannot be started, one that has been. Spreading is only for speed.
    pub(crate) fn shard_or_any(&self, index: usize) -> Result<(usize, &Arc<Driver>), Error> {
        self.shard(index).map(|driver| (index, driver)).or_else(|error| {
            self.check()?;
            (0..MAX_SHARDS).find_map(|index| Some((index, self.started(index)?))).ok_or(error)
        })
    }

    /// A shard, which is started if need be.
    pub(crate) fn shard(&self, index: usize) -> Result<&Arc<Driver>, Error> {
        self.check()?;
        let _one_at_a_time = lock(&self.starting);
        if let Some(driver) = self.started(index) {
            return Ok(driver);
        }
        let keys = lock(&self.tables).keys.count();
        Error::unless_room(SHARD_BYTES + keys * ENTRY_BYTES, "a shard")?;
        let lease = self.session.client.open_shard(self.id)?;
        let (slot, info) = (lease.slot, lock(&self.info).clone());
        let client = &self.session.client;
        let sharing = self.settings.shares_memory().then(|| client.sharing(self.id, slot));
        let background = (sharing.unwrap_or(Ok(None)).map_err(Error::from))
            .and_then(|sharing| {
                Background::start(lease, sharing, &info, &self.settings, self.session.birth)
            })
            .inspect_err(|_| client.close_shard(self.id, slot))?;

        let tables = lock(&self.tables);
        let driver = self.shards[index].get_or_init(|| background).driver();
        driver.with(|shard, _| {
            shard.keys_mut().clone_from(&tables.keys);
            shard.set_port_mtu(lock(&self.info).mtu());
            for (&number, queue) in &tables.xrc_queues {
                shard.set_xrc_queue(number, Some(queue.clone()));
            }
        })?;
        disturbance::apply(driver);
        // The news may have come while the shard was not listed yet.
        self.check().inspect_err(|_| driver.lose())?;
        Ok(driver)
    }

    pub(crate) fn tables(&self) -> Result<MutexGuard<'_, Tables>, Error> {
        self.session.birth.check().map(|()| lock(&self.tables))
    }

    /// Draws a key that is not in use, to be added before `tables` is unlocked.
    pub(crate) fn draw_key(&self, tables: &Tables) -> Result<Rkey, Error> {
        self.check()?;
        if tables.keys.count() >= MAX_KEYS {
            return Err(Error::Exhausted { what: "regions and windows", limit: MAX_KEYS });
        }
        let copies = 1 + self.drivers().count();
        Error::unless_room(tables.keys.entries_to_move() * ENTRY_BYTES * copies, "a key")?;
        loop {
            // Programs use keys of all zeros and all ones to mean none.
            let key = Rkey(random() as u32);
            if (1..0xff_ffff).contains(&(key.0 >> 8)) && tables.keys.is_free(key) {
                return Ok(key);
            }
        }
    }

    /// Changes every copy of the keys. Once this returns, no shard is using the old ones.
    pub(crate) fn change_keys(&self, tables: &mut Tables, change: impl Fn(&mut KeyTable)) {
        change(&mut tables.keys);
        self.drivers().for_each(|driver| _ = driver.with(|shard, _| change(shard.keys_mut())));
    }

    pub(crate) fn add_xrc_queue(&self, queue: XrcQueue) -> Result<Srqn, Error> {
        let mut tables = self.tables()?;
        if tables.xrc_queues.len() >= MAX_KEYS {
            return Err(Error::Exhausted { what: "XRC receive queues", limit: MAX_KEYS });
        }
        let number = loop {
            let number = Srqn(random() as u32 & 0xff_ffff);
            if number.0 != 0 && !tables.xrc_queues.contains_key(&number) {
                break number;
            }
        };
        for driver in self.drivers() {
            driver.with(|shard, _| shard.set_xrc_queue(number, Some(queue.clone())))?;
        }
        tables.xrc_queues.insert(number, queue);
        Ok(number)
    }

    /// With `purge`, the completions of its receives go too.
    pub(crate) fn remove_xrc_queue(&self, number: Srqn, purge: bool) {
        let Ok(mut tables) = self.tables() else { return };
        let purged = tables.xrc_queues.remove(&number).filter(|_| purge);
        for driver in self.drivers() {
            _ = driver.with(|shard, _| {
                shard.set_xrc_queue(number, None);
                purged.as_ref().inspect(|queue| queue.cq.purge_xrc(number, driver.slot));
            });
        }
    }

    pub(crate) fn add_context(&self, listeners: &Arc<Listeners>) -> Result<(), Error> {
        let mut contexts = lock(&self.contexts);
        contexts.retain(|context| context.strong_count() > 0);
        contexts.push(Arc::downgrade(listeners));
        self.check()
    }

    pub(crate) fn tell_contexts(&self, tell: impl Fn(&Listeners)) {
        lock(&self.contexts).iter().filter_map(Weak::upgrade).for_each(|context| tell(&context));
    }

    /// Takes `now` for the truth, unless a notice has replaced `known` meanwhile.
    pub(crate) fn catch_up(&self, known: &DeviceInfo, now: DeviceInfo) {
        let mut info = lock(&self.info);
        if *info == *known {
            *info = now;
        }
    }

    pub(crate) fn changed(&self, info: DeviceInfo, port_changed: bool, gids_changed: bool) {
        let (up, mtu) = (info.up, info.mtu());
        let gids: Vec<_> = info.gids.iter().flatten().copied().collect();
        *lock(&self.info) = info;
        *lock(&self.proven) = None;
        for driver in self.drivers() {
            _ = driver.with(|shard, _| {
                shard.set_port_mtu(mtu);
                shard.echoes_mut().set_own_addresses(gids.iter().copied());
            });
        }
        if port_changed {
            let event = if up { AsyncEvent::PortActive } else { AsyncEvent::PortError };
            self.tell_contexts(|context| context.port_event(event));
        }
        if gids_changed {
            self.tell_contexts(|context| context.port_event(AsyncEvent::GidChange));
        }
    }

    /// Flushes every queue pair, gives up the sockets, and wakes whoever waits.
    pub(crate) fn lose(&self) {
        if !self.lost.swap(true, SeqCst) {
            self.drivers().for_each(|driver| driver.lose());
            self.tell_contexts(Listeners::device_lost);
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        for background in self.shards.iter_mut().filter_map(OnceLock::take) {
            let slot = background.driver().slot;
            drop(background);
            self.session.client.close_shard(self.id, slot);
        }
    }
}
