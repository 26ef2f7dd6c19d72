use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::thread;

use fastrand::Rng;
use nix::sys::memfd::{MFdFlags, memfd_create};
use rxe_shm::ring::{Area, Reader, Writer};
use rxe_shm::{Offer, RING_LENS};

fn ring(len: usize) -> (File, Writer, Reader) {
    let memory = File::from(Offer::solo(len).unwrap().descriptors.remove(0));
    // Two mappings, as two processes would have.
    let [[ours, _], [theirs, _]] = [(); 2].map(|()| Area::map(memory.as_fd()).unwrap());
    (memory, Writer::new(ours), Reader::new(theirs))
}

fn content(number: u32) -> Vec<u8> {
    let mut random = Rng::with_seed(number.into());
    let most = if random.bool() { 100 } else { 900 };
    let mut bytes = vec![0; random.usize(..most)];
    random.fill(&mut bytes);
    bytes
}

fn write(writer: &mut Writer, label: u32, bytes: &[u8]) -> bool {
    let fill = |frame: &mut [u8]| {
        frame.copy_from_slice(bytes);
        true
    };
    writer.write(bytes.len(), label, 0, fill).is_ok()
}

/// Each end sleeps only as the ring allows, so a lost wake-up would hang it.
#[test]
fn frames_of_any_length_cross_intact_and_in_order_between_ends_that_sleep() {
    const FRAMES: u32 = 50_000;
    let ((_, mut writer, mut reader), reading) = (ring(4096), thread::current());
    let writing = thread::spawn(move || {
        let publish = |writer: &mut Writer| writer.publish().then(|| reading.unpark());
        for number in 0..FRAMES {
            while !write(&mut writer, number, &content(number)) {
                publish(&mut writer);
                writer.may_sleep(writer.capacity() / 4 * 3).then(thread::park);
            }
            (number % 7 < 3).then(|| publish(&mut writer));
        }
        publish(&mut writer);
    });
    let mut expected = 0;
    while expected < FRAMES {
        reader.may_sleep().then(thread::park);
        let outcome = reader.read(1000, |frame| {
            assert_eq!((frame.label, frame.bytes), (expected, &content(expected)[..]));
            expected += 1;
        });
        assert_eq!(outcome, Ok(()));
        reader.release().then(|| writing.thread().unpark());
    }
    writing.join().unwrap();
}

#[test]
fn an_abandoned_frame_leaves_no_trace_and_nothing_shows_before_it_is_published() {
    let (_, mut writer, mut reader) = ring(4096);
    for (label, len) in (0..100).zip([8, 500].into_iter().cycle()) {
        let abandon = |frame: &mut [u8]| {
            frame.fill(0xff);
            false
        };
        writer.write(2 * len, 0, 0, abandon).unwrap();
        assert!(write(&mut writer, label, &vec![1; len]) && reader.is_empty());
        let (_, mut labels) = (writer.publish(), Vec::new());
        reader.read(usize::MAX, |frame| labels.push(frame.label)).unwrap();
        assert_eq!((labels, reader.release()), (vec![label], false));
    }
}

#[test]
fn a_ring_takes_memory_only_as_it_is_written() {
    let (memory, mut writer, mut reader) = ring(RING_LENS[0]);
    assert!(write(&mut writer, 0, &[1; 100]) && !writer.publish() && !reader.is_empty());
    assert!(memory.metadata().unwrap().blocks() * 512 <= 64 << 10);
}

#[test]
fn memory_cannot_change_its_size_and_any_that_could_is_refused() {
    let (memory, ..) = ring(4096);
    assert!([0, 1 << 20].iter().all(|&len| memory.set_len(len).is_err()));
    let unsealed = File::from(memfd_create(c"unsealed", MFdFlags::MFD_CLOEXEC).unwrap());
    unsealed.set_len(8192).unwrap();
    assert!(Area::map(unsealed.as_fd()).is_err());
}
