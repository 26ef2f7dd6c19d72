//! How send requests end: refused at the post, failed by the peer, or failed by silence.

use rxe_core::Lkey;
use rxe_core::failure::Failure;

use crate::prelude::*;

fn sending(work: Work, len: usize) -> Script {
    let mut script = Script::rc();
    script.end.post(0, work, len);
    script.output();
    script
}

#[test]
fn each_fatal_nak_completes_what_it_passes_fails_its_request_and_flushes_the_rest() {
    let naks = [
        (NAK_INVALID, RemoteInvalidRequest),
        (NAK_ACCESS, RemoteAccess),
        (NAK_OPERATION, RemoteOperation),
    ];
    for (nak, status) in naks {
        let mut script = Script::rc();
        (0..3).for_each(|id| script.end.send(id, 2 * MTU));
        script.output();
        script.acknowledge(3, nak);
        assert_eq!(script.end.sent(), [(0, Success), (1, status), (2, Flushed)]);
        assert_eq!(script.end.qp.state(), State::Error);
    }
}

#[test]
fn a_vanished_peer_is_reported_after_one_more_attempt_than_the_retry_count() {
    for retry_count in [0, 7] {
        let mut script =
            Script::new(Spec::RC, Attributes { retry_count, timeout: 14, ..attributes() });
        (0..2).for_each(|id| script.end.send(id, 8));
        script.world.settle();
        assert_eq!(script.end.sent(), [(0, RetryExceeded), (1, Flushed)]);
        let (peer, tries) = (script.route.source, retry_count + 1);
        assert_eq!(script.end.log.failures(), [Failure::NoReply { peer, tries }]);

        let attempts: Vec<_> =
            script.output().into_iter().filter(|seen| seen.headers.psn == psn(0)).collect();
        assert_eq!(attempts.len(), tries.into());
        let timeout = Duration::from_nanos(4096 << 14);
        for wait in attempts.windows(2).map(|pair| pair[1].time - pair[0].time) {
            assert!((timeout..=4 * timeout).contains(&wait), "{wait:?}");
        }
    }
}

#[test]
fn a_timeout_of_zero_waits_for_ever() {
    let mut script = Script::new(Spec::RC, Attributes { timeout: 0, ..attributes() });
    script.end.send(0, 8);
    assert_eq!(script.output_for(Duration::from_secs(3600)).len(), 1);
    script.acknowledge(0, ACK);
    assert_eq!(script.end.sent(), all(1, Success));
}

#[test]
fn a_receiver_that_is_never_ready_is_reported_after_the_rnr_retries() {
    for rnr_retry in [0, 6] {
        let (mut world, a, b) = World::pair(Spec::RC, Attributes { rnr_retry, ..attributes() });
        (0..2).for_each(|id| a.send(id, 8));
        world.settle();
        assert_eq!(a.sent(), [(0, RnrRetryExceeded), (1, Flushed)]);
        assert_eq!(world.count(1, Counter::RnrNaksSent), u64::from(rnr_retry) + 1);
        assert_eq!(b.qp.state(), State::ReadyToSend);
    }
}

#[test]
fn a_stray_response_is_dropped() {
    let mut script = sending(SEND, 8);
    for (n, syndrome) in [
        (1, ACK),
        (1 << 23, ACK),
        (0xff_ffff, ACK),
        (1, NAK_ACCESS),
        (0, 0x40),
        (0, 0x64),
        (0, 0x7f),
    ] {
        script.acknowledge(n, syndrome);
    }
    assert_eq!((script.count(Counter::StrayResponse), script.end.sent()), (7, vec![]));
    script.acknowledge(0, ACK);
    assert_eq!(script.end.sent(), all(1, Success));
}

#[test]
fn a_response_of_the_wrong_kind_or_length_is_never_a_success() {
    let remote = Remote::default();
    for (work, opcode, len, status) in [
        (SEND, RESPONSE_ONLY, 8, BadResponse),
        (write(remote), ATOMIC_ACKNOWLEDGE, 0, BadResponse),
        (read(remote), ATOMIC_ACKNOWLEDGE, 0, BadResponse),
        (increment(remote), RESPONSE_ONLY, 8, BadResponse),
        (read(remote), RESPONSE_ONLY, 7, LocalLength),
        (read(remote), RESPONSE_ONLY, 9, LocalLength),
    ] {
        let mut script = sending(work, 8);
        script.packet(opcode, 0, &FULL[..len]);
        assert_eq!(script.end.sent(), all(1, status));
        assert!(script.end.memory.is_untouched());
    }
}

