use super::{at, us};
use crate::Time;
use crate::driving::{Lull, Thrift};

const BATCH: u64 = 64 << 10;
const NEVER: Time = Time(0);

#[test]
fn short_messages_are_never_made_to_wait() {
    let mut thrift = Thrift::new(4 << 20);
    thrift.crowded(at(0));
    assert!((1..1000).all(|n| thrift.lull(n * 4096, at(n), at(n)) == Lull::Usual));
}

#[test]
fn alone_on_its_cpu_it_only_asks_now_and_then_whether_it_still_is() {
    let mut thrift = Thrift::new(4 << 20);
    let lulls = (1..=500).map(|n| thrift.lull(n * BATCH, at(n * 100), at(n * 100)));
    assert!(lulls.filter(|&lull| lull != Lull::Usual).eq([Lull::Yield; 5]));
}

#[test]
fn in_a_crowd_packets_gather_only_while_their_sender_can_wait_and_their_socket_has_room() {
    for (buffer, gather) in [(4 << 20, us(250)), (256 << 10, us(250) / 4)] {
        let mut thrift = Thrift::new(buffer);
        thrift.crowded(at(0));
        assert_eq!(thrift.lull(BATCH, NEVER, at(100)), Lull::Sleep);
        assert_eq!(thrift.lull(2 * BATCH, at(200), at(200)), Lull::Gather(gather));
        assert_eq!(thrift.lull(2 * BATCH, at(200), at(500)), Lull::Sleep);
        assert_eq!(thrift.lull(3 * BATCH, at(200_000), at(200_000)), Lull::Yield);
    }
}
