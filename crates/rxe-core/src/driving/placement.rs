//! Which shard a queue pair goes on.
//!
//! Threads on different shards share nothing, but one thread's packets share system calls only
//! within a shard. A queue pair's number names its shard, so the choice is made once, and mostly
//! before the threads have shown themselves. The completion queue stands in for them.

/// What is known of a process's threads.
#[derive(Clone, Copy, Debug)]
pub struct Threads {
    /// How many can run at once.
    pub cpus: usize,
    /// How many have armed a completion queue.
    pub waiters: usize,
}

/// Where one completion queue's queue pairs are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tenancy {
    home: Option<u8>,
    placed: u8,
}

impl Tenancy {
    /// Settles a queue on `shard`, unless it has a home already.
    pub fn adopt(&mut self, shard: usize) {
        self.home.get_or_insert(shard as u8);
    }

    /// The shard of its first queue pair.
    pub fn home(self) -> Option<usize> {
        self.home.map(usize::from)
    }

    /// The shard for its next queue pair, given how many threads have polled it.
    pub fn next(&mut self, home: usize, pollers: usize, threads: Threads) -> usize {
        let step = usize::from(self.placed) % pollers.clamp(1, threads.cpus);
        self.placed = self.placed.wrapping_add(1);
        if step == 0 { home } else { (home + step) % threads.cpus }
    }
}

/// Deals out a device's shards.
#[derive(Debug, Default)]
pub struct Placement {
    polled: usize,
    awaited: usize,
}

impl Placement {
    /// The home for a queue without a channel. A thread that polls has a
    /// core to itself, and most likely a queue.
    pub fn for_poller(&mut self, threads: Threads) -> usize {
        deal(&mut self.polled, threads.cpus)
    }

    /// The home for a completion channel. One event loop often serves a channel for each
    /// connection, so these spread only as far as there are threads that wait.
    pub fn for_waiter(&mut self, threads: Threads) -> usize {
        deal(&mut self.awaited, threads.waiters.clamp(1, threads.cpus))
    }
}

fn deal(count: &mut usize, shards: usize) -> usize {
    let shard = *count % shards;
    *count = shard + 1;
    shard
}
