//! The states of a queue pair: the ways between them, and what each does with work and packets.

use std::thread;

use rxe_core::Lkey;
use rxe_core::qp::{Mask, ModifyError};

use crate::prelude::*;

/// Changes to `state` that name exactly the attributes in `mask`.
fn masked(state: State, mask: Mask, now: State) -> Changes {
    let with = attributes();
    let has = |bit| mask.contains(bit);
    Changes {
        state: Some(state),
        current_state: has(Mask::CUR_STATE).then_some(now),
        notify_drained: has(Mask::EN_SQD_ASYNC_NOTIFY).then_some(false),
        access: has(Mask::ACCESS_FLAGS).then_some(with.access),
        pkey_index: has(Mask::PKEY_INDEX).then_some(0),
        port: has(Mask::PORT).then_some(1),
        qkey: has(Mask::QKEY).then_some(QKEY),
        route: has(Mask::AV).then_some(with.route),
        mtu: has(Mask::PATH_MTU).then_some(with.mtu),
        timeout: has(Mask::TIMEOUT).then_some(with.timeout),
        retry_count: has(Mask::RETRY_CNT).then_some(7),
        rnr_retry: has(Mask::RNR_RETRY).then_some(7),
        receive_psn: has(Mask::RQ_PSN).then_some(psn(0)),
        max_reads: has(Mask::MAX_QP_RD_ATOMIC).then_some(1),
        rnr_timer: has(Mask::MIN_RNR_TIMER).then_some(with.rnr_timer),
        send_psn: has(Mask::SQ_PSN).then_some(psn(0)),
        max_peer_reads: has(Mask::MAX_DEST_RD_ATOMIC).then_some(1),
        peer_qpn: has(Mask::DEST_QPN).then_some(with.peer_qpn),
    }
}

/// For UD, UC and RC: the required attributes, a semicolon, and the optional ones.
fn table(from: State, to: State) -> Option<[&'static str; 3]> {
    use State::*;
    Some(match (from, to) {
        (Reset, Error) => return None,
        (_, Reset | Error) => [";"; 3],
        (Reset, Init) => [
            "PKEY_INDEX PORT QKEY;",
            "PKEY_INDEX PORT ACCESS_FLAGS;",
            "PKEY_INDEX PORT ACCESS_FLAGS;",
        ],
        (Init, Init) => [
            ";PKEY_INDEX PORT QKEY",
            ";PKEY_INDEX PORT ACCESS_FLAGS",
            ";PKEY_INDEX PORT ACCESS_FLAGS",
        ],
        (Init, ReadyToReceive) => [
            ";PKEY_INDEX QKEY",
            "AV PATH_MTU DEST_QPN RQ_PSN; ACCESS_FLAGS PKEY_INDEX",
            "AV PATH_MTU DEST_QPN RQ_PSN MAX_DEST_RD_ATOMIC MIN_RNR_TIMER; ACCESS_FLAGS PKEY_INDEX",
        ],
        (ReadyToReceive, ReadyToSend) => [
            "SQ_PSN; CUR_STATE QKEY",
            "SQ_PSN; CUR_STATE ACCESS_FLAGS",
            "SQ_PSN TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC; CUR_STATE ACCESS_FLAGS MIN_RNR_TIMER",
        ],
        (ReadyToSend | Drain, ReadyToSend) => {
            [";CUR_STATE QKEY", ";CUR_STATE ACCESS_FLAGS", ";CUR_STATE ACCESS_FLAGS MIN_RNR_TIMER"]
        }
        (ReadyToSend, Drain) => [";EN_SQD_ASYNC_NOTIFY"; 3],
        (Drain, Drain) => [
            ";PKEY_INDEX QKEY",
            ";AV ACCESS_FLAGS PKEY_INDEX",
            ";PORT AV TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC MAX_DEST_RD_ATOMIC ACCESS_FLAGS \
             PKEY_INDEX MIN_RNR_TIMER",
        ],
        _ => return None,
    })
}

/// A queue pair that has come to rest in `state`.
fn script_in(kind: QpKind, state: State) -> Script {
    let mut script = Script::new(Spec::of(kind), Attributes { state, ..attributes() });
    if matches!(state, State::Drain | State::Error) {
        script.world.move_to(&script.end, state);
    }
    script.output();
    script
}

#[test]
fn each_transition_needs_and_allows_exactly_its_attributes() {
    use State::*;
    let states = [Reset, Init, ReadyToReceive, ReadyToSend, Drain, Error];
    let names = |list: &str| {
        list.split_whitespace().map(|name| Mask::from_name(name).unwrap()).collect::<Mask>()
    };
    for (column, kind) in [QpKind::Ud, QpKind::Uc, QpKind::Rc].into_iter().enumerate() {
        for (from, to) in states
            .into_iter()
            .flat_map(|from| states.into_iter().chain([SendError]).map(move |to| (from, to)))
        {
            let Script { mut world, end, .. } = script_in(kind, from);
            let before = world.query(&end);
            let mut attempt = |mask| world.modify(&end, masked(to, mask, from));
            let Some(row) = table(from, to) else {
                assert_eq!(attempt(Mask::empty()), Err(ModifyError::Transition { kind, from, to }));
                continue;
            };
            let (required, optional) =
                row[column].split_once(';').map(|(a, b)| (names(a), names(b))).unwrap();
            for bit in (Mask::all() - optional).iter() {
                let (missing, surplus) = (bit & required, bit - required);
                assert_eq!(
                    attempt(required ^ bit),
                    Err(ModifyError::Attributes { kind, from, to, missing, surplus })
                );
            }
            assert_eq!(world.query(&end), before);
            world.modify(&end, masked(to, required | optional, from)).unwrap();
            assert_eq!((world.query(&end).state, end.qp.state()), (to, to));
        }
    }
}

