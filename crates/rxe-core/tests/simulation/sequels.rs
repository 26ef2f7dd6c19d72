//! A batch has the effect that its packets have one by one, whatever is wrong with one of them.

use std::fmt::Debug;

use crate::prelude::*;

const PACKETS: usize = 6;
/// The packet that is meddled with.
const ODD: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Stream {
    Send,
    Write,
    Slices,
    Read,
}

/// Starts a stream with `room` for its bytes, and returns the headers of the packets that follow.
fn begin(script: &mut Script, stream: Stream, room: usize) -> Vec<Headers> {
    let (first, middle) = match stream {
        Stream::Send => (0x00, 0x01),
        Stream::Write => (0x06, 0x07),
        Stream::Slices => (0x0a, 0x0a),
        Stream::Read => (0x0d, 0x0e),
    };
    script.end.expect(0, room);
    if let Stream::Read = stream {
        script.end.post(0, read(script.end.memory.remote(0)), room);
        script.output();
    }
    let start = script.end.memory.len() - room;
    let headers = |opcode, n: usize| {
        let length = if let Stream::Slices = stream { MTU } else { room };
        let mut headers = script.headers(opcode, n as u32, length as u32);
        headers.reth.address += (start + n * MTU) as u64;
        Headers { ack_request: false, ..headers }
    };
    let (first, rest) = (headers(first, 0), (1..=PACKETS).map(|n| headers(middle, n)).collect());
    script.inject(first, &[0x55; MTU]);
    rest
}

/// All that can be seen of what the packets did.
fn outcome(
    stream: Stream,
    room: usize,
    meddle: fn(&mut Headers),
    damaged: Option<usize>,
    batched: bool,
) -> impl Debug + PartialEq {
    let mut script = Script::new(Spec { memory: 16 * MTU, ..Spec::RC }, attributes());
    let mut headers = begin(&mut script, stream, room);
    meddle(&mut headers[ODD]);
    let packets: Vec<_> =
        (1..).zip(headers).map(|(n, headers)| Script::encode(headers, &[n; MTU])).collect();
    if batched {
        script.inject_batch(&packets, damaged);
    } else {
        for (n, packet) in packets.chunks(1).enumerate() {
            script.inject_batch(packet, (damaged == Some(n)).then_some(0));
        }
    }
    let counts = [Counter::PacketsReceived, Counter::BytesReceived, Counter::BadIcrc]
        .map(|counter| script.count(counter));
    let answers: Vec<_> = script.output().into_iter().map(|seen| seen.headers).collect();
    let Script { world, end, .. } = script;
    (counts, answers, world.query(&end), end.sent(), end.received(), end.memory.contents())
}

#[track_caller]
fn assert_batching_changes_nothing(room: usize, meddle: fn(&mut Headers), damaged: Option<usize>) {
    for stream in [Stream::Send, Stream::Write, Stream::Slices, Stream::Read] {
        let [batched, singly] =
            [true, false].map(|batched| outcome(stream, room, meddle, damaged, batched));
        assert!(batched == singly, "{stream:?} with room for {room} bytes");
    }
}

#[test]
fn a_damaged_packet_in_a_batch_places_nothing() {
    (0..PACKETS).for_each(|n| assert_batching_changes_nothing(10 * MTU, |_| (), Some(n)));
}

#[test]
fn a_batch_stops_where_its_message_or_its_memory_ends() {
    for room in [4 * MTU - 1, 4 * MTU, 4 * MTU + 1, 7 * MTU, 7 * MTU + 1] {
        assert_batching_changes_nothing(room, |_| (), None);
    }
}

#[test]
fn every_header_field_counts_in_the_middle_of_a_batch() {
    let meddlers: [fn(&mut Headers); 9] = [
        |headers| headers.psn += 1,
        |headers| headers.psn = psn(1),
        |headers| headers.ack_request = true,
        |headers| headers.pkey = 1,
        |headers| headers.destination = rxe_core::Qpn::new(headers.destination.get() ^ 1),
        |headers| headers.opcode.0 |= UC * u8::from(headers.opcode.0 != 0x0e),
        |headers| headers.reth.address -= 8,
        |headers| headers.reth.rkey.0 ^= 1,
        |headers| headers.reth.length += 4,
    ];
    meddlers.into_iter().for_each(|meddle| assert_batching_changes_nothing(10 * MTU, meddle, None));
}
