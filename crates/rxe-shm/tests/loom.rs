//! The ring under every interleaving and memory order that `loom` can produce.
//!
//! `tests/run` builds this with `--cfg loom`, which swaps shared memory for `src/ring/model.rs`.

#![cfg(loom)]

use loom::sync::Arc;
use loom::thread;
use rxe_shm::ring::{Area, Reader, Writer};

/// Room for two or three frames, so that every test wraps.
fn ring() -> (Writer, Reader) {
    let area = Area::new(56);
    (Writer::new(area.clone()), Reader::new(area))
}

fn model(test: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(test);
}

/// A frame of `len` bytes is labelled and filled with that number. Up to 8 can be staged.
fn write(writer: &mut Writer, len: u8) -> bool {
    let fill = |bytes: &mut [u8]| {
        bytes.fill(len);
        true
    };
    writer.write(len.into(), len.into(), 0, fill).is_ok()
}

fn read(reader: &mut Reader, lens: &mut Vec<u8>) {
    let outcome = reader.read(usize::MAX, |frame| {
        let len = frame.bytes.len() as u8;
        assert!(frame.label == len.into() && frame.bytes.iter().all(|&byte| byte == len));
        lens.push(len);
    });
    assert_eq!(outcome, Ok(()));
}

#[test]
fn a_batch_is_seen_whole_or_not_at_all() {
    model(|| {
        let (mut writer, mut reader) = ring();
        let writing = thread::spawn(move || {
            assert!(write(&mut writer, 4) && write(&mut writer, 9));
            _ = writer.publish();
        });
        let mut lens = Vec::new();
        read(&mut reader, &mut lens);
        assert!(lens.is_empty() || lens == [4, 9]);
        writing.join().unwrap();
    });
}

#[test]
fn room_is_reused_only_after_it_was_read_and_old_bytes_never_pass_for_a_frame() {
    model(|| {
        let (mut writer, mut reader) = ring();
        assert!(write(&mut writer, 16) && !writer.publish() && write(&mut writer, 8));
        _ = writer.publish();
        let writing = thread::spawn(move || {
            let wrapped = write(&mut writer, 7);
            _ = writer.publish();
            wrapped
        });
        let mut lens = Vec::new();
        for _ in 0..2 {
            read(&mut reader, &mut lens);
            _ = reader.release();
        }
        let wrapped = writing.join().unwrap();
        read(&mut reader, &mut lens);
        assert_eq!(lens, [16, 8, 7][..2 + usize::from(wrapped)]);
    });
}

#[test]
fn a_reader_that_sleeps_is_woken() {
    for slept_before in [false, true] {
        model(move || {
            let (mut writer, mut reader) = ring();
            assert!(!slept_before || reader.may_sleep());
            let writing = thread::spawn(move || write(&mut writer, 4) && writer.publish());
            let sleeps = reader.may_sleep();
            assert!(writing.join().unwrap() || !sleeps);
        });
    }
}

/// The bell of its first sleep has been answered, so the second needs one of its own.
#[test]
fn a_reader_that_sleeps_again_is_woken_again() {
    model(|| {
        let ((mut writer, mut reader), bell) = (ring(), Arc::new(loom::sync::Mutex::new(false)));
        assert!(reader.may_sleep());
        let rung = Arc::clone(&bell);
        let writing = thread::spawn(move || {
            for _ in 0..2 {
                if write(&mut writer, 4) && writer.publish() {
                    *rung.lock().unwrap() = true;
                }
            }
        });
        let mut lens = Vec::new();
        read(&mut reader, &mut lens);
        *bell.lock().unwrap() = false;
        let sleeps = reader.may_sleep();
        writing.join().unwrap();
        assert!(!sleeps || lens.len() == 2 || *bell.lock().unwrap());
    });
}

#[test]
fn a_writer_that_sleeps_for_room_is_woken() {
    model(|| {
        let (mut writer, mut reader) = ring();
        assert!(write(&mut writer, 24) && !writer.publish());
        let reading = thread::spawn(move || {
            read(&mut reader, &mut Vec::new());
            reader.release()
        });
        let sleeps = writer.may_sleep(32);
        assert!(reading.join().unwrap() || !sleeps);
    });
}
