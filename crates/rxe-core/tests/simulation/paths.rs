//! Long, lossy and narrow paths are filled, and shared with TCP.

use crate::prelude::*;

const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const VERBS: [Verb; 2] = [Verb::Write, Verb::Read];
/// The share of a link's bits that is payload, at the least.
const PAYLOAD: f64 = 1024.0 / 1098.0;

/// A path from host 0 to a `peer` on host 1, through a bottleneck.
fn path(peer: Breed, round_trip: Duration, bits_per_second: f64, buffer: usize) -> World {
    let mut world = World::of(&[Breed::Rxe, peer], SMALL_BUFFER, Family::V4, 0);
    world.network.delay = round_trip / 2;
    world.network.bottleneck =
        Some(Bottleneck::new(world.hosts[1].address, bits_per_second, buffer));
    world
}

fn bottleneck(world: &mut World) -> &mut Bottleneck {
    world.network.bottleneck.as_mut().unwrap()
}

#[test]
fn a_long_path_is_filled_through_socket_buffers_far_smaller_than_the_window() {
    for verb in VERBS {
        let mut world = path(Breed::Rxe, 40 * MS, 1e9, 16 << 20);
        world.hosts[1].lag = MS / 2;
        let stream = Stream::start(&mut world, verb);
        stream.run(&mut world, 500 * MS);
        let figures = stream.run(&mut world, 250 * MS);
        assert!(figures.bits_per_second > 0.95e9 * PAYLOAD, "{verb:?}: {figures:?}");
        assert_eq!(world.hosts[1].overflows, 0);
    }
}

#[test]
fn random_loss_on_a_very_long_path_costs_little_more_than_what_was_lost() {
    for verb in VERBS {
        let mut world = path(Breed::Rxe, 120 * MS, 200e6, 16 << 20);
        world.network.faults.loss = 0.002;
        let stream = Stream::start(&mut world, verb);
        stream.run(&mut world, 2 * SECOND);
        let figures = stream.run(&mut world, 3 * SECOND);
        assert!(figures.bits_per_second > 0.8 * 200e6 * PAYLOAD, "{verb:?}: {figures:?}");
        let requester = usize::from(verb == Verb::Read);
        let resends = world.count(requester, Counter::Resends);
        assert!(resends * 200 < world.count(0, Counter::PacketsSent), "{verb:?}: {resends}");
    }
}

#[test]
fn a_bottleneck_is_filled_with_few_drops_whatever_its_buffer() {
    for (round_trip, buffer) in [(MS / 10, 32 << 10), (20 * MS, 24 << 10), (20 * MS, 512 << 10)] {
        for verb in VERBS {
            let mut world = path(Breed::Rxe, round_trip, 50e6, buffer);
            let stream = Stream::start(&mut world, verb);
            stream.run(&mut world, SECOND);
            let (figures, case) = (stream.run(&mut world, 4 * SECOND), (verb, round_trip, buffer));
            assert!(figures.bits_per_second > 0.96 * 50e6 * PAYLOAD, "{case:?}: {figures:?}");
            assert!(figures.waste < 0.02, "{case:?}: {figures:?}");
        }
    }
}

#[test]
fn a_go_back_n_peer_gets_most_of_a_bottleneck_too() {
    for (round_trip, buffer) in [(MS / 10, 64 << 10), (20 * MS, 128 << 10)] {
        let mut world = path(Breed::GoBackN, round_trip, 50e6, buffer);
        let stream = Stream::start(&mut world, Verb::Write);
        stream.run(&mut world, SECOND);
        let figures = stream.run(&mut world, 4 * SECOND);
        assert!(figures.bits_per_second > 0.85 * 50e6 * PAYLOAD, "{round_trip:?}: {figures:?}");
    }
}

/// The stream's part of what it and the rival deliver in the next `span`.
fn share(world: &mut World, stream: &Stream, span: Duration) -> f64 {
    bottleneck(world).rival.as_mut().unwrap().delivered = 0;
    let ours = stream.run(world, span).bits_per_second * span.as_secs_f64() / 8.0;
    ours / (ours + bottleneck(world).rival.as_ref().unwrap().delivered as f64)
}

