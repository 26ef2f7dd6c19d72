//! Packets cross the kernel with their boundaries, order and ICRCs intact.

mod common;

use std::collections::HashSet;
use std::net::UdpSocket;
use std::os::fd::AsFd;

use common::{collect, counter, flow, open, send};
use rxe_core::counters::Counter;
use rxe_core::link::{Flow, Link, Route, SendError};
use rxe_core::{Slot, Time};
use socket2::SockRef;

#[test]
fn packets_of_mixed_lengths_keep_their_boundaries_and_order() {
    let families = [("0.0.0.0", "127.0.0.1"), ("::", "127.0.0.1"), ("::", "::1")];
    for (bound, address) in families {
        for segmentation in [true, false] {
            let mut path = open(bound, |settings| settings.segmentation = segmentation);
            let mut random = fastrand::Rng::with_seed(1);
            for _ in 0..20 {
                let lengths: Vec<usize> = (0..4)
                    .flat_map(|_| {
                        vec![[16, 20, 1040, 1056, 4112][random.usize(..5)]; random.usize(1..6)]
                    })
                    .collect();
                for (number, &len) in (0..).zip(&lengths) {
                    send(&mut path, &flow(address, address), number, len);
                }
                let arrived = collect(&mut path, lengths.len());
                assert!(arrived.iter().map(|p| (p.number, p.len)).eq((0..).zip(lengths)));
                assert!(segmentation || arrived.iter().all(|packet| packet.ipv4_id == 0));
            }
        }
    }
}

#[test]
fn a_shorter_packet_ends_a_batch_and_a_longer_one_starts_the_next() {
    let mut path = open("127.0.0.1", |_| {});
    for len in [100, 100, 20, 20, 20, 100] {
        send(&mut path, &flow("127.0.0.1", "127.0.0.1"), 0, len);
    }
    let ids: Vec<u16> = collect(&mut path, 6).iter().map(|packet| packet.ipv4_id).collect();
    assert_eq!(ids, [0, 1, 2, 0, 1, 0]);
}

#[test]
fn addresses_class_and_hop_limit_arrive_as_they_were_asked_for() {
    let cases = [
        ("0.0.0.0", "127.0.0.2", "127.0.0.3"),
        ("::", "127.0.0.4", "127.0.0.5"),
        ("::", "::1", "::1"),
    ];
    for (bound, source, destination) in cases {
        let mut path = open(bound, |_| {});
        let route = Route { traffic_class: 0x6a, hop_limit: 9, ..flow(source, destination).route };
        send(&mut path, &Flow { route, slot: Slot(1) }, 0, 64);
        assert_eq!(collect(&mut path, 1)[0].route, route);
    }
}

#[test]
fn the_ecn_bits_of_every_batch_arrive_from_private_and_shared_sockets() {
    for (bound, address) in [("0.0.0.0", "127.0.0.1"), ("::", "127.0.0.1"), ("::", "::1")] {
        for first in 0..4 {
            let mut path = open(bound, |_| {});
            for traffic_class in (first..first + 4).map(|ecn| 0x68 | (ecn % 4)) {
                let route = Route { traffic_class, ..flow(address, address).route };
                for packets in [1, 5] {
                    (0..packets)
                        .for_each(|_| send(&mut path, &Flow { route, slot: Slot(1) }, 0, 64));
                    let arrived = collect(&mut path, packets);
                    assert!(arrived.iter().all(|p| p.route.traffic_class == traffic_class));
                }
            }
        }
    }
}

#[test]
fn a_thousand_destinations_lose_nothing_and_share_a_few_sockets() {
    let (mut path, mut ports) = (open("0.0.0.0", |_| {}), HashSet::new());
    for round in 0..100 {
        let numbers = round * 20..(round + 1) * 20;
        let to = |number| flow("127.0.0.1", &format!("127.1.{}.{}", number % 4, number % 1000 / 4));
        numbers.clone().for_each(|number| send(&mut path, &to(number), number, 64));
        let mut arrived = collect(&mut path, 20);
        assert!(arrived.iter().all(|p| p.route.destination == to(p.number).route.destination));
        ports.extend(arrived.iter().map(|packet| packet.source_port));
        arrived.sort_by_key(|packet| packet.number);
        assert!(arrived.iter().map(|packet| packet.number).eq(numbers));
    }
    assert_eq!(ports.len(), 2);
}

#[test]
fn an_abandoned_packet_leaves_no_trace() {
    let (mut path, flow) = (open("127.0.0.1", |_| {}), flow("127.0.0.1", "127.0.0.1"));
    send(&mut path, &flow, 1, 64);
    path.link().send(&flow, 64, |_| false).unwrap();
    send(&mut path, &flow, 2, 64);
    let arrived = collect(&mut path, 2);
    assert!(arrived.iter().map(|p| (p.number, p.ipv4_id)).eq([(1, 0), (2, 1)]));
}

