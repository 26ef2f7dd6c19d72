//! Unreliable datagrams and multicast.

use std::net::IpAddr;

use etherparse::{Ipv4Header, Ipv6Header};
use rxe_core::completion::Sender;
use rxe_core::link::Route;
use rxe_core::work::Target;
use rxe_core::{Gid, Qpn};

use crate::prelude::*;

const UD_SPEC: Spec = Spec::of(QpKind::Ud);

fn send_to(from: &End, route: Route, qpn: Qpn, qkey: u32, len: usize) {
    let target = Target::Datagram { route, qpn, qkey };
    from.submit(SendRequest { target, ..request(0, SEND) }, &[from.memory.sge(0, len)]);
}

#[test]
fn a_datagram_arrives_after_the_ip_header_that_it_came_in() {
    for family in Family::BOTH {
        let mut world = World::new(2, family, 0);
        let (a, b) = world.connection([0, 1], UD_SPEC, attributes());
        let route = Route { traffic_class: 0x68, hop_limit: 9, ..family.route(0, 1) };
        let data = a.memory.scribble(0, 5);
        b.expect(0, 45);
        send_to(&a, route, b.qp.qpn(), QKEY, 5);
        world.settle();
        let (done, area, ipv4) = (b.receipt(), b.memory.read(0, 40), family == Family::V4);
        assert_eq!((done.byte_len, done.sender), (45, Some(Sender { qpn: a.qp.qpn(), ipv4 })));
        assert_eq!(b.memory.read(40, 5), data);
        let found = if ipv4 {
            let (header, _) = Ipv4Header::from_slice(&area[20..]).unwrap();
            assert_eq!(header.header_checksum, header.calc_header_checksum());
            (IpAddr::from(header.source), area[21], header.time_to_live)
        } else {
            let (header, _) = Ipv6Header::from_slice(&area).unwrap();
            (IpAddr::from(header.source), header.traffic_class, header.hop_limit)
        };
        assert_eq!(found, (route.source.ip(), 0x68, 9));
    }
}

#[test]
fn a_datagram_that_does_not_fit_is_dropped_and_leaves_the_receive_to_the_next() {
    let (mut world, a, b) = World::pair(UD_SPEC, attributes());
    b.expect(0, 43);
    send_to(&a, world.family.route(0, 1), b.qp.qpn(), QKEY, 4);
    world.settle();
    assert!(b.received().is_empty() && b.memory.is_untouched());
    assert_eq!((world.count(1, Counter::Oversized), b.qp.state()), (1, State::ReadyToSend));
    send_to(&a, world.family.route(0, 1), b.qp.qpn(), QKEY, 3);
    world.settle();
    assert_eq!(b.received(), all(1, Success));
}

#[test]
fn a_wrong_qkey_is_dropped_and_one_with_the_top_bit_set_stands_for_the_senders_own() {
    let (mut world, a, b) = World::pair(UD_SPEC, attributes());
    (0..2).for_each(|id| b.expect(id, 64));
    for qkey in [QKEY + 1, 1 << 31] {
        send_to(&a, world.family.route(0, 1), b.qp.qpn(), qkey, 8);
    }
    world.settle();
    assert_eq!((b.received(), world.count(1, Counter::BadQkey)), (all(1, Success), 1));
}

#[test]
fn a_datagram_longer_than_the_ports_mtu_fails() {
    let (mut world, a, b) = World::pair(UD_SPEC, attributes());
    world.hosts[0].shard.set_port_mtu(Mtu::B1024);
    for len in [1024, 1025] {
        send_to(&a, world.family.route(0, 1), b.qp.qpn(), QKEY, len);
    }
    world.settle();
    assert_eq!((a.sent(), a.qp.state()), (vec![(0, Success), (0, LocalLength)], State::SendError));
    assert_eq!(world.count(1, Counter::NoReceive), 1);
}

#[test]
fn each_valid_member_of_a_group_gets_one_copy_until_it_leaves() {
    let (mut world, group) =
        (World::new(2, Family::V4, 0), Gid::from(IpAddr::from([239, 1, 2, 3])));
    let [sender, stranger, twice, leaver, doomed] = [QKEY, 1, QKEY, QKEY, QKEY].map(|qkey| {
        let end = world.end(1, UD_SPEC);
        world.bring_up(&end, Attributes { qkey, ..attributes() });
        (0..4).for_each(|id| end.expect(id, 64));
        end
    });
    for member in [&stranger, &twice, &twice, &leaver, &doomed] {
        world.hosts[1].shard.attach(member.qp.qpn(), group);
    }
    let route = Route { destination: group, ..world.family.route(1, 0) };
    send_to(&sender, route, Qpn::MULTICAST, QKEY, 8);
    world.settle();
    send_to(&sender, route, Qpn::MULTICAST, QKEY, 8);
    world.step(world.now());
    world.hosts[1].shard.detach(leaver.qp.qpn(), group);
    world.destroy(&doomed);
    world.settle();
    assert_eq!(
        [&sender, &stranger, &twice, &leaver, &doomed].map(|end| end.received().len()),
        [0, 0, 2, 1, 1]
    );

    [stranger, twice].iter().for_each(|member| world.hosts[1].shard.detach(member.qp.qpn(), group));
    assert!(!world.hosts[1].shard.has_members(group));
}
