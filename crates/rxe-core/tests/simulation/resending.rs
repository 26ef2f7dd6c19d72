//! Recovery from particular losses.

use rxe_core::Psn;

use crate::prelude::*;

#[test]
fn one_resend_fills_a_gap() {
    for lost in [0, 1, 7, 14] {
        let (mut world, a, b) = World::pair(Spec::RC, attributes());
        let data = a.memory.scribble(0, 16 * MTU);
        world.network.lose(1, move |headers| is_request(headers) && headers.psn == psn(lost));
        a.post(0, write(b.memory.remote(0)), data.len());
        world.settle();
        assert!(a.sent() == all(1, Success) && b.memory.contents() == data);
        assert_eq!(
            [Counter::Resends, Counter::Timeouts].map(|counter| world.count(0, counter)),
            [1, 0]
        );
    }
}

#[test]
fn a_loss_at_the_end_of_a_burst_is_mended_without_a_timeout_once_the_round_trip_is_known() {
    for lose_request in [true, false] {
        let (mut world, a, b) = World::pair(Spec::RC, attributes());
        world
            .network
            .lose(1, move |headers| is_request(headers) == lose_request && headers.psn == psn(7));
        for id in 0..2 {
            a.post(id, write(b.memory.remote(0)), 4 * MTU);
            world.settle();
        }
        assert_eq!((a.sent(), world.count(0, Counter::Timeouts)), (all(2, Success), 0));
        assert!(world.count(0, Counter::Probes) > 0);
    }
}

#[test]
fn a_timeout_for_the_first_packet_is_not_taken_for_the_round_trip() {
    let (mut world, a, b) = World::pair(Spec::RC, Attributes { timeout: 18, ..attributes() });
    let mut lose_once = |id| {
        let start = world.now();
        world.network.lose(1, is_request);
        a.post(id, write(b.memory.remote(0)), 8);
        world.run_until(|_| a.qp.outstanding_sends() == 0);
        world.now() - start
    };
    let [timeout, second, third] = [0, 1, 2].map(&mut lose_once);
    assert!(second + third < timeout / 2, "{timeout:?}, {second:?}, {third:?}");
    assert_eq!(a.sent(), all(3, Success));
}

#[test]
fn a_read_that_loses_any_response_twice_gets_exact_data_and_completes_once() {
    for lost in 0..5 {
        let (mut world, a, b) = World::pair(Spec::RC, attributes());
        let data = b.memory.scribble(0, 4 * MTU + 5);
        world.network.lose(2, move |headers| !is_request(headers) && headers.psn == psn(lost));
        a.post(0, read(b.memory.remote(0)), data.len());
        world.settle();
        assert!(a.sent() == all(1, Success) && a.memory.read(0, data.len()) == data);
        assert_eq!(world.count(0, Counter::Resends), 2);
    }
}

#[test]
fn a_repeated_read_inside_a_write_is_answered_and_the_write_carries_on() {
    let mut script = Script::rc();
    let read = script.headers(READ, 0, 8);
    script.inject(read, &[]);
    script.output();
    script.inject(script.headers(WRITE_FIRST, 1, 3 * MTU as u32), FULL);
    script.inject(read, &[]);
    assert_eq!(script.packets(), [(RESPONSE_ONLY, 0)]);
    script.packet(WRITE_MIDDLE, 2, FULL);
    script.packet(WRITE_LAST, 3, FULL);
    assert_eq!(script.syndromes(), [(ACK, 3)]);
    assert_eq!(script.end.memory.read(0, 3 * MTU), FULL.repeat(3));
}

#[test]
fn an_ack_that_passes_a_read_or_atomic_asks_for_it_again_and_never_completes_it() {
    let remote = Remote::default();
    let kinds = [
        (read(remote), READ, RESPONSE_ONLY, 8),
        (increment(remote), FETCH_ADD, ATOMIC_ACKNOWLEDGE, 0),
    ];
    for ((work, opcode, response, len), acked) in
        kinds.into_iter().flat_map(|kind| [(kind, 0), (kind, 1)])
    {
        let mut script = Script::rc();
        script.end.post(0, work, 8);
        script.end.send(1, 0);
        script.output();
        script.acknowledge(acked, ACK);
        assert_eq!((script.packets(), script.end.sent()), (vec![(opcode, 0)], vec![]));
        script.packet(response, 0, &FULL[..len]);
        assert_eq!(script.end.sent(), all(u64::from(acked) + 1, Success));
    }
}

