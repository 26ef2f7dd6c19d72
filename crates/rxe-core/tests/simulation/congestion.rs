//! Sharing a receiver's socket buffer.

use crate::prelude::*;

const MEGABYTE: usize = 1 << 20;
const BULKY: Spec =
    Spec { kind: QpKind::Rc, depth: 64, cq_entries: 64, memory: MEGABYTE, srq: None };

/// Moves four megabytes over each of some connections to host 0, which looks at its socket late.
fn converge(senders: &[usize], reads: bool, mtu: Mtu, footprint: fn(usize) -> usize) -> World {
    let mut world = World::new(5, Family::V4, 1);
    (world.hosts[0].lag, world.hosts[0].footprint) = (Duration::from_micros(150), footprint);
    let pairs: Vec<_> = senders
        .iter()
        .map(|&host| world.connection([host, 0], BULKY, Attributes { mtu, ..attributes() }))
        .collect();
    for ((from, to), id) in pairs.iter().flat_map(|pair| (0..4).map(move |id| (pair, id))) {
        match reads {
            true => to.post(id, read(from.memory.remote(0)), MEGABYTE),
            false => from.post(id, write(to.memory.remote(0)), MEGABYTE),
        }
    }
    let data: Vec<_> = pairs.iter().map(|(from, _)| from.memory.scribble(0, MEGABYTE)).collect();
    world.settle();
    for ((from, to), data) in pairs.iter().zip(data) {
        assert!(
            [from.sent(), to.sent()].concat() == all(4, Success) && to.memory.contents() == data
        );
    }
    world
}

#[test]
fn a_208_kib_buffer_is_enough_for_writes_and_reads_on_any_number_of_queue_pairs() {
    for (reads, senders, mtu) in [
        (false, &[1][..], Mtu::B1024),
        (true, &[1], Mtu::B1024),
        (false, &[1; 3], Mtu::B4096),
        (true, &[1; 3], Mtu::B4096),
    ] {
        let world = converge(senders, reads, mtu, |len| len + 64);
        assert_eq!(world.hosts[0].overflows, 0);
    }
}

#[test]
fn a_buffer_that_overflows_costs_few_packets_and_progress_continues() {
    // Without receive coalescing, Linux charges a packet for about twice its length.
    for (reads, senders) in
        [(false, &[1][..]), (true, &[1]), (false, &[1, 2, 3]), (true, &[1, 2, 3])]
    {
        let world = converge(senders, reads, Mtu::B4096, |len| len.next_power_of_two() + 256);
        let (lost, needed) = (world.hosts[0].overflows, (senders.len() * MEGABYTE / 1024) as u64);
        assert!(lost > 0 && lost < needed / 5, "{lost} of {needed}");
    }
}

#[test]
fn a_hundred_senders_into_one_small_buffer_lose_no_connection() {
    const MESSAGE: usize = 64 << 10;
    let mut world = World::new(101, Family::V4, 1);
    (world.hosts[0].lag, world.hosts[0].footprint) =
        (Duration::from_millis(8), |len| 2 * len + 256);
    let spec = Spec { memory: MESSAGE, ..Spec::RC };
    let pairs: Vec<_> =
        (1..=100).map(|host| world.connection([host, 0], spec.clone(), attributes())).collect();
    for (from, to) in &pairs {
        (0..3).for_each(|id| from.post(id, write(to.memory.remote(0)), MESSAGE));
    }
    world.settle();
    assert!(pairs.iter().all(|(from, _)| from.sent() == all(3, Success)));
}
