use std::net::{IpAddr, SocketAddr};

use rxe_core::Time;
use rxe_core::cm::{self, Binding, Event, Id, Offer, PortSpace, RejectReason, Transport};

use super::host::Host;
use super::resolve::resolve;
use crate::cm::{Action, Refusal, Reply, Request};
use crate::plane::clients::ClientId;
use crate::{DeviceId, DeviceInfo};

const NOW: Time = Time(0);
const ALICE: ClientId = ClientId(1);
const BOB: ClientId = ClientId(2);

fn device(id: u32, addresses: &[&str]) -> DeviceInfo {
    DeviceInfo {
        id: DeviceId(id),
        name: format!("rxe{id}"),
        netdev: format!("eth{id}"),
        ifindex: id + 2,
        mac: [2, 0, 0, 0, 0, id as u8],
        link_mtu: 1500,
        up: true,
        loopback: addresses.contains(&"127.0.0.1"),
        gids: addresses.iter().map(|ip| Some(ip.parse::<IpAddr>().unwrap().into())).collect(),
        udp_port: 4791,
        socket_buffer: 0,
    }
}

fn at(address: &str) -> SocketAddr {
    address.parse().unwrap()
}

fn serve(host: &mut Host, client: ClientId, request: Request) -> Result<Reply, Refusal> {
    host.serve(NOW, client, &[&device(0, &["192.0.2.1"])], request)
}

fn bind(
    host: &mut Host,
    client: ClientId,
    space: PortSpace,
    to: SocketAddr,
) -> Result<Id, Refusal> {
    let binding = Binding { space, address: to, reuse: false, v6_only: false };
    let Reply::Bound { id, .. } = serve(host, client, Request::Bind(binding))? else { panic!() };
    Ok(id)
}

/// Has Alice listen and Bob ask her for a connection over loopback. Returns Bob's ID.
fn ask(host: &mut Host, transport: Transport) -> Id {
    let listener = bind(host, ALICE, PortSpace::Tcp, at("127.0.0.1:7")).unwrap();
    serve(host, ALICE, Request::On(listener, Action::Listen { backlog: 0 })).unwrap();
    let id = bind(host, BOB, PortSpace::Tcp, at("0.0.0.0:0")).unwrap();
    let offer = Offer { transport, ..Offer::default() };
    let connect = Action::Connect { offer, traffic_class: 0, ack_timeout: 14 };
    for action in [Action::Resolve(at("127.0.0.1:7")), connect] {
        serve(host, BOB, Request::On(id, action)).unwrap();
    }
    id
}

/// Loops every MAD back, and returns what the clients are told.
fn settle(host: &mut Host) -> Vec<(ClientId, Event)> {
    let mut told = Vec::new();
    while let Some(sent) = host.manager.poll_transmit() {
        host.manager.receive(NOW, cm::Device::default(), sent.route, &sent.mad);
        told.extend(
            std::iter::from_fn(|| host.poll_event(NOW, |_| None)).map(|(to, _, event)| (to, event)),
        );
    }
    told
}

#[test]
fn a_loopback_address_finds_a_device_whenever_there_is_one() {
    let (ethernet, lo) = (device(0, &["fe80::1", "192.0.2.1"]), device(1, &["::1", "127.0.0.1"]));
    for (devices, peer, gid) in [
        (&[&ethernet][..], "127.0.0.1:7", "192.0.2.1"),
        (&[&ethernet], "[::1]:7", "192.0.2.1"),
        (&[&ethernet, &lo], "0.0.0.0:7", "127.0.0.1"),
        (&[&ethernet, &lo], "[::1]:7", "::1"),
    ] {
        let found = resolve(devices, at("0.0.0.0:9"), at(peer)).unwrap();
        let route = found.path.route;
        assert_eq!([route.source, route.destination].map(|gid| gid.to_string()), [gid; 2]);
        assert!(found.local.ip().is_loopback() && found.peer.ip().is_loopback());
    }
    let none = resolve(&[], at("0.0.0.0:9"), at("127.0.0.1:7"));
    assert!(matches!(none, Err(Refusal::NotOnADevice(_))));
}

#[test]
fn binding_to_a_loopback_address_claims_no_device() {
    for (address, claims) in [("127.0.0.1:7", false), ("[::1]:7", false), ("192.0.2.1:7", true)] {
        let binding =
            Binding { space: PortSpace::Tcp, address: at(address), reuse: false, v6_only: false };
        let reply = serve(&mut Host::new(1), ALICE, Request::Bind(binding));
        assert!(matches!(reply, Ok(Reply::Bound { path, .. }) if path.is_some() == claims));
    }
}

#[test]
fn an_address_that_no_device_has_cannot_be_bound() {
    let refusal = bind(&mut Host::new(1), ALICE, PortSpace::Tcp, at("192.0.2.9:7")).unwrap_err();
    assert!(refusal.to_string().starts_with("no RDMA device has the address 192.0.2.9"));
}

#[test]
fn one_client_cannot_reach_the_ids_of_another() {
    let mut host = Host::new(1);
    let id = ask(&mut host, Transport::Rc);
    for action in [Action::Destroy, Action::Disconnect, Action::Listen { backlog: 1 }] {
        let outcome = serve(&mut host, ALICE, Request::On(id, action));
        assert_eq!(outcome, Err(cm::Error::UnknownId.into()));
    }
    assert!(matches!(settle(&mut host)[..], [(ALICE, Event::Requested { .. })]));
}

#[test]
fn a_connected_service_is_not_asked_for_a_datagram_one() {
    let mut host = Host::new(1);
    ask(&mut host, Transport::Ud);
    assert!(matches!(settle(&mut host)[..], [(BOB, Event::NotFound { status: 2, .. })]));
}

#[test]
fn a_departed_client_leaves_nothing_and_its_peers_are_told() {
    let mut host = Host::new(1);
    ask(&mut host, Transport::Rc);
    settle(&mut host);
    host.remove_client(NOW, ALICE);
    assert!(matches!(settle(&mut host)[..], [(BOB, Event::Rejected { .. })]));
    host.remove_client(NOW, BOB);
    assert!(host.manager.is_idle());
}

#[test]
fn a_client_at_its_limit_gets_no_more_ids_and_others_still_do() {
    let mut host = Host::new(1);
    for port in 1..=u16::MAX {
        bind(&mut host, ALICE, PortSpace::Udp, ([0; 4], port).into()).unwrap();
    }
    ask(&mut host, Transport::Rc);
    assert_eq!(bind(&mut host, ALICE, PortSpace::Ib, at("[::]:0")), Err(Refusal::TooManyIds));
    let told = settle(&mut host);
    assert!(matches!(
        told[..],
        [(BOB, Event::Rejected { reason: RejectReason::NO_RESOURCES, .. })]
    ));
}
