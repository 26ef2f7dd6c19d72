//! Two managers joined by a wire that the tests control, in virtual time.

mod codec;
mod handshake;
mod listening;
mod loss;
mod teardown;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use super::mad::{Mad, Message};
use super::*;
use crate::link::Route;
use crate::{Qpn, Time};

const CLIENT: usize = 0;
const SERVER: usize = 1;
const ADDRESSES: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2)), IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1))];
const PORT: u16 = 7471;

struct Pair {
    now: Time,
    hosts: [Manager; 2],
    listener: Id,
}

fn binding(address: &str) -> Binding {
    let address = address.parse().unwrap();
    Binding { space: PortSpace::Tcp, address, reuse: false, v6_only: false }
}

fn offer(qpn: u32) -> Offer {
    Offer { qpn: Qpn::new(qpn), ..Offer::default() }
}

fn route_from(side: usize) -> Route {
    let (source, destination) = (ADDRESSES[side].into(), ADDRESSES[1 - side].into());
    Route { source, destination, traffic_class: 0, hop_limit: Path::HOP_LIMIT }
}

impl Pair {
    fn new(seed: u64) -> Self {
        let mut hosts = [Manager::new(seed), Manager::new(!seed)];
        let (listener, _) = hosts[SERVER].bind(binding("0.0.0.0:7471")).unwrap();
        hosts[SERVER].listen(listener, 0).unwrap();
        Self { now: Time(0), hosts, listener }
    }

    fn connect_to(&mut self, port: u16, offer: Offer) -> Result<Id, Error> {
        let (id, _) = self.hosts[CLIENT].bind(binding("0.0.0.0:0"))?;
        let path =
            Path { route: route_from(CLIENT), ack_timeout: Path::ACK_TIMEOUT, ..Path::default() };
        let peer = SocketAddr::new(ADDRESSES[SERVER], port);
        self.hosts[CLIENT].connect(self.now, id, peer, path, offer).map(|()| id)
    }

    /// Brings a request to the server. Returns both IDs.
    fn request(&mut self, offer: Offer) -> [Id; 2] {
        let client = self.connect_to(PORT, offer).unwrap();
        self.deliver();
        let Some((server, Event::Requested { .. })) = self.hosts[SERVER].poll_event() else {
            panic!("no request arrived");
        };
        [client, server]
    }

    fn establish(&mut self, qpn: u32) -> [Id; 2] {
        let ids = self.request(offer(qpn));
        self.hosts[SERVER].accept(self.now, ids[SERVER], offer(qpn + 1)).unwrap();
        self.deliver();
        assert!(matches!(self.events(CLIENT)[..], [Event::Accepted(_)]));
        self.hosts[CLIENT].establish(ids[CLIENT]).unwrap();
        self.deliver();
        assert_eq!(self.events(SERVER), [Event::Established]);
        ids
    }

    /// Takes what one side has sent off the wire.
    fn intercept(&mut self, side: usize) -> Vec<Mad> {
        let sent = std::iter::from_fn(|| self.hosts[side].poll_transmit());
        sent.map(|transmit| Mad::parse(&transmit.mad).unwrap()).collect()
    }

    fn inject(&mut self, to: usize, mad: &Mad) {
        self.hosts[to].receive(self.now, Device::default(), route_from(1 - to), &mad.encode());
    }

    /// Carries messages both ways until there are none.
    fn deliver(&mut self) {
        loop {
            let sent = [CLIENT, SERVER].map(|side| self.intercept(side));
            if sent.iter().all(Vec::is_empty) {
                return;
            }
            for (side, mads) in sent.iter().enumerate() {
                mads.iter().for_each(|mad| self.inject(1 - side, mad));
            }
        }
    }

    /// Lets time pass, calling `wire` after each timer.
    fn wait(&mut self, seconds: u64, mut wire: impl FnMut(&mut Self)) {
        let end = self.now + Duration::from_secs(seconds);
        while let Some(due) = self.hosts.iter().filter_map(Manager::poll_timeout).min()
            && due <= end
        {
            self.now = due;
            self.hosts.iter_mut().for_each(|host| host.handle_timeout(due));
            wire(self);
        }
        self.now = end;
    }

    fn events(&mut self, side: usize) -> Vec<Event> {
        std::iter::from_fn(|| self.hosts[side].poll_event()).map(|(_, event)| event).collect()
    }

    fn rejection(&mut self, side: usize) -> RejectReason {
        match self.events(side)[..] {
            [Event::Rejected { reason, .. }] => reason,
            ref other => panic!("{other:?}"),
        }
    }

    /// Destroys the listener and checks that no table has kept anything.
    fn assert_nothing_left(&mut self) {
        self.hosts[SERVER].destroy(self.now, self.listener);
        for host in &self.hosts {
            assert!(host.is_idle() && host.poll_timeout().is_none(), "{host:?}");
            assert!(host.shared.by_origin.is_empty() && host.shared.by_peer_qp.is_empty());
            assert_eq!(host.shared.abandoned, 0);
        }
    }
}

const DISCONNECTED: Event = Event::Disconnected { timed_out: false };
