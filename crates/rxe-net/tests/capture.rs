//! Captures are read back with other people's parsers.

mod common;

use std::path::{Path, PathBuf};
use std::{fs, process, thread};

use common::{collect, flow, open, send};
use etherparse::{EtherType, NetSlice, SlicedPacket, TransportSlice};
use pcap_file::DataLink;
use pcap_file::pcap::PcapReader;
use rxe_core::icrc::{Envelope, Icrc};
use rxe_net::Capture;

fn scratch(name: &str) -> PathBuf {
    std::env::temp_dir().join(format!("rxe-{name}-{}", process::id()))
}

/// Checks each packet's ICRC against its recorded headers, and tells whether it was outgoing.
fn directions(path: &Path) -> Vec<bool> {
    let mut reader = PcapReader::new(fs::File::open(path).unwrap()).unwrap();
    assert_eq!(reader.header().datalink, DataLink::LINUX_SLL);
    let mut outgoing = Vec::new();
    while let Some(record) = reader.next_packet() {
        let frame = record.unwrap().data;
        let ether_type = EtherType(u16::from_be_bytes([frame[14], frame[15]]));
        let packet = SlicedPacket::from_ether_type(ether_type, &frame[16..]).unwrap();
        let Some(TransportSlice::Udp(udp)) = packet.transport else { panic!("not UDP") };
        let (address, id): (std::net::IpAddr, _) = match packet.net.unwrap() {
            NetSlice::Ipv4(ip) => (ip.header().source_addr().into(), ip.header().identification()),
            NetSlice::Ipv6(ip) => (ip.header().source_addr().into(), 0),
            NetSlice::Arp(_) => panic!("not IP"),
        };
        let envelope = Envelope {
            source: address.into(),
            destination: address.into(),
            source_port: udp.source_port(),
            destination_port: udp.destination_port(),
        };
        let mut resealed = udp.payload().to_vec();
        Icrc::new(&envelope, resealed.len()).seal(id, &mut resealed);
        assert_eq!(resealed, udp.payload());
        outgoing.push(frame[1] == 4);
    }
    outgoing
}

#[test]
fn several_writers_record_both_directions_with_valid_icrcs() {
    let file = scratch("writers.pcap");
    Capture::create(&file).unwrap();
    thread::scope(|scope| {
        for address in ["127.0.0.1", "::1", "127.0.0.2"] {
            let capture = Capture::append(&file).unwrap();
            scope.spawn(move || {
                let mut path = open(address, |settings| settings.capture = Some(capture));
                for _ in 0..10 {
                    (0..10)
                        .for_each(|number| send(&mut path, &flow(address, address), number, 200));
                    collect(&mut path, 10);
                }
            });
        }
    });
    let outgoing = directions(&file);
    assert_eq!((outgoing.len(), outgoing.iter().filter(|&&out| out).count()), (600, 300));

    Capture::create(&file).unwrap();
    assert_eq!(directions(&file), []);
    fs::remove_file(file).unwrap();
}

#[test]
fn another_kind_of_file_is_left_alone() {
    let file = scratch("notes.txt");
    fs::write(&file, "notes").unwrap();
    let error = Capture::append(&file).unwrap_err().to_string();
    assert!(error.contains("notes.txt") && error.contains("something other"), "{error}");
    assert_eq!(fs::read(&file).unwrap(), b"notes");
    fs::remove_file(file).unwrap();
}
