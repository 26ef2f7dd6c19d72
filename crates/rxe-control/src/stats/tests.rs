use std::fs::File;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use rxe_core::counters::Counters;

use super::*;

fn page() -> (StatsReader, StatsWriter, File) {
    let reader = StatsReader::create(true).unwrap();
    let writer = StatsWriter::map(reader.as_fd()).unwrap();
    let file = reader.as_fd().try_clone_to_owned().unwrap().into();
    (reader, writer, file)
}

#[test]
fn what_is_written_is_read() {
    let (reader, writer, _) = page();
    let mut counters = Counters::default();
    counters.add(Counter::Resends, 1 << 40);
    writer.publish(&counters);
    let peer = Some((IpAddr::from([10, 0, 0, 2]).into(), Qpn::new(0x12_3456)));
    let record = QpRecord { kind: 2, state: 3, peer };
    writer.set_qp(5, record);
    writer.set_qp(16383, record);
    writer.clear_qp(5);
    assert_eq!(reader.counters(), counters.values());
    assert_eq!(reader.qps(), [(16383, record)]);
}

#[test]
fn paths_and_later_counters_show_only_on_a_page_with_an_annex() {
    let path = PathRecord {
        peer: IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, 0, 2]).into(),
        slot: rxe_core::Slot(3),
        shared_memory: true,
        queue_pairs: 4,
        round_trip: 5 << 32,
        window: 6,
        rate: 7 << 32,
        losses: 8,
    };
    let mut counters = Counters::default();
    Counter::ALL.iter().for_each(|&counter| counters.add(counter, 1 + counter as u64));
    for (annex, paths, shown) in [(true, 64, Counter::ALL.len()), (false, 0, FIRST_COUNTERS)] {
        let reader = StatsReader::create(annex).unwrap();
        let writer = StatsWriter::map(reader.as_fd()).unwrap();
        writer.publish(&counters);
        writer.show_paths([path; 100].into_iter());
        assert_eq!(reader.paths(), vec![path; paths]);
        assert_eq!((reader.counters(), reader.qps()), (counters.values()[..shown].into(), vec![]));
    }
}

#[test]
fn records_are_found_whatever_holes_lie_between_them() {
    let record = QpRecord { kind: 4, state: 3, peer: None };
    for step in [1, 171, 700, 5000] {
        let (reader, writer, _) = page();
        let written: Vec<_> =
            (step - 1..RECORDS).step_by(step).map(|i| (i as u16, record)).collect();
        written.iter().for_each(|&(index, record)| writer.set_qp(index, record));
        assert_eq!(reader.qps(), written);
    }
}

#[test]
fn reading_takes_no_memory() {
    let (reader, _writer, file) = page();
    assert_eq!(reader.qps(), []);
    assert_eq!(file.metadata().unwrap().blocks(), 0);
}

#[test]
fn garbage_is_not_believed_and_the_size_is_fixed() {
    let (reader, _writer, file) = page();
    file.write_all_at(&vec![0xfe; ANNEXED_LEN], 0).unwrap();
    assert_eq!(reader.qps(), []);
    assert_eq!(reader.counters(), []);
    assert_eq!(reader.paths(), []);
    assert!(file.set_len(0).is_err() && file.set_len(2 * PAGE_LEN as u64).is_err());
}
