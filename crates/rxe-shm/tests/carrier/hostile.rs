//! Both ends of a ring, against a peer that writes anything anywhere. `fuzz/` calls this too.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use rxe_shm::Offer;
use rxe_shm::ring::{Area, HEAD_LEN, Reader, Writer};

const LEN: usize = 2048;

/// Neither end may panic, spin, or touch a byte outside its ring. Each six bytes are one step.
pub fn run(bytes: &[u8]) {
    let memory = File::from(Offer::solo(LEN).unwrap().descriptors.remove(0));
    let [area, _] = Area::map(memory.as_fd()).unwrap();
    let (mut writer, mut reader) = (Writer::new(area.clone()), Reader::new(area));
    for &[step, place, a, b, c, d] in bytes.as_chunks().0 {
        let (place, word) = (u64::from(place) * 8, u32::from_le_bytes([a, b, c, d]));
        let scribble = |word: u32, at| memory.write_all_at(&word.to_ne_bytes(), at).unwrap();
        match step % 8 {
            0 => scribble(word, place + u64::from(step & 8) / 2),
            // A word that could be true gets further than any other.
            1 => scribble(word & 0x8000_07ff, place),
            2 => scribble([0, 1, u32::MAX, 1 << 31][usize::from(a % 4)], place),
            3 | 4 => {
                let fill = |frame: &mut [u8]| {
                    frame.fill(c);
                    d != 0
                };
                _ = writer.write(word as usize % 600, word, 0, fill);
            }
            5 => _ = (writer.publish(), writer.reader(), writer.may_sleep(a.into())),
            6 => _ = (reader.release(), reader.may_sleep()),
            _ => {
                let mut frames = 0;
                _ = reader.read(2 * LEN, |frame| {
                    let len = frame.bytes.len().min(HEAD_LEN);
                    assert!(frame.bytes.len() < LEN && frame.head[..len] == frame.bytes[..len]);
                    frames += 1;
                });
                assert!(frames <= 2 * LEN / 8);
            }
        }
    }
    let mut beyond = [0; LEN];
    memory.read_exact_at(&mut beyond, LEN as u64).unwrap();
    assert_eq!(beyond, [0; LEN]);
}

#[test]
fn random_scribbles_break_neither_end() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..2000 {
        let mut bytes = vec![0; random.usize(..600)];
        random.fill(&mut bytes);
        run(&bytes);
    }
}
