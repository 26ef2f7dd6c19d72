//! Long messages that follow each other: sliced WRITEs, and fewer ACKs.

use rxe_core::wire::Position;

use crate::prelude::*;

const MESSAGE: usize = 64 << 10;
const DEEP: Spec =
    Spec { kind: QpKind::Rc, depth: 64, cq_entries: 64, memory: 4 * MESSAGE, srq: None };

/// A connection whose window has grown, by WRITEs to all of the second end's memory.
fn warm(spec: Spec) -> (World, End, End) {
    let mut world = World::with_buffers(LARGE_BUFFER, 2, Family::V4, 0);
    let (a, b) = world.connection([0, 1], spec, attributes());
    (0..8).for_each(|id| a.post(id, write(b.memory.remote(0)), DEEP.memory));
    world.settle();
    assert_eq!(a.sent(), all(8, Success));
    world.network.take_trace();
    (world, a, b)
}

fn requests(world: &mut World) -> Vec<Headers> {
    world.settle();
    let headers = world.network.take_trace().into_iter().map(|seen| seen.headers);
    headers.filter(|headers| !headers.opcode.operation().is_response()).collect()
}

fn slices(packets: &[Headers]) -> usize {
    packets.iter().filter(|headers| headers.opcode.position() == Position::Only).count()
}

#[test]
fn a_write_behind_another_is_sliced_and_lands_whole() {
    let (mut world, a, b) = warm(DEEP);
    let (len, data) = (5 * MTU + 3, a.memory.scribble(0, 5 * MTU + 3));
    a.post(0, write(b.memory.remote(0)), len);
    a.post(1, write(b.memory.remote(MESSAGE + 1)), len);
    let packets = requests(&mut world);
    assert_eq!((slices(&packets[..6]), slices(&packets[6..])), (0, 6));
    assert_eq!(a.sent(), all(2, Success));
    assert_eq!(b.memory.read(MESSAGE + 1, len), data);
}

#[test]
fn each_short_write_of_a_stream_keeps_its_own_length_address_and_immediate_data() {
    let (mut world, a, b) = warm(DEEP);
    let data = a.memory.scribble(0, 64);
    let lens = [64, 64, 64, 7, 7, 7, 0, 0, 64, 64, 64, 64];
    b.expect(0, 0);
    for (n, len) in lens.into_iter().enumerate() {
        let immediate = (n == 10).then_some(7);
        a.post(n as u64, Work::Write { remote: b.memory.remote(1000 * n), immediate }, len);
    }
    assert!(requests(&mut world).iter().all(|headers| headers.ack_request));
    assert_eq!((a.sent(), b.received()), (all(12, Success), all(1, Success)));
    for (n, len) in lens.into_iter().enumerate() {
        assert_eq!(b.memory.read(1000 * n, len), data[..len]);
    }
}

#[test]
fn a_short_write_with_a_bad_buffer_fails_in_its_place_in_the_stream() {
    let (mut world, a, b) = warm(DEEP);
    for id in 0..4 {
        let offset = if id == 2 { DEEP.memory - 63 } else { 0 };
        a.submit(request(id, write(b.memory.remote(0))), &[a.memory.sge(offset, 64)]);
    }
    assert_eq!(requests(&mut world).len(), 2);
    assert_eq!(a.sent(), [(0, Success), (1, Success), (2, LocalProtection), (3, Flushed)]);
}

#[test]
fn a_write_with_immediate_data_or_without_acknowledgements_is_never_sliced() {
    for (kind, immediate) in [(QpKind::Rc, Some(7)), (QpKind::Uc, None)] {
        let (mut world, a, b) = warm(Spec { kind, ..DEEP });
        for id in 0..4 {
            b.expect(id, 0);
            a.post(id, Work::Write { remote: b.memory.remote(0), immediate }, 3 * MTU);
        }
        let packets = requests(&mut world);
        assert_eq!((packets.len(), slices(&packets)), (12, 0));
    }
}

#[test]
fn a_write_that_runs_off_its_grant_in_a_stream_changes_nothing() {
    let (mut world, a, b) = warm(DEEP);
    a.memory.scribble(0, 3 * MTU);
    let (near_the_end, before) = (DEEP.memory - 2 * MTU, b.memory.contents());
    a.post(0, write(b.memory.remote(0)), 0);
    a.post(1, write(b.memory.remote(near_the_end)), 3 * MTU);
    world.settle();
    assert_eq!(a.sent(), [(0, Success), (1, RemoteAccess)]);
    assert!(b.memory.contents() == before);
}

#[test]
fn a_deep_queue_asks_for_fewer_acks_than_it_has_messages_and_a_shallow_one_for_each() {
    let asking = |count| {
        let (mut world, a, b) = warm(DEEP);
        (0..count).for_each(|id| a.post(id, write(b.memory.remote(0)), MESSAGE));
        let packets = requests(&mut world);
        assert_eq!((a.sent(), world.count(0, Counter::Probes)), (all(count, Success), 0));
        packets.iter().filter(|headers| headers.ack_request).count()
    };
    assert_eq!(asking(4), 4);
    assert!(asking(64) < 48);
}

#[test]
fn a_message_that_left_the_asking_to_a_bad_one_still_succeeds() {
    let (mut world, a, b) = warm(DEEP);
    a.post(0, write(b.memory.remote(0)), MESSAGE);
    a.submit(request(1, write(b.memory.remote(0))), &[a.memory.sge(DEEP.memory - 1, MESSAGE)]);
    (2..20).for_each(|id| a.post(id, write(b.memory.remote(0)), MESSAGE));
    assert!(!requests(&mut world)[63].ack_request);
    assert_eq!(a.sent()[..3], [(0, Success), (1, LocalProtection), (2, Flushed)]);
    assert_eq!(world.count(0, Counter::Timeouts), 0);
}

#[test]
fn streams_of_writes_and_reads_survive_a_bad_network() {
    for reads in [false, true] {
        let (mut world, a, b) = warm(DEEP);
        world.network.faults =
            Faults { loss: 0.01, duplication: 0.01, reordering: 0.01, corruption: 0.0, busy: 0.01 };
        let (from, to) = if reads { (&b, &a) } else { (&a, &b) };
        let data = from.memory.scribble(0, DEEP.memory);
        for id in 0..32 {
            let offset = id as usize % 4 * MESSAGE;
            let work = if reads { read } else { write }(b.memory.remote(offset));
            a.submit(request(id, work), &[a.memory.sge(offset, MESSAGE)]);
        }
        world.settle();
        assert!(a.sent() == all(32, Success) && to.memory.contents() == data);
    }
}