#[test]
fn each_state_treats_posts_and_requests_as_verbs_say() {
    for (state, sends, receives, packets, completions) in [
        (State::Reset, false, false, vec![], vec![]),
        (State::Init, false, true, vec![], vec![]),
        (State::ReadyToReceive, false, true, vec![ACKNOWLEDGE], vec![(1, Success)]),
        (State::ReadyToSend, true, true, vec![SEND_ONLY, ACKNOWLEDGE], vec![(1, Success)]),
        (State::Drain, true, true, vec![ACKNOWLEDGE], vec![(1, Success)]),
        (State::Error, true, true, vec![], vec![(0, Flushed), (1, Flushed)]),
    ] {
        let mut script = script_in(QpKind::Rc, state);
        let qp = &script.end.qp;
        assert_eq!(qp.post_send(&request(0, SEND), Buffers::Registered(&[])).is_ok(), sends);
        assert_eq!(qp.post_receive(1, &[]).is_ok(), receives);
        qp.ring();
        script.packet(SEND_ONLY, 0, &[]);
        assert_eq!(script.packets().iter().map(|packet| packet.0).collect::<Vec<_>>(), packets);
        assert_eq!([script.end.sent(), script.end.received()].concat(), completions, "{state}");
    }
}

#[test]
fn the_first_request_before_rts_says_that_communication_is_established() {
    let mut script = script_in(QpKind::Rc, State::ReadyToReceive);
    (0..2).for_each(|n| script.packet(WRITE_ONLY, n, &[]));
    assert_eq!(script.end.log.events(), [Event::Established]);
}

#[test]
fn the_error_state_flushes_a_receive_in_progress_once_and_reset_discards_silently() {
    for (state, expected) in [(State::Error, all(3, Flushed)), (State::Reset, vec![])] {
        let mut script = Script::rc();
        for id in 0..3 {
            script.end.expect(id, 4 * MTU);
            script.end.submit(SendRequest { flags: SendFlags::empty(), ..request(id, SEND) }, &[]);
        }
        script.packet(SEND_FIRST, 0, FULL);
        script.output();
        (0..2).for_each(|_| script.world.move_to(&script.end, state));
        script.packet(SEND_LAST, 1, FULL);
        script.world.settle();
        assert_eq!((script.end.sent(), script.end.received()), (expected.clone(), expected));
    }
}

#[test]
fn a_drain_finishes_what_has_begun_starts_nothing_and_is_announced_once_if_asked() {
    for notify in [false, true] {
        let mut script = Script::rc();
        script.end.send(0, 8);
        script.output();
        script.world.drain(&script.end, notify).unwrap();
        script.end.send(1, 8);
        assert_eq!((script.packets(), script.world.query(&script.end).draining), (vec![], true));
        let resume = Changes { state: Some(State::ReadyToSend), ..Changes::default() };
        assert_eq!(script.world.modify(&script.end, resume), Err(ModifyError::Draining));

        script.acknowledge(0, ACK);
        assert_eq!(script.output_for(Duration::from_secs(1)), []);
        assert_eq!(script.end.log.events(), [Event::Drained][..notify.into()]);
        script.world.modify(&script.end, resume).unwrap();
        assert_eq!((script.packets(), script.end.sent()), (vec![(SEND_ONLY, 1)], all(1, Success)));
    }
}

#[test]
fn no_request_is_stuck_when_the_state_changes_while_another_thread_posts() {
    for (round, state) in
        (0..60).zip([State::Drain, State::Error, State::Reset].into_iter().cycle())
    {
        let (mut world, a, b) = World::pair(Spec::RC, attributes());
        let (qp, work) = (&a.qp, write(b.memory.remote(0)));
        let post =
            |id| qp.post_send(&request(id, work), Buffers::Registered(&[])).map(|()| qp.ring());
        let posted = thread::scope(|scope| {
            let poster = scope.spawn(|| (0..64).take_while(|&id| post(id).is_ok()).count() as u64);
            while !poster.is_finished() && qp.outstanding_sends() <= round {
                world.step(world.now());
                thread::yield_now();
            }
            world.move_to(&a, state);
            poster.join().unwrap()
        });
        world.settle();
        match state {
            State::Drain => world.move_to(&a, State::ReadyToSend),
            State::Reset => world.connect(&a, &b, attributes()),
            _ => {}
        }
        world.settle();
        let finished: Vec<_> = a.sent().into_iter().map(|(id, _)| id).collect();
        assert_eq!(qp.outstanding_sends(), 0);
        assert!(state == State::Reset || finished == (0..posted).collect::<Vec<_>>());
    }
}

#[test]
fn a_failed_unreliable_send_stops_sending_but_not_receiving_until_the_application_says() {
    let mut script = Script::new(Spec::of(QpKind::Uc), attributes());
    script.end.send(0, 8);
    script.end.submit(request(1, SEND), &[Sge { lkey: Lkey(7), ..script.end.memory.sge(0, 8) }]);
    script.end.send(2, 8);
    assert_eq!(script.packets(), [(UC + SEND_ONLY, 0)]);
    assert_eq!(script.end.sent(), [(0, Success), (1, LocalProtection), (2, Flushed)]);
    script.end.expect(0, 8);
    script.packet(UC + SEND_ONLY, 0, b"data");
    assert_eq!((script.end.received(), script.end.qp.state()), (all(1, Success), State::SendError));

    script.world.move_to(&script.end, State::ReadyToSend);
    script.end.send(0, 8);
    assert_eq!((script.packets().len(), script.end.sent()), (1, all(1, Success)));
}
