//! Communication IDs that look random and do not repeat.
//!
//! A peer takes a request whose ID it remembers for a late copy, and refuses it. Independent draws
//! would do that to one connection in a few million.

use fastrand::Rng;

use super::Id;

/// Gives out every ID but 0, in an order of its own, before it gives any again.
#[derive(Debug)]
pub(super) struct Ids {
    keys: [u64; 4],
    count: u32,
}

impl Ids {
    pub fn new(rng: &mut Rng) -> Self {
        Self { keys: std::array::from_fn(|_| rng.u64(..)), count: 0 }
    }

    /// Shuffles the count by a Feistel network, which is one to one whatever its masks are.
    pub fn draw(&mut self) -> Id {
        self.count = self.count.wrapping_add(1);
        let id = self.keys.iter().fold(self.count, |halves, key| {
            let mask = Rng::with_seed(key ^ u64::from(halves as u16)).u16(..);
            halves.rotate_left(16) ^ u32::from(mask)
        });
        if id == 0 { self.draw() } else { Id(id) }
    }
}