#[test]
fn a_bottleneck_is_shared_with_cubic() {
    for (round_trip, buffer) in [(MS / 10, 64 << 10), (20 * MS, 24 << 10), (20 * MS, 256 << 10)] {
        let mut world = path(Breed::Rxe, round_trip, 25e6, buffer);
        bottleneck(&mut world).rival = Some(Rival::default());
        let stream = Stream::start(&mut world, Verb::Write);
        stream.run(&mut world, 5 * SECOND);
        let share = share(&mut world, &stream, 20 * SECOND);
        assert!((0.33..0.67).contains(&share), "{round_trip:?}, {buffer}: {share}");
    }
}

#[test]
fn a_deep_buffer_is_soon_shared_with_cubic_that_starts_at_about_the_same_time() {
    for lead in [-50_i32, 60, 200] {
        let mut world = path(Breed::Rxe, 20 * MS, 100e6, 512 << 10);
        let (stream, gap) = (Stream::start(&mut world, Verb::Write), lead.unsigned_abs() * MS);
        if lead > 0 {
            stream.run(&mut world, gap);
        }
        bottleneck(&mut world).rival = Some(Rival::default());
        if lead < 0 {
            world.run_for(gap);
        }
        stream.run(&mut world, 2 * SECOND);
        let share = share(&mut world, &stream, 2 * SECOND);
        assert!((0.3..0.7).contains(&share), "{lead} ms ahead: {share}");
    }
}

/// How long the second of two READs of 4 MiB takes on a path of 2 ms.
fn lone_read(peer: Breed, max_reads: u8) -> Duration {
    const LEN: usize = 4 << 20;
    let mut world = World::of(&[Breed::Rxe, peer], LARGE_BUFFER, Family::V4, 0);
    world.network.delay = MS;
    let with = Attributes { max_reads, max_peer_reads: 1, ..attributes() };
    let (a, b) = world.connection([0, 1], Spec { memory: LEN, ..Spec::RC }, with);
    let data = b.memory.scribble(0, LEN);
    let mut read_once = || {
        let start = world.now();
        a.post(0, read(b.memory.remote(0)), LEN);
        world.run_until(|_| a.qp.outstanding_sends() == 0);
        assert!(a.sent() == all(1, Success) && a.memory.contents() == data);
        world.now() - start
    };
    read_once();
    read_once()
}

#[test]
fn a_lone_read_of_any_length_takes_one_responder_resource_and_few_round_trips() {
    for (peer, max_reads) in
        [(Breed::Rxe, 1), (Breed::Rxe, 16), (Breed::GoBackN, 1), (Breed::GoBackN, 16)]
    {
        let took = lone_read(peer, max_reads);
        assert!(took < 7 * MS, "{peer:?} at {max_reads}: {took:?}");
    }
}

#[test]
fn a_path_that_is_longer_than_the_timeout_is_learned() {
    for verb in VERBS {
        let mut world = path(Breed::Rxe, 400 * MS, 20e6, 4 << 20);
        let stream = Stream::start(&mut world, verb);
        stream.run(&mut world, 4 * SECOND);
        let timeouts = |world: &World| [0, 1].map(|host| world.count(host, Counter::Timeouts));
        let before = timeouts(&world);
        let figures = stream.run(&mut world, 4 * SECOND);
        assert!(figures.bits_per_second > 0.8 * 20e6 * PAYLOAD, "{verb:?}: {figures:?}");
        assert_eq!(timeouts(&world), before);
    }
}

#[test]
fn a_longer_route_is_not_taken_for_a_queue_for_ever() {
    let mut world = path(Breed::Rxe, MS / 10, 50e6, 256 << 10);
    world.network.faults.loss = 0.002;
    let stream = Stream::start(&mut world, Verb::Write);
    stream.run(&mut world, SECOND);
    world.network.delay = 40 * MS;
    stream.run(&mut world, 8 * SECOND);
    let figures = stream.run(&mut world, 2 * SECOND);
    assert!(figures.bits_per_second > 0.8 * 50e6 * PAYLOAD, "{figures:?}");
}