#[test]
fn an_atomic_whose_answer_is_lost_adds_once_and_returns_the_same_value() {
    let (mut world, a, b) = World::pair(Spec::RC, attributes());
    b.memory.write(0, &41u64.to_ne_bytes());
    world.network.lose(3, |headers| !is_request(headers));
    a.post(0, increment(b.memory.remote(0)), 8);
    world.settle();
    assert_eq!((a.sent(), a.memory.word(0), b.memory.word(0)), (all(1, Success), 41, 42));
    assert_eq!(world.count(1, Counter::Duplicates), 3);
}

#[test]
fn an_atomic_too_old_to_have_a_saved_answer_is_dropped() {
    let mut script = Script::rc();
    for n in (0..100).chain([0]) {
        script.packet(FETCH_ADD, n, &[]);
        script.output();
    }
    assert_eq!((script.count(Counter::PacketsSent), script.end.memory.word(0)), (100, 100));
}

#[test]
fn a_resend_is_the_same_as_the_first_copy() {
    let remote = Remote { address: 0x1000, rkey: Rkey(77) };
    let flush = Work::Flush { remote, length: 8, whole_region: false, placement: 1 };
    for work in [SEND, flush, Work::AtomicWrite { remote, value: *b"8 bytes!" }] {
        let (mut script, mut inline) = (Script::rc(), *b"inline");
        let pieces = [&inline[..]];
        let buffers =
            if work == SEND { Buffers::Inline(&pieces) } else { Buffers::Registered(&[]) };
        script.end.qp.post_send(&request(0, work), buffers).unwrap();
        script.end.qp.ring();
        inline.fill(0);
        let copies = script.output_for(Duration::from_millis(20));
        let [first, second] = &copies[..] else { panic!("{copies:?}") };
        assert_eq!((first.headers, &first.payload), (second.headers, &second.payload));
        assert!(first.payload == b"inline" || first.headers.reth.address == remote.address);
    }
}

#[test]
fn every_operation_crosses_the_psn_wrap_with_the_same_results_under_loss() {
    let results = [0xff_fff0, 0x100].map(|start| {
        let (send_psn, receive_psn) = (Psn::new(start), Psn::new(start));
        let mut results = Vec::new();
        // Each request has its turn at being the one that the wrap falls in.
        for lead in 0..16 {
            let (mut world, a, b) =
                World::pair(Spec::RC, Attributes { send_psn, receive_psn, ..attributes() });
            world.network.faults.loss = 0.1;
            a.memory.scribble(0, 3 * MTU);
            b.expect(0, 3 * MTU);
            let remote = b.memory.remote(4 * MTU);
            let works = [
                (write(b.memory.remote(0)), lead * MTU),
                (SEND, 3 * MTU),
                (write(remote), 3 * MTU),
                (increment(remote), 8),
                (Work::CompareSwap { remote, compare: 0, swap: 1 }, 8),
                (Work::AtomicWrite { remote, value: [7; 8] }, 0),
                (Work::Flush { remote, length: 8, whole_region: false, placement: 1 }, 0),
                (read(remote), 3 * MTU),
            ];
            (0..).zip(works).for_each(|(id, (work, len))| a.post(id, work, len));
            world.settle();
            assert_eq!(a.sent(), all(8, Success));
            results.push((a.memory.contents(), b.memory.contents(), world.now()));
        }
        results
    });
    assert!(results[0] == results[1]);
}

#[test]
fn a_pause_of_the_engine_reads_waiting_acks_first_and_costs_one_retry_at_most() {
    for ack_lost in [false, true] {
        let (mut world, a, b) =
            World::pair(Spec::RC, Attributes { retry_count: ack_lost.into(), ..attributes() });
        world.network.lose(ack_lost.into(), |headers| !is_request(headers));
        a.post(0, write(b.memory.remote(0)), 8);
        world.step(world.now());
        world.hosts[0].asleep_until = world.now() + Duration::from_secs(60);
        world.settle();
        assert_eq!(
            (a.sent(), world.count(0, Counter::Timeouts)),
            (all(1, Success), ack_lost.into())
        );
    }
}