#[test]
fn an_unsignalled_bad_request_amid_good_ones_has_its_own_status_and_each_completes_once() {
    for (len, remotely) in [(8, false), (3 * MTU, false), (8, true)] {
        let (mut world, a, b) = World::pair(Spec::RC, attributes());
        let (good, sge) = (b.memory.remote(0), a.memory.sge(0, len));
        let quiet =
            |id, remote| SendRequest { flags: SendFlags::empty(), ..request(id, write(remote)) };
        a.post(0, read(good), 8);
        a.submit(quiet(1, good), &[sge]);
        match remotely {
            true => a.submit(quiet(2, Remote::default()), &[sge]),
            false => a.submit(quiet(2, good), &[Sge { lkey: Lkey(7), ..sge }]),
        }
        a.submit(quiet(3, good), &[sge]);
        world.settle();
        a.submit(quiet(4, good), &[sge]);
        world.settle();
        let status = if remotely { RemoteAccess } else { LocalProtection };
        assert_eq!(a.sent(), [(0, Success), (2, status), (3, Flushed), (4, Flushed)]);
    }
}

#[test]
fn a_request_out_of_range_is_refused_at_the_post() {
    let mut world = World::new(2, Family::V4, 0);
    let [rc, uc, ud] = [QpKind::Rc, QpKind::Uc, QpKind::Ud]
        .map(|kind| world.connection([0, 1], Spec::of(kind), attributes()).0);
    let (sge, remote) = (rc.memory.sge(0, 4), Remote::default());
    let refusal =
        |end: &End, work, buffers| end.qp.post_send(&request(0, work), buffers).unwrap_err();
    let (one, five) = ([sge], [sge; 5]);
    assert!(matches!(
        refusal(&rc, SEND, Buffers::Registered(&five)),
        PostError::TooManySges { .. }
    ));
    assert!(matches!(
        refusal(&rc, SEND, Buffers::Inline(&[&[0; 512], &[0]])),
        PostError::TooMuchInline { .. }
    ));
    assert_eq!(refusal(&rc, read(remote), Buffers::Inline(&[])), PostError::NotInline);
    assert_eq!(
        refusal(&rc, increment(remote), Buffers::Registered(&one)),
        PostError::AtomicLength(4)
    );
    assert!(matches!(
        refusal(&uc, read(remote), Buffers::Registered(&one)),
        PostError::NotOffered { .. }
    ));
    assert!(matches!(
        refusal(&ud, write(remote), Buffers::Registered(&one)),
        PostError::NotOffered { .. }
    ));
    assert_eq!(refusal(&ud, SEND, Buffers::Registered(&one)), PostError::Target(QpKind::Ud));
    assert!(matches!(rc.qp.post_receive(0, &five), Err(PostError::TooManySges { .. })));

    (0..64).for_each(|id| rc.send(id, 4));
    assert_eq!(refusal(&rc, SEND, Buffers::Registered(&one)), PostError::Full(64));
}

#[test]
fn a_request_is_copied_during_the_post() {
    let mut script = Script::rc();
    let mut sges = [script.end.memory.sge(0, 4)];
    script.end.submit(request(0, SEND), &sges);
    sges[0].length = 9;
    script.end.submit(request(1, SEND), &sges);
    let lengths: Vec<_> = script.output().iter().map(|seen| seen.payload.len()).collect();
    assert_eq!(lengths, [4, 9]);
}

#[test]
fn a_fenced_request_waits_for_earlier_reads_and_an_unfenced_one_does_not() {
    let mut script = sending(read(Remote::default()), 8);
    script.end.send(1, 0);
    script.end.submit(SendRequest { flags: SendFlags::FENCE, ..request(2, SEND) }, &[]);
    assert_eq!(script.packets(), [(SEND_ONLY, 1)]);
    script.packet(RESPONSE_ONLY, 0, &[0; 8]);
    assert_eq!(script.packets(), [(SEND_ONLY, 2)]);
}

#[test]
fn no_more_reads_and_atomics_are_outstanding_than_the_depth() {
    let mut script = Script::new(Spec::RC, Attributes { max_reads: 3, ..attributes() });
    (0..5).for_each(|id| script.end.post(id, increment(Remote::default()), 8));
    assert_eq!(script.packets(), [0, 1, 2].map(|n| (FETCH_ADD, n)));
    script.packet(ATOMIC_ACKNOWLEDGE, 0, &[]);
    assert_eq!(script.packets(), [(FETCH_ADD, 3)]);
}

#[test]
fn a_packet_too_long_for_the_path_fails_only_its_own_queue_pair() {
    let (mut world, a, b) = World::pair(Spec::RC, attributes());
    let (c, d) = world.connection([0, 1], Spec::RC, attributes());
    let (e, f) = world.connection([0, 1], Spec::RC, attributes());
    world.network.longest_packet = 600;
    a.post(0, write(b.memory.remote(0)), 500);
    a.post(1, write(b.memory.remote(0)), 700);
    c.post(0, read(d.memory.remote(0)), 700);
    e.post(0, write(f.memory.remote(0)), 500);
    world.settle();
    assert_eq!(a.sent(), [(0, Success), (1, LocalLength)]);
    assert_eq!((c.sent(), e.sent()), (all(1, RemoteOperation), all(1, Success)));
}
