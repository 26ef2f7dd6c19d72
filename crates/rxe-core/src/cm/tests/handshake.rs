use super::*;

fn padded(data: &[u8], len: usize) -> Vec<u8> {
    [data, &vec![0; len - data.len()]].concat()
}

#[test]
fn each_side_learns_the_others_queue_pair_and_private_data() {
    for transport in [Transport::Rc, Transport::Uc, Transport::Xrc] {
        let mut pair = Pair::new(1);
        let request = Offer {
            transport,
            responder_resources: 3,
            initiator_depth: 4,
            retry_count: 5,
            rnr_retry_count: 6,
            private_data: padded(b"hello", 56),
            ..offer(10)
        };
        pair.connect_to(PORT, request.clone()).unwrap();
        pair.deliver();
        let Some((id, Event::Requested { terms: passive, .. })) = pair.hosts[SERVER].poll_event()
        else {
            panic!("no request");
        };
        assert_eq!(passive.peer, request);

        let reply = Offer { srq: true, private_data: b"welcome".to_vec(), ..offer(20) };
        pair.hosts[SERVER].accept(pair.now, id, reply.clone()).unwrap();
        pair.deliver();
        let [Event::Accepted(active)] = &pair.events(CLIENT)[..] else { panic!("no reply") };
        let private_data = padded(b"welcome", 196);
        assert_eq!(active.peer, Offer { transport, retry_count: 5, private_data, ..reply });
        assert_eq!((active.send_psn, active.receive_psn), (passive.receive_psn, passive.send_psn));
        assert_eq!(passive.path.route, route_from(SERVER));
    }
}

#[test]
fn private_data_that_does_not_fit_is_refused() {
    let long = |len| Offer { private_data: vec![1; len], ..offer(1) };
    let mut pair = Pair::new(1);
    assert_eq!(pair.connect_to(PORT, long(57)), Err(Error::PrivateDataTooLong(56)));
    let [_, id] = pair.request(long(56));
    let server = &mut pair.hosts[SERVER];
    assert_eq!(server.accept(Time(0), id, long(197)), Err(Error::PrivateDataTooLong(196)));
    let refusal = server.reject(Time(0), id, RejectReason::APPLICATION, vec![1; 149]);
    assert_eq!(refusal, Err(Error::PrivateDataTooLong(148)));
    assert_eq!(server.accept(Time(0), id, long(196)), Ok(()));
}

#[test]
fn a_lost_rejection_is_repeated_without_a_second_request() {
    let mut pair = Pair::new(1);
    let [_, id] = pair.request(offer(1));
    let reason = RejectReason::APPLICATION;
    pair.hosts[SERVER].reject(pair.now, id, reason, b"no".to_vec()).unwrap();
    pair.hosts[SERVER].destroy(pair.now, id);
    pair.intercept(SERVER);
    pair.wait(2, Pair::deliver);
    assert_eq!(pair.events(CLIENT), [Event::Rejected { reason, private_data: padded(b"no", 148) }]);
    assert_eq!(pair.events(SERVER), []);
}

#[test]
fn an_unanswered_request_ends_after_about_a_minute() {
    let mut pair = Pair::new(1);
    pair.connect_to(PORT, offer(1)).unwrap();
    pair.wait(65, |_| {});
    assert_eq!(pair.events(CLIENT), []);
    assert!((16..=20).contains(&pair.intercept(CLIENT).len()));
    pair.wait(1, |_| {});
    assert_eq!(pair.events(CLIENT), [Event::Unreachable]);
}

#[test]
fn a_receipt_buys_a_slow_server_time_but_only_once() {
    let mut pair = Pair::new(1);
    pair.connect_to(PORT, offer(1)).unwrap();
    pair.wait(30, |pair| drop(pair.intercept(CLIENT)));
    pair.wait(70, Pair::deliver);
    assert_eq!(pair.events(CLIENT), []);
    pair.wait(10, Pair::deliver);
    assert_eq!(pair.events(CLIENT), [Event::Unreachable]);
    let events = pair.events(SERVER);
    let reason = RejectReason::TIMEOUT;
    assert!(
        matches!(events[..], [Event::Requested { .. }, Event::Rejected { reason: r, .. }] if r == reason)
    );
}

#[test]
fn arriving_data_stands_in_for_a_lost_ready_message() {
    let mut pair = Pair::new(1);
    let [_, id] = pair.request(offer(1));
    pair.hosts[SERVER].accept(pair.now, id, offer(2)).unwrap();
    for _ in 0..2 {
        pair.hosts[SERVER].establish(id).unwrap();
    }
    assert_eq!(pair.events(SERVER), [Event::Established]);
}

#[test]
fn a_reused_queue_pair_ends_its_old_connection() {
    let mut pair = Pair::new(1);
    pair.establish(10);
    pair.hosts[CLIENT] = Manager::new(2);
    pair.connect_to(PORT, offer(10)).unwrap();
    pair.deliver();
    assert_eq!(pair.rejection(CLIENT), RejectReason::STALE);
    assert_eq!(pair.events(SERVER), [DISCONNECTED]);
    pair.establish(10);
}

#[test]
fn an_id_is_not_used_again_while_a_peer_may_remember_it() {
    let mut manager = Manager::new(1);
    let mut ids = std::collections::HashSet::new();
    for _ in 0..400_000 {
        let (id, _) = manager.bind(binding("0.0.0.0:7471")).unwrap();
        manager.destroy(Time(0), id);
        assert!(ids.insert(id), "{id:?} came again after {} others", ids.len());
    }
}

#[test]
fn a_lookup_finds_the_service_or_says_why_not() {
    let lookup = Offer { transport: Transport::Ud, ..Offer::default() };
    let mut pair = Pair::new(1);
    let [_, id] = pair.request(lookup.clone());
    pair.hosts[SERVER].accept(pair.now, id, Offer { qkey: 5, ..offer(9) }).unwrap();
    pair.intercept(SERVER);
    pair.wait(5, Pair::deliver);
    let [Event::Found(terms)] = &pair.events(CLIENT)[..] else { panic!("not found") };
    assert_eq!((terms.peer.qpn.get(), terms.peer.qkey), (9, 5));
    assert_eq!(pair.events(SERVER), []);

    let [_, id] = pair.request(lookup.clone());
    pair.hosts[SERVER].destroy(pair.now, id);
    pair.deliver();
    assert!(matches!(pair.events(CLIENT)[..], [Event::NotFound { status: 2, .. }]));
    pair.connect_to(PORT + 1, lookup).unwrap();
    pair.deliver();
    assert!(matches!(pair.events(CLIENT)[..], [Event::NotFound { status: 1, .. }]));
}
