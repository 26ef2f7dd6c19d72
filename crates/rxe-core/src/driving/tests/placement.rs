use crate::driving::{Placement, Tenancy, Threads};

fn six(mut next: impl FnMut() -> usize) -> [usize; 6] {
    [(); 6].map(|()| next())
}

#[test]
fn polled_queues_spread_over_the_cpus_and_no_further() {
    let homes = |cpus| {
        let mut placement = Placement::default();
        six(|| placement.for_poller(Threads { cpus, waiters: 0 }))
    };
    assert_eq!((homes(1), homes(4)), ([0; 6], [0, 1, 2, 3, 0, 1]));
}

#[test]
fn channels_spread_only_over_the_threads_that_wait() {
    let homes = |cpus, waiters| {
        let mut placement = Placement::default();
        six(|| placement.for_waiter(Threads { cpus, waiters }))
    };
    assert_eq!((homes(16, 0), homes(16, 1)), ([0; 6], [0; 6]));
    assert_eq!((homes(16, 3), homes(2, 50)), ([0, 1, 2, 0, 1, 2], [0, 1, 0, 1, 0, 1]));
}

#[test]
fn one_queues_pairs_stay_together_unless_several_threads_poll_it() {
    let shards = |pollers| {
        let mut tenancy = Tenancy::default();
        six(|| tenancy.next(3, pollers, Threads { cpus: 4, waiters: 0 }))
    };
    assert_eq!((shards(0), shards(1)), ([3; 6], [3; 6]));
    assert_eq!((shards(2), shards(9)), ([3, 0, 3, 0, 3, 0], [3, 0, 1, 2, 3, 0]));
}
