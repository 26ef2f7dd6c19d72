use super::*;

#[test]
fn either_side_or_both_can_disconnect() {
    for starters in [&[CLIENT][..], &[SERVER], &[CLIENT, SERVER]] {
        let mut pair = Pair::new(1);
        let ids = pair.establish(10);
        for sides in [starters, &[CLIENT, SERVER]] {
            sides
                .iter()
                .for_each(|&side| pair.hosts[side].disconnect(pair.now, ids[side]).unwrap());
            pair.deliver();
        }
        pair.wait(1, Pair::deliver);
        for side in [CLIENT, SERVER] {
            assert_eq!(pair.events(side), [DISCONNECTED, Event::TimewaitExit]);
            pair.hosts[side].destroy(pair.now, ids[side]);
        }
        pair.assert_nothing_left();
    }
}

#[test]
fn an_unanswered_disconnect_times_out() {
    let mut pair = Pair::new(1);
    let [id, _] = pair.establish(10);
    pair.hosts[CLIENT].disconnect(pair.now, id).unwrap();
    pair.wait(70, |_| {});
    assert_eq!(pair.events(CLIENT), [Event::Disconnected { timed_out: true }, Event::TimewaitExit]);
}

#[test]
fn an_id_destroyed_at_any_step_tells_the_peer_and_has_no_more_events() {
    for (steps, side) in (0..=6).flat_map(|steps| [(steps, CLIENT), (steps, SERVER)]) {
        let mut pair = Pair::new(1);
        let ids = pair.request(offer(1));
        for step in 0..steps {
            match step {
                0 => pair.hosts[SERVER].accept(pair.now, ids[SERVER], offer(2)).unwrap(),
                2 => pair.hosts[CLIENT].establish(ids[CLIENT]).unwrap(),
                4 => pair.hosts[1 - side].disconnect(pair.now, ids[1 - side]).unwrap(),
                _ => pair.deliver(),
            }
        }
        pair.hosts[side].destroy(pair.now, ids[side]);
        pair.deliver();
        assert_eq!(pair.events(side), []);
        let told = pair.events(1 - side).pop();
        let ended = matches!(told, Some(Event::Rejected { .. } | DISCONNECTED));
        assert!(ended, "after {steps} steps, side {side}: {told:?}");
        pair.hosts[1 - side].destroy(pair.now, ids[1 - side]);
        pair.deliver();
        pair.assert_nothing_left();
    }
}

#[test]
fn a_destroyed_id_repeats_its_goodbye_for_a_while() {
    let mut pair = Pair::new(1);
    let [id, _] = pair.establish(10);
    pair.hosts[CLIENT].destroy(pair.now, id);
    pair.intercept(CLIENT);
    pair.wait(1, Pair::deliver);
    assert_eq!(pair.events(SERVER), [DISCONNECTED]);
    pair.wait(10, Pair::deliver);
    assert!(pair.hosts[CLIENT].is_idle());
}

#[test]
fn only_the_peer_can_end_a_connection() {
    let mut pair = Pair::new(1);
    let [id, _] = pair.establish(10);
    pair.hosts[CLIENT].disconnect(pair.now, id).unwrap();
    let goodbye = pair.intercept(CLIENT).remove(0);

    let stranger = Route { source: IpAddr::from([192, 0, 2, 9]).into(), ..route_from(CLIENT) };
    pair.hosts[SERVER].receive(pair.now, Device::default(), stranger, &goodbye.encode());
    pair.inject(SERVER, &Mad { sender: Id(1), ..goodbye.clone() });
    pair.inject(SERVER, &Mad { message: Message::Disconnect { qpn: 1.into() }, ..goodbye.clone() });
    assert_eq!(pair.events(SERVER), []);
    pair.inject(SERVER, &goodbye);
    assert_eq!(pair.events(SERVER), [DISCONNECTED]);
}

#[test]
fn removing_a_device_tells_both_ends() {
    let mut pair = Pair::new(1);
    pair.establish(10);
    pair.hosts[SERVER].remove_device(pair.now, Device::default().id);
    pair.deliver();
    assert_eq!(pair.events(SERVER), [Event::DeviceRemoved]);
    assert_eq!(pair.events(CLIENT), [DISCONNECTED]);
}
