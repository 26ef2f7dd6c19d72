//! ECN: marked packets earn congestion notices, and those slow their sender down.

use rxe_core::wire::Opcode;

use crate::prelude::*;

const MS: Duration = Duration::from_millis(1);

#[test]
fn marked_packets_earn_one_notice_in_fifty_microseconds_as_the_specification_lays_it_out() {
    for (kind, opcode) in
        [(QpKind::Rc, SEND_ONLY), (QpKind::Uc, UC + SEND_ONLY), (QpKind::Ud, UD + SEND_ONLY)]
    {
        let mut script = Script::new(Spec::of(kind), attributes());
        (0..4).for_each(|id| script.end.expect(id, 64));
        let notices = |script: &mut Script, packets| {
            for n in packets {
                script.packet(opcode, n, b"data");
            }
            let notices =
                script.output().into_iter().filter(|seen| seen.headers.opcode == Opcode::CNP);
            notices.map(|seen| seen.bytes[..seen.bytes.len() - 4].to_vec()).collect::<Vec<_>>()
        };
        assert!(notices(&mut script, 0..1).is_empty());
        script.route.traffic_class = 0b11;
        let header = [0x81, 0, 0xff, 0xff, 0x40, 0, 0, 0x11, 0, 0, 0, 0];
        assert_eq!(notices(&mut script, 1..4), [[&header[..], &[0; 16]].concat()]);
        assert_eq!(script.end.received(), all(4, Success));
    }
}

#[test]
fn marks_alone_keep_a_bottleneck_busy_and_its_buffer_from_overflowing() {
    for (verb, kind) in
        [(Verb::Write, QpKind::Rc), (Verb::Read, QpKind::Rc), (Verb::Write, QpKind::Uc)]
    {
        let mut world = World::with_buffers(LARGE_BUFFER, 2, Family::V4, 0);
        let mut bottleneck = Bottleneck::new(world.hosts[1].address, 1e9, 512 << 10);
        bottleneck.marks_above = 32 << 10;
        (world.network.bottleneck, world.network.delay) = (Some(bottleneck), MS / 20);
        let stream = Stream::with(&mut world, verb, kind);
        stream.run(&mut world, 50 * MS);
        let drops = |world: &World| world.network.bottleneck.as_ref().unwrap().drops;
        let (before, figures) = (drops(&world), stream.run(&mut world, 100 * MS));
        assert!(figures.bits_per_second > 0.4e9, "{verb:?} on {kind}: {figures:?}");
        assert_eq!(drops(&world), before, "{verb:?} on {kind}");
    }
}

#[test]
fn a_notice_slows_the_responses_to_a_long_read_for_a_while() {
    const LEN: usize = 1 << 20;
    let mut script = Script::new(Spec { memory: LEN, ..Spec::RC }, attributes());
    let mut takes = |notices, n| {
        for _ in 0..notices {
            script.packet(0x81, 0, &[0; 16]);
            script.output_for(MS);
        }
        script.inject(script.headers(READ, n, LEN as u32), &[]);
        let responses = script.output_for(1000 * MS);
        assert_eq!(responses.len(), LEN / MTU);
        responses[responses.len() - 1].time - responses[0].time
    };
    assert!(takes(20, 0) > 10 * MS);
    assert!(takes(0, 1024) < MS / 10);
}