#[test]
fn a_flow_that_cannot_be_sent_is_counted_and_harms_no_other() {
    let mut path = open("127.0.0.1", |_| {});
    send(&mut path, &flow("127.0.0.1", "127.0.0.1"), 1, 64);
    send(&mut path, &flow("127.0.0.1", "::1"), 2, 64);
    send(&mut path, &flow("127.0.0.1", "127.0.0.1"), 3, 64);
    assert!(collect(&mut path, 2).iter().map(|packet| packet.number).eq([1, 3]));
    assert_eq!(counter(&path, Counter::SendErrors), 1);
}

#[test]
fn each_refusal_is_told_once_and_only_to_its_own_flow() {
    for faults in [None, Some("loss=0%".parse().unwrap())] {
        let mut path = open("127.0.0.1", |settings| settings.faults = faults);
        // No host has an address of the future-use block.
        let (good, bad) = (flow("127.0.0.1", "127.0.0.1"), flow("240.0.0.1", "127.0.0.1"));
        for len in [64, 128] {
            send(&mut path, &bad, 0, len);
        }
        send(&mut path, &good, 1, 64);
        assert_eq!(collect(&mut path, 1)[0].number, 1);
        send(&mut path, &good, 2, 64);
        let refused = Err(SendError::Refused { os_error: libc::EADDRNOTAVAIL });
        let told = [(); 3].map(|()| path.link().send(&bad, 64, |_| false));
        assert_eq!(told, [refused, refused, Ok(())]);
        assert_eq!(counter(&path, Counter::SendErrors), 2);
    }
}

#[test]
fn a_packet_longer_than_the_path_is_refused_unwritten() {
    let mut path = open("127.0.0.1", |_| {});
    let outcome = path.link().send(&flow("127.0.0.1", "127.0.0.1"), 65_520, |_| unreachable!());
    assert!(matches!(outcome, Err(SendError::TooLong { path_mtu: Some(_) })), "{outcome:?}");
}

#[test]
fn a_closed_port_does_not_disturb_later_packets() {
    let peer = UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = peer.local_addr().unwrap().port();
    // A connected socket hears nobody else, so the kernel answers as for a closed port.
    peer.connect(peer.local_addr().unwrap()).unwrap();
    let mut path = open("127.0.0.1", |settings| settings.peer_port = port);
    // Each ICMP error fails the next call on its socket, which the last two flows share.
    for destination in ["127.0.0.1", "127.0.0.2", "127.0.0.3"].repeat(20) {
        send(&mut path, &flow("127.0.0.1", destination), 0, 64);
        path.flush(Time(0));
    }
    assert_eq!(path.deadline(Time(0)), None);
    assert_eq!(counter(&path, Counter::SendErrors), 0);
}

#[test]
fn what_a_full_socket_drops_is_counted() {
    let mut path = open("127.0.0.1", |settings| settings.segmentation = false);
    let flow = flow("127.0.0.1", "127.0.0.1");
    SockRef::from(&path.as_fd()).set_recv_buffer_size(8192).unwrap();
    (0..100).for_each(|number| send(&mut path, &flow, number, 1040));
    path.flush(Time(0));
    let mut kept = 0;
    while path.receive(|_| kept += 1) > 0 {}
    send(&mut path, &flow, 100, 64);
    collect(&mut path, 1);
    assert!(kept < 100);
    assert_eq!(counter(&path, Counter::SocketOverflows), 100 - kept);
}

#[test]
fn multicast_reaches_a_member_on_the_same_host() {
    let mut path = open("::", |_| {});
    let flow = flow("127.0.0.1", "239.1.2.3");
    let (group, interface) = ([239, 1, 2, 3].into(), [127, 0, 0, 1].into());
    SockRef::from(&path.as_fd()).join_multicast_v4(&group, &interface).unwrap();
    send(&mut path, &flow, 7, 64);
    assert_eq!(collect(&mut path, 1)[0].route.destination, flow.route.destination);
}

#[test]
fn lost_packets_leave_no_holes_in_a_batch() {
    let mut path = open("127.0.0.1", |s| s.faults = Some("loss=30%,seed=1".parse().unwrap()));
    (0..50).for_each(|number| send(&mut path, &flow("127.0.0.1", "127.0.0.1"), number, 64));
    let left = 50 - counter(&path, Counter::FaultsInjected) as u16;
    assert!(left < 50);
    assert!(collect(&mut path, left.into()).iter().map(|packet| packet.ipv4_id).eq(0..left));
}
