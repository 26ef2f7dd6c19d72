use super::{at, us};
use crate::Time;
use crate::driving::{Lull, Thrift};

const BATCH: u64 = 64 << 10;
const NEVER: Time = Time(0);

/// One that has found its CPU wanted whenever it asked.
fn crowded(receive_buffer: usize) -> Thrift {
    let mut thrift = Thrift::new(receive_buffer);
    (0..3).for_each(|_| thrift.yielded(true, at(0)));
    thrift
}

/// The lulls of a stream, 100 µs apart for 50 ms, that are not as usual. `wanted` says at which times a yield switches.
fn unusual_lulls(wanted: impl Fn(u64) -> bool) -> Vec<Lull> {
    let mut thrift = Thrift::new(4 << 20);
    let lulls = (1..=500).map(|n| {
        let lull = thrift.lull(n * BATCH, NEVER, at(n * 100));
        if lull == Lull::Yield {
            thrift.yielded(wanted(n * 100), at(n * 100));
        }
        lull
    });
    lulls.filter(|&lull| lull != Lull::Usual).collect()
}

#[test]
fn short_messages_are_never_made_to_wait() {
    let mut thrift = crowded(4 << 20);
    assert!((1..1000).all(|n| thrift.lull(n * 4096, at(n), at(n)) == Lull::Usual));
}

#[test]
fn alone_on_its_cpu_it_only_asks_now_and_then_whether_it_still_is() {
    assert_eq!(unusual_lulls(|_| false), [Lull::Yield; 5]);
}

#[test]
fn a_thread_that_passes_by_puts_it_to_sleep_briefly_and_one_that_stays_for_longer() {
    let count = |lulls: &[Lull], kind| lulls.iter().filter(|&&lull| lull == kind).count();
    let (passing, staying) = (unusual_lulls(|time| time < 1000), unusual_lulls(|_| true));
    assert!((70..90).contains(&count(&passing, Lull::Sleep)));
    assert_eq!([Lull::Yield, Lull::Sleep].map(|kind| count(&staying, kind)), [3, 497]);
}

#[test]
fn in_a_crowd_packets_gather_only_while_their_sender_can_wait_and_their_socket_has_room() {
    for (buffer, gather) in [(4 << 20, us(250)), (256 << 10, us(250) / 4)] {
        let mut thrift = crowded(buffer);
        assert_eq!(thrift.lull(BATCH, NEVER, at(100)), Lull::Sleep);
        assert_eq!(thrift.lull(2 * BATCH, at(200), at(200)), Lull::Gather(gather));
        assert_eq!(thrift.lull(2 * BATCH, at(200), at(500)), Lull::Sleep);
        assert_eq!(thrift.lull(3 * BATCH, at(200_000), at(200_000)), Lull::Yield);
    }
}
