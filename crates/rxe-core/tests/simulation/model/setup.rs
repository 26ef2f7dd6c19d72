//! Makes a scenario's connections, by hand or through the connection manager.

use std::net::SocketAddr;
use std::sync::Arc;

use fastrand::Rng;
use rxe_core::cm::{self, Binding, Event, Offer, Path, PortSpace, Terms, Transport};
use rxe_core::memory::WindowKind;
use rxe_core::qp::{Attributes, QpKind, XrcQueue};
use rxe_core::queue::ReceiveQueue;
use rxe_core::wire::{GRH_LEN, RnrTimer};
use rxe_core::work::{SendFlags, Target, Work};
use rxe_core::{Psn, Srqn};

use super::buffers::Supply;
use super::plan::{Data, Planner, Step, binding};
use super::stream::{Progress, Stream};
use super::{Connection, Run, Shape};
use crate::rig::{End, Log, PD, REGION_ACCESS, Spec, World, attributes};

impl Run {
    pub(super) fn add(&mut self, shape: &Shape) {
        let reliable = matches!(shape.kind, QpKind::Rc | QpKind::XrcSend);
        let xrc = shape.kind == QpKind::XrcSend;
        let kinds = [shape.kind, if xrc { QpKind::XrcReceive } else { shape.kind }];
        let [(a, a_supply), (b, b_supply)] = [0, 1].map(|side| self.end(shape, side, kinds[side]));
        let ends = [a, b];

        let depth = [1, 2, 3, 16][self.random.usize(..4)];
        let with = Attributes {
            mtu: shape.mtu,
            max_reads: depth,
            max_peer_reads: depth,
            rnr_timer: RnrTimer::new(self.random.u8(1..14)),
            ..attributes()
        };
        let ids = (shape.managed && shape.kind != QpKind::Ud).then(|| self.handshake(&ends, with));
        if ids.is_none() {
            let near_wrap = [0; 2].map(|_| Psn::default() - self.random.u32(..40));
            for side in [0, 1] {
                let (send_psn, receive_psn) = (near_wrap[side], near_wrap[1 - side]);
                let with = Attributes { send_psn, receive_psn, ..with };
                self.world.connect(&ends[side], &ends[1 - side], with);
            }
        }

        // Nothing is resent to an unreliable queue pair, so it has all its receives from the start.
        for supply in [a_supply, b_supply] {
            while !reliable && self.supplies[supply].post(&mut self.random) {}
        }

        let targets = [1, 0].map(|side| {
            let size = (self.longest + 64) * if reliable { 1 } else { 4 };
            self.world.hosts[ends[side].host].register(size, REGION_ACCESS)
        });
        // Each end begins by binding a window on the target that its peer works on.
        let windows = [0, 1].map(|side| {
            let kind = [WindowKind::Type1, WindowKind::Type2][self.random.usize(..2)];
            let (_, rkey) = self.world.hosts[ends[1 - side].host].window(kind);
            let zero_based = kind == WindowKind::Type2 && self.random.bool();
            let offered = matches!(shape.kind, QpKind::Rc | QpKind::Uc);
            offered.then(|| binding(rkey, kind, &targets[side], zero_based))
        });
        let streams = [0, 1].map(|side| {
            let (end, peer, target) = (&ends[side], &ends[1 - side], targets[side].clone());
            let (_, spare) = self.world.hosts[end.host].window(WindowKind::Type2);
            let initial = target.scribble(0, target.len());
            let mut planner = Planner {
                random: &mut self.random,
                kind: shape.kind,
                mtu: shape.mtu.bytes() as usize,
                longest: if shape.kind == QpKind::Ud {
                    self.longest.min(4096)
                } else {
                    self.longest
                },
                target: &target,
                counter: self.counters[peer.host].remote(0),
                window: windows[side],
                spare: (binding(spare, WindowKind::Type2, &end.memory, false), false),
                shadow: initial.clone(),
                claimed: Vec::new(),
            };
            let steps = plan(&mut planner, shape, side, windows[1 - side].map(Work::Bind));
            let local = steps.iter().map(Step::len).sum();
            let destination = match shape.kind {
                QpKind::Ud => self.world.datagram_target(end, peer),
                QpKind::XrcSend => Target::Xrc(Srqn(peer.qp.qpn().get())),
                _ => Target::Connected,
            };
            Stream {
                kind: shape.kind,
                steps,
                destination,
                local: self.world.hosts[end.host].register(local, REGION_ACCESS),
                target,
                initial,
                fragile: reliable && (shape.ends_badly || shape.aborted || self.severed),
                exact: reliable || self.calm,
                progress: Progress::default(),
            }
        });
        let (supplies, aborts) = ([a_supply, b_supply], reliable && shape.aborted);
        self.connections.push(Connection { ends, supplies, streams, ids, aborts });
    }

