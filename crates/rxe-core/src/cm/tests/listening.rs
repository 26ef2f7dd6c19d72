use super::*;
use crate::counters::Counter;

#[test]
fn a_request_for_a_silent_port_is_rejected() {
    let mut pair = Pair::new(1);
    pair.connect_to(PORT + 1, offer(1)).unwrap();
    pair.deliver();
    assert_eq!(pair.rejection(CLIENT), RejectReason::NO_LISTENER);
}

#[test]
fn a_request_that_is_just_ahead_of_its_listener_waits_for_it() {
    let mut pair = Pair::new(1);
    let (bound, _) = pair.hosts[SERVER].bind(binding("0.0.0.0:1")).unwrap();
    pair.connect_to(1, offer(1)).unwrap();
    pair.wait(1, Pair::deliver);
    pair.hosts[SERVER].listen(bound, 0).unwrap();
    assert!(matches!(pair.events(SERVER)[..], [Event::Requested { .. }]));

    // A connected peer's request waits even for a port that nobody holds, but not for long.
    pair.connect_to(2, offer(2)).unwrap();
    pair.wait(1, Pair::deliver);
    assert_eq!(pair.events(CLIENT), []);
    pair.wait(2, Pair::deliver);
    assert_eq!(pair.rejection(CLIENT), RejectReason::NO_LISTENER);
}

#[test]
fn a_request_for_port_zero_never_waits() {
    let mut pair = Pair::new(1);
    pair.establish(10);
    pair.connect_to(0, offer(1)).unwrap();
    pair.deliver();
    assert_eq!(pair.rejection(CLIENT), RejectReason::NO_LISTENER);
}

#[test]
fn claims_on_a_port_conflict_where_their_addresses_overlap() {
    let v6_only = Binding { v6_only: true, ..binding("[::]:1") };
    for (first, second, free) in [
        (binding("192.0.2.1:1"), binding("192.0.2.1:1"), false),
        (binding("192.0.2.1:1"), binding("192.0.2.9:1"), true),
        (binding("192.0.2.1:1"), binding("0.0.0.0:1"), false),
        (binding("[::]:1"), binding("192.0.2.1:1"), false),
        (v6_only, binding("0.0.0.0:1"), true),
        (v6_only, binding("[2001:db8::1]:1"), false),
        (binding("[::]:1"), Binding { space: PortSpace::Udp, ..binding("[::]:1") }, true),
    ] {
        let mut host = Manager::new(1);
        let (id, _) = host.bind(first).unwrap();
        assert_eq!(host.bind(second).is_ok(), free, "{first:?} and {second:?}");
        host.destroy(Time(0), id);
        assert!(free || host.bind(second).is_ok());
    }
}

#[test]
fn a_shared_port_cannot_have_a_listener() {
    let shared = Binding { reuse: true, ..binding("0.0.0.0:1") };
    let mut host = Manager::new(1);
    let [first, second] = [(); 2].map(|()| host.bind(shared).unwrap().0);
    assert_eq!(host.listen(first, 0), Err(Error::PortInUse(1)));
    host.destroy(Time(0), second);
    host.listen(first, 0).unwrap();
    assert_eq!(host.bind(shared), Err(Error::PortInUse(1)));
}

#[test]
fn requests_beyond_the_backlog_wait_their_turn() {
    let mut pair = Pair::new(1);
    pair.hosts[SERVER].listen(pair.listener, 1).unwrap();
    let [_, first] = pair.request(offer(1));
    let [_, gives_up, _, _] = [2, 3, 4, 5].map(|qpn| pair.connect_to(PORT, offer(qpn)).unwrap());
    pair.wait(5, Pair::deliver);
    assert_eq!((pair.events(CLIENT), pair.events(SERVER)), (vec![], vec![]));
    pair.hosts[CLIENT].destroy(Time(0), gives_up);
    pair.deliver();

    // None waits for its sender to repeat it.
    let mut last = first;
    for qpn in [2, 4] {
        pair.hosts[SERVER].take(last);
        let Some((id, Event::Requested { terms, .. })) = pair.hosts[SERVER].poll_event() else {
            panic!("no request")
        };
        assert_eq!((terms.peer.qpn, pair.events(SERVER)), (Qpn::new(qpn), vec![]));
        last = id;
    }
    pair.hosts[SERVER].destroy(Time(0), pair.listener);
    pair.deliver();
    assert_eq!(pair.rejection(CLIENT), RejectReason::NO_LISTENER);
}

#[test]
fn a_flood_of_requests_takes_no_more_than_the_backlog() {
    let mut pair = Pair::new(1);
    pair.connect_to(PORT, offer(1)).unwrap();
    let mut mad = pair.intercept(CLIENT).remove(0);
    for number in 1..=5000 {
        let Message::Request(request) = &mut mad.message else { panic!("not a request") };
        (request.offer.qpn, mad.sender) = (Qpn::new(number), Id(number));
        pair.inject(SERVER, &mad);
    }
    let server = &pair.hosts[SERVER];
    assert_eq!(server.connections.len(), MAX_BACKLOG as usize);
    let dropped = u64::from(5000 - MAX_BACKLOG) - crate::cm::backlog::CAPACITY as u64;
    assert_eq!(server.counters(0).get(Counter::CmBacklogFull), dropped);
}

#[test]
fn a_request_must_name_the_addresses_of_its_own_packet() {
    let other: IpAddr = "192.0.2.9".parse().unwrap();
    for (in_path, claim, reason) in [
        (true, other, RejectReason::BAD_GID),
        (false, other, RejectReason::APPLICATION),
        (false, Ipv4Addr::LOCALHOST.into(), RejectReason::APPLICATION),
    ] {
        let mut pair = Pair::new(1);
        pair.connect_to(PORT, offer(1)).unwrap();
        let mut mad = pair.intercept(CLIENT).remove(0);
        let Message::Request(request) = &mut mad.message else { panic!("not a request") };
        if in_path {
            request.route.source = claim.into();
        } else {
            request.addresses =
                Some(mad::IpHeader { source: (claim, 1).into(), destination: claim });
        }
        pair.inject(SERVER, &mad);
        pair.deliver();
        assert_eq!((pair.rejection(CLIENT), pair.events(SERVER)), (reason, vec![]));
    }
}
