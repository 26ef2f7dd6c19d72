//! Which socket each flow sends from, and keeping that in step with the routing table.
//!
//! Most flows share the device's sockets, and name their source with each message. That costs a
//! little time, so each sender also has a private socket, which is set to one flow.

use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rxe_core::link::{Flow, Route};

use super::backlog::Backlog;
use super::batch::Span;
use super::exit::Exit;
use super::lane::Lane;
use super::lanes::Lanes;
use super::survey::{Engaged, Surveyor, Way, is_link_local};
use crate::Settings;
use crate::send_sockets::{SendSocket, Shared};
use crate::sys::Fields;

/// A flow that has been idle for this long may lose the private socket.
const TENURE: Duration = Duration::from_secs(1);
/// A flow that has been idle for this long is forgotten.
const MEMORY: Duration = Duration::from_secs(30);
/// How many busy flows have their routes looked up again in one sweep.
const SURVEYS_PER_SWEEP: usize = 16;

pub(super) struct Roads {
    pub lanes: Lanes,
    /// Those of the shared sockets, and last the private one.
    pub exits: Vec<Exit>,
    pub surveyor: Surveyor,
    settings: Settings,
    /// The lane that has the private socket.
    tenant: Option<usize>,
    /// Where the next sweep starts its surveys.
    cursor: usize,
}

impl Roads {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        let &Settings { interface, source_ports, send_buffer, ref sharing, .. } = settings;
        let shared = sharing.get_or_open(|| Shared::open(interface, source_ports, send_buffer))?;
        let (mut settings, private) = (settings.clone(), SendSocket::open(send_buffer)?);
        settings.segmentation &= private.segments;
        let exits = shared.sockets.iter().map(|(s, port)| Exit::shared(Arc::clone(s), *port));
        Ok(Self {
            lanes: Lanes::default(),
            exits: exits.chain([Exit::private(private)]).collect(),
            surveyor: Surveyor::new(shared, settings.interface),
            settings,
            tenant: None,
            cursor: 0,
        })
    }

    /// Adds a lane, and returns its place.
    pub fn open(&mut self, flow: &Flow) -> Result<usize, Engaged> {
        let (way, now) = (self.surveyor.way(&flow.route)?, Instant::now());
        let path_mtu = self.surveyor.mtu(&way, false)?;
        let place = self.add_lane(flow, way, path_mtu, now);
        self.share(place);
        self.offer_tenancy(place, now);
        Ok(place)
    }

    /// Not inlined, so that the lane is off the stack while the kernel is asked.
    #[inline(never)]
    fn add_lane(&mut self, flow: &Flow, way: Way, mtu: Option<NonZeroU32>, now: Instant) -> usize {
        self.lanes.insert(*flow, || Lane::new(*flow, way, mtu, &self.settings, now))
    }

    /// Forgets some lane that has no backlog and none of `batches`, if it soon finds one.
    #[inline(never)]
    pub fn make_room(&mut self, batches: &[Span]) -> bool {
        const TRIES: usize = 16;
        let end = self.lanes.end();
        let idle = (0..TRIES).map(|_| fastrand::usize(..end)).find(|&place| {
            self.lanes.get_mut(place).is_some_and(|lane| lane.due.is_none())
                && batches.iter().all(|batch| batch.lane != place)
        });
        idle.map(|place| self.close(place)).is_some()
    }

    /// Ages what is known, and renews some of it. No batch may be waiting outside a backlog.
    #[inline(never)]
    pub fn sweep(&mut self, now: Instant) {
        self.surveyor.age(now);
        let (start, end) = (self.cursor.min(self.lanes.end()), self.lanes.end());
        let (mut surveys, mut applicant) = (0, None);
        for place in (start..end).chain(0..start) {
            let Some(lane) = self.lanes.get_mut(place) else { continue };
            lane.vigil.age(now);
            let used = std::mem::take(&mut lane.used);
            if used {
                lane.last_used = now;
            }
            if lane.due.is_some() {
                continue;
            }
            if !used {
                (lane.backlog, lane.unlucky_since) = (Backlog::default(), None);
                if now - lane.last_used > MEMORY {
                    self.close(place);
                }
                continue;
            }
            // A new port may reorder packets, which only reliable queue pairs recover from.
            applicant = applicant.or((!lane.ever_unreliable).then_some(place));
            if surveys < SURVEYS_PER_SWEEP {
                (surveys, self.cursor) = (surveys + 1, place + 1);
                self.survey(place);
            }
        }
        if let Some(place) = applicant {
            self.offer_tenancy(place, now);
        }
    }

    fn survey(&mut self, place: usize) {
        let lane = &mut self.lanes[place];
        let Ok(way) = self.surveyor.way(&lane.flow.route) else { return };
        let moved = std::mem::replace(&mut lane.way, way).local != way.local;
        // IPv6 goes on sending from an address that is gone, if the socket is bound to it.
        let source = lane.flow.route.source.ip();
        if moved || self.tenant == Some(place) && self.surveyor.is_gone(source) {
            self.share(place);
        }
    }

    fn close(&mut self, place: usize) {
        self.tenant.take_if(|tenant| *tenant == place);
        self.lanes.remove(place);
    }

    /// Has a lane send from a shared socket.
    #[inline(never)]
    fn share(&mut self, place: usize) {
        self.tenant.take_if(|tenant| *tenant == place);
        let (interface, lane) = (self.interface_for(place), &mut self.lanes[place]);
        let (exit, hop_limit) = match lane.way.local {
            true => (Shared::LOCAL, lane.flow.route.hop_limit),
            false => self.surveyor.shared.assign(&lane.flow),
        };
        let fields = Fields { route: Route { hop_limit, ..lane.flow.route }, interface };
        lane.set_exit(exit, self.exits[exit].port, Some(fields));
    }

    /// Gives a lane with nothing waiting the private socket, if that is idle.
    #[inline(never)]
    fn offer_tenancy(&mut self, place: usize, now: Instant) {
        let (private, route) = (self.exits.len() - 1, self.lanes[place].flow.route);
        let is_busy =
            |lane: &Lane| lane.used || lane.due.is_some() || now - lane.last_used < TENURE;
        if route.destination.is_multicast()
            || self.tenant.is_some_and(|tenant| is_busy(&self.lanes[tenant]))
            || self.exits[private].socket.measure() > 0
        {
            return;
        }
        if let Some(tenant) = self.tenant {
            self.share(tenant);
        }
        let (interface, exit) = (self.interface_for(place), &mut self.exits[private]);
        if let Ok(port) = exit.socket.dedicate(&route, interface, self.settings.interface) {
            (exit.port, self.tenant) = (port, Some(place));
            self.lanes[place].set_exit(private, port, None);
        }
    }

    /// The interface that a lane must leave by, or 0 if the kernel is to choose.
    fn interface_for(&self, place: usize) -> u32 {
        let lane = &self.lanes[place];
        let is_tied = !lane.way.local || is_link_local(lane.flow.route.source.ip());
        if is_tied { self.settings.interface } else { 0 }
    }
}