    /// An end, and the index of the supply of its receives.
    fn end(&mut self, shape: &Shape, side: usize, kind: QpKind) -> (End, usize) {
        let host = shape.hosts[side];
        let shared = kind == QpKind::XrcReceive || (kind == QpKind::Rc && shape.shares_receives);
        let srq = shared.then(|| self.supplies[host].queue.clone());
        let depth = [1, 2, 5, 32][self.random.usize(..4)];
        let end = self.world.end(host, Spec { kind, depth, cq_entries: 64, memory: 8, srq });
        if kind == QpKind::XrcReceive {
            let queue =
                XrcQueue { domain: PD, queue: end.receives.clone(), cq: end.receive_cq.clone() };
            self.world.hosts[host].shard.set_xrc_queue(Srqn(end.qp.qpn().get()), Some(queue));
        }
        if shared || kind == QpKind::XrcSend {
            return (end, host);
        }
        let slots = if kind == QpKind::Rc { 3 } else { shape.steps.max(1) };
        let (machine, size) = (&mut self.world.hosts[host], self.longest + GRH_LEN);
        self.supplies.push(Supply::new(machine, end.receives.clone(), slots, size));
        (end, self.supplies.len() - 1)
    }

    /// Connects two ends through their hosts' managers, and returns their IDs.
    fn handshake(&mut self, ends: &[End; 2], with: Attributes) -> [cm::Id; 2] {
        let world = &mut self.world;
        let [(client, _), (listener, address)] = ends.each_ref().map(|end| {
            let host = &mut world.hosts[end.host];
            let address = SocketAddr::new(host.address.ip(), 0);
            let binding = Binding { space: PortSpace::Tcp, address, reuse: false, v6_only: false };
            host.manager.bind(binding).unwrap()
        });
        let transport = match ends[0].qp.kind() {
            QpKind::Rc => Transport::Rc,
            QpKind::Uc => Transport::Uc,
            _ => Transport::Xrc,
        };
        let offer = |end: &End| Offer { transport, qpn: end.qp.qpn(), ..Offer::default() };
        let agree = |world: &mut World, end: &End, terms: Terms| {
            let Terms { path: Path { route, mtu, .. }, peer, receive_psn, send_psn } = terms;
            let peer_qpn = peer.qpn;
            world.bring_up(end, Attributes { route, mtu, peer_qpn, receive_psn, send_psn, ..with });
        };
        let [active, passive] = ends;
        let (device, route) =
            (world.hosts[active.host].device(), world.family.route(active.host, passive.host));
        let (path, now) =
            (Path { device, route, mtu: with.mtu, ack_timeout: with.timeout }, world.now());
        world.hosts[passive.host].manager.listen(listener, 0).unwrap();
        world.hosts[active.host]
            .manager
            .connect(now, client, address, path, offer(active))
            .unwrap();

        let (server, Event::Requested { terms, .. }) = next_event(world, passive) else {
            panic!("the listener heard no request");
        };
        agree(world, passive, terms);
        let (now, manager) = (world.now(), &mut world.hosts[passive.host].manager);
        manager.accept(now, server, offer(passive)).unwrap();
        manager.destroy(now, listener);

        let (_, Event::Accepted(terms)) = next_event(world, active) else {
            panic!("the client heard no reply");
        };
        agree(world, active, terms);
        world.hosts[active.host].manager.establish(client).unwrap();
        assert_eq!(next_event(world, passive), (server, Event::Established));
        [client, server]
    }
}

/// A receive queue that all of a host's queue pairs may share.
pub(super) fn shared_supply(
    world: &mut World,
    host: usize,
    size: usize,
    random: &mut Rng,
) -> Supply {
    let queue = Arc::new(ReceiveQueue::new(PD, 8, 4, Arc::new(Log::default())).unwrap());
    let mut supply = Supply::new(&mut world.hosts[host], queue, random.usize(1..=8), size);
    supply.shared = true;
    supply
}

pub(super) fn next_event(world: &mut World, end: &End) -> (cm::Id, Event) {
    let mut event = None;
    world.run_until(|world| {
        event = event.take().or_else(|| world.hosts[end.host].manager.poll_event());
        event.is_some()
    });
    event.unwrap()
}

fn plan(planner: &mut Planner<'_>, shape: &Shape, side: usize, bind: Option<Work>) -> Vec<Step> {
    if shape.kind == QpKind::XrcSend && side == 1 {
        return Vec::new();
    }
    let bind = bind.map(|bind| Step { flags: SendFlags::SIGNALED, ..Step::new(bind, Data::None) });
    let count = planner.random.usize(shape.steps / 4..=shape.steps);
    let mut steps: Vec<_> = bind.into_iter().chain((0..count).map(|_| planner.step())).collect();
    if shape.ends_badly && side == 0 && matches!(shape.kind, QpKind::Rc | QpKind::XrcSend) {
        steps.push(planner.bad_step());
    }
    if let Some(last) = steps.last_mut() {
        last.flags |= SendFlags::SIGNALED;
    }
    steps
}
