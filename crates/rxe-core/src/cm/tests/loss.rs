use std::collections::BTreeMap;

use super::*;

const CONNECTIONS: u32 = 8;

/// Answers an event as an application would, and names the step.
fn react(host: &mut Manager, now: Time, id: Id, event: &Event, hangs_up: bool) -> char {
    match event {
        Event::Requested { terms, .. } => {
            host.accept(now, id, offer(terms.peer.qpn.get())).unwrap();
            'r'
        }
        Event::Accepted(_) | Event::Established => {
            host.establish(id).ok();
            if hangs_up {
                host.disconnect(now, id).unwrap();
            }
            'e'
        }
        &DISCONNECTED => {
            host.disconnect(now, id).unwrap();
            'd'
        }
        Event::TimewaitExit => {
            host.destroy(now, id);
            't'
        }
        _ => '?',
    }
}

#[test]
fn loss_repeats_and_reordering_still_give_one_event_per_step() {
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut pair = Pair::new(seed);
        let hangs_up = [[true, false], [false, true], [true, true]][seed as usize % 3];
        for qpn in 0..CONNECTIONS {
            pair.connect_to(PORT, offer(qpn)).unwrap();
        }
        let mut wire = Vec::new();
        let mut steps = [BTreeMap::<Id, String>::new(), BTreeMap::new()];
        loop {
            for side in [CLIENT, SERVER] {
                while let Some((id, event)) = pair.hosts[side].poll_event() {
                    let step = react(&mut pair.hosts[side], pair.now, id, &event, hangs_up[side]);
                    steps[side].entry(id).or_default().push(step);
                }
                for mad in pair.intercept(side) {
                    let copies = [0, 1, 1, 1, 2][rng.usize(..5)];
                    wire.extend(std::iter::repeat_n((1 - side, mad), copies));
                }
            }
            if !wire.is_empty() {
                let (to, mad) = wire.swap_remove(rng.usize(..wire.len()));
                pair.inject(to, &mad);
                pair.now = pair.now + Duration::from_millis(rng.u64(..30));
            } else if let Some(due) = pair.hosts.iter().filter_map(Manager::poll_timeout).min() {
                pair.now = pair.now.max(due);
            } else {
                break;
            }
            pair.hosts.iter_mut().for_each(|host| host.handle_timeout(pair.now));
        }
        for (side, expected) in [(CLIENT, "edt"), (SERVER, "redt")] {
            let seen: Vec<_> = steps[side].values().collect();
            assert_eq!(seen, [expected; CONNECTIONS as usize], "seed {seed}");
        }
        pair.assert_nothing_left();
    }
}
