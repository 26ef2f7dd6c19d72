//! Two connection managers, whose messages are forged, damaged and replayed while their
//! applications call anything at any time.

use std::net::SocketAddr;
use std::time::Duration;

use rxe_core::cm::mad::{self, Mad};
use rxe_core::cm::{Binding, Device, Id, Manager, Offer, Path, PortSpace, RejectReason, Transport};
use rxe_core::{Qpn, Time};

use super::Input;
use crate::rig::Family;

const PORT: u16 = 7471;

struct Managers {
    now: Time,
    family: Family,
    hosts: [Manager; 2],
    /// The IDs that each application holds.
    ids: [Vec<Id>; 2],
    /// The latest messages, whoever sent them, each with the host that it was for.
    sent: Vec<(usize, [u8; mad::LEN])>,
}

/// No manager may panic, report on an ID that was destroyed, or keep anything in the end.
pub fn run(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let (now, family, hosts) = (Time(0), input.pick(Family::BOTH), [1, 2].map(Manager::new));
    let mut managers = Managers { now, family, hosts, ids: Default::default(), sent: Vec::new() };
    for space in [PortSpace::Tcp, PortSpace::Udp] {
        let listener = managers.bind(1, space, PORT);
        managers.hosts[1].listen(listener, 4).unwrap();
    }
    while !input.is_empty() {
        managers.act(input);
        managers.collect();
    }

    for (host, ids) in managers.hosts.iter_mut().zip(managers.ids) {
        ids.into_iter().for_each(|id| host.destroy(managers.now, id));
        for _ in 0..100_000 {
            let Some(due) = host.poll_timeout() else { break };
            host.handle_timeout(due);
        }
        assert!(host.poll_event().is_none() && host.is_idle(), "{host:?}");
    }
}

impl Managers {
    fn bind(&mut self, side: usize, space: PortSpace, port: u16) -> Id {
        let address = SocketAddr::new(self.family.address(side).ip(), port);
        let binding = Binding { space, address, reuse: false, v6_only: false };
        let (id, _) = self.hosts[side].bind(binding).unwrap();
        self.ids[side].push(id);
        id
    }

    fn act(&mut self, input: &mut Input<'_>) {
        let (action, side, now) = (input.below(20), input.below(2), self.now);
        let newest_first = |len: usize, input: &mut Input<'_>| {
            len.checked_sub(1 + input.pick([0, 0, 0, 1, 2, 3, 5]))
        };
        let place = newest_first(self.ids[side].len(), input);
        let (id, host) =
            (place.map_or(Id(5), |place| self.ids[side][place]), &mut self.hosts[side]);
        match action {
            0..8 => {
                if let Some(message) = newest_first(self.sent.len(), input) {
                    let (to, mut bytes) = self.sent[message];
                    input.mutate(&mut bytes);
                    self.deliver(to ^ usize::from(action == 7), &bytes);
                }
            }
            8 => {
                let mut bytes: [u8; mad::LEN] = input.array();
                bytes[..4].copy_from_slice(&[1, 7, 2, 3]);
                bytes[16..18].copy_from_slice(&[0, 0x10 + input.below(12) as u8]);
                if input.pick([false, true]) {
                    bytes[28..32].copy_from_slice(&id.0.to_be_bytes());
                }
                self.deliver(side, &bytes[..input.pick([256, 256, 256, 255, 24, 0])]);
            }
            9 | 10 => {
                let offer = offer(input);
                let space =
                    if offer.transport == Transport::Ud { PortSpace::Udp } else { PortSpace::Tcp };
                let id = self.bind(0, space, 0);
                let peer =
                    SocketAddr::new(self.family.address(1).ip(), input.pick([PORT, PORT, 1]));
                let path = Path {
                    route: self.family.route(0, 1),
                    ack_timeout: input.byte(),
                    ..Path::default()
                };
                _ = self.hosts[0].connect(now, id, peer, path, offer);
            }
            11 | 12 => _ = host.accept(now, id, offer(input)),
            13 => _ = host.establish(id),
            14 => _ = host.disconnect(now, id),
            15 => _ = host.reject(now, id, RejectReason::APPLICATION, offer(input).private_data),
            16 => {
                host.destroy(now, id);
                self.ids[side].retain(|&held| held != id);
            }
            17 if input.below(8) == 1 => host.remove_device(now, 0),
            17 => host.take(id),
            _ => {
                self.now = now + Duration::from_millis(1 << input.below(18));
                self.hosts.iter_mut().for_each(|host| host.handle_timeout(self.now));
            }
        }
    }

    fn deliver(&mut self, to: usize, bytes: &[u8]) {
        if let Ok(mad) = Mad::parse(bytes) {
            assert_eq!(Mad::parse(&mad.encode()), Ok(mad));
        }
        self.hosts[to].receive(self.now, Device::default(), self.family.route(1 - to, to), bytes);
    }

    fn collect(&mut self) {
        for (side, host) in self.hosts.iter_mut().enumerate() {
            while let Some(transmit) = host.poll_transmit() {
                Mad::parse(&transmit.mad).expect("a manager sends only valid messages");
                self.sent.push((1 - side, transmit.mad));
            }
            while let Some((id, event)) = host.poll_event() {
                let new = matches!(event, rxe_core::cm::Event::Requested { .. });
                assert_eq!(self.ids[side].contains(&id), !new, "{event:?} for {id:?}");
                self.ids[side].extend(new.then_some(id));
            }
        }
    }
}

fn offer(input: &mut Input<'_>) -> Offer {
    Offer {
        transport: input.pick([Transport::Rc, Transport::Uc, Transport::Xrc, Transport::Ud]),
        qpn: Qpn::new(input.below(4) as u32 + 16),
        retry_count: input.byte(),
        rnr_retry_count: input.byte(),
        private_data: vec![1; input.pick([0, 0, 0, 56, 57, 148, 196, 197])],
        ..Offer::default()
    }
}
