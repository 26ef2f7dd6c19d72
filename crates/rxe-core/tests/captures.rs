//! Packets from kernel rxe parse, pass the ICRC and encode to the same bytes.

use std::fs::{self, File};
use std::net::IpAddr;

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use pcap_file::pcap::PcapReader;
use rxe_core::icrc::{Envelope, Icrc};
use rxe_core::wire::Packet;

/// A frame's envelope, IPv4 Identification and UDP payload.
fn open(frame: &[u8]) -> (Envelope, u16, Vec<u8>) {
    let sliced = SlicedPacket::from_ethernet(frame).unwrap();
    let Some(TransportSlice::Udp(udp)) = sliced.transport else { panic!("not UDP") };
    let (source, destination, id): (IpAddr, IpAddr, _) = match sliced.net {
        Some(NetSlice::Ipv4(ip)) => {
            let ip = ip.header();
            (ip.source_addr().into(), ip.destination_addr().into(), ip.identification())
        }
        Some(NetSlice::Ipv6(ip)) => {
            (ip.header().source_addr().into(), ip.header().destination_addr().into(), 0)
        }
        _ => panic!("not IP"),
    };
    let envelope = Envelope {
        source: source.into(),
        destination: destination.into(),
        source_port: udp.source_port(),
        destination_port: udp.destination_port(),
    };
    (envelope, id, udp.payload().to_vec())
}

#[test]
fn every_kernel_packet_parses_verifies_and_encodes_to_the_same_bytes() {
    let mut checked = 0;
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/captures")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_none_or(|extension| extension != "pcap") {
            continue;
        }
        let mut capture = PcapReader::new(File::open(&path).unwrap()).unwrap();
        while let Some(frame) = capture.next_packet() {
            let (envelope, id, bytes) = open(&frame.unwrap().data);
            let icrc = Icrc::new(&envelope, bytes.len());
            assert_eq!(icrc.verify(0, &bytes), Ok(id), "{path:?}");

            let packet = Packet::parse(&bytes).unwrap();
            let mut encoded = vec![0xaa; packet.wire_len()];
            packet.encode(&mut encoded);
            icrc.seal(id, &mut encoded);
            assert_eq!(encoded, bytes, "{path:?}: {:?}", packet.headers);
            checked += 1;
        }
    }
    assert_eq!(checked, 344);
}
