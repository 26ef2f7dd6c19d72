//! Feeds arbitrary bytes to the engine. The targets in `fuzz/` call these with a fuzzer's input.

pub mod live_qp;
pub mod managers;

use rxe_core::icrc;
use rxe_core::wire::Packet;

use crate::rig::{Datagram, Family};

/// Whatever parses must survive being encoded, and a batch of any shape must be safe to verify.
pub fn packet(bytes: &[u8]) {
    if let Ok(packet) = Packet::parse(bytes) {
        let mut again = vec![0; packet.wire_len()];
        packet.encode(&mut again);
        assert_eq!(Packet::parse(&again), Ok(packet));
    }
    let mut input = Input(bytes);
    let (route, id) = (input.pick(Family::BOTH).route(0, 1), u16::from_le_bytes(input.array()));
    let datagram = Datagram::seal(route, id, bytes.to_vec());
    let sealed = datagram.bytes.clone();
    let verdicts: Vec<_> =
        icrc::verify_batch(datagram.batch()).map(|checked| checked.is_ok()).collect();
    assert_eq!(verdicts, [(16..=rxe_core::wire::MAX_PACKET_LEN).contains(&bytes.len())]);

    let mut batch = datagram.batch();
    batch.segment_len = u16::from_le_bytes(input.array()).into();
    icrc::verify_batch(batch).for_each(drop);
    assert_eq!(datagram.bytes, sealed);
}

/// Reads decisions from bytes. Past their end all are zero.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn take(&mut self, most: usize) -> &'a [u8] {
        self.0.split_off(..most.min(self.0.len())).unwrap_or_default()
    }

    fn array<const N: usize>(&mut self) -> [u8; N] {
        let (mut array, taken) = ([0; N], self.take(N));
        array[..taken.len()].copy_from_slice(taken);
        array
    }

    fn byte(&mut self) -> u8 {
        self.array::<1>()[0]
    }

    fn below(&mut self, limit: usize) -> usize {
        usize::from(self.byte()) % limit
    }

    fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.below(N)]
    }

    /// Changes up to three bytes, and mostly none.
    fn mutate(&mut self, bytes: &mut [u8]) {
        for _ in 0..self.pick([0, 0, 0, 0, 0, 1, 2, 3]) {
            bytes[self.below(bytes.len())] ^= self.byte();
        }
    }
}

#[test]
fn random_input_breaks_neither_the_parser_nor_a_queue_pair_nor_a_manager() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..1000 {
        let mut bytes = vec![0; random.usize(..400)];
        random.fill(&mut bytes);
        for target in [packet, live_qp::run, managers::run] {
            target(&bytes);
        }
    }
}
