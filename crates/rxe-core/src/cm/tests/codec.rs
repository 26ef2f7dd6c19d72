use std::fs::File;

use etherparse::{SlicedPacket, TransportSlice};
use pcap_file::pcap::PcapReader;

use super::*;
use crate::cm::mad::ParseError;
use crate::counters::Counter;
use crate::wire::Packet;

/// The MADs in a capture of kernel rxe.
fn captured(name: &str) -> Vec<Vec<u8>> {
    let path = format!("{}/tests/captures/{name}.pcap", env!("CARGO_MANIFEST_DIR"));
    let mut capture = PcapReader::new(File::open(path).unwrap()).unwrap();
    let mut mads = Vec::new();
    while let Some(frame) = capture.next_packet() {
        let frame = frame.unwrap();
        let transport = SlicedPacket::from_ethernet(&frame.data).unwrap().transport;
        let Some(TransportSlice::Udp(udp)) = transport else { panic!("not UDP") };
        let packet = Packet::parse(udp.payload()).unwrap();
        mads.extend((packet.headers.destination == Qpn::CM).then(|| packet.payload.to_vec()));
    }
    mads
}

#[test]
fn every_kernel_mad_encodes_to_the_same_bytes() {
    let names = ["rej", "rping", "sidr-no-listener", "sidr-udaddy", "ucmatose"];
    let names = names.map(|name| format!("cm-{name}")).into_iter().chain(["ipv6-cm-rping".into()]);
    let mads: Vec<_> = names.flat_map(|name| captured(&name)).collect();
    assert_eq!(mads.len(), 21);
    for bytes in mads {
        let mad = Mad::parse(&bytes).unwrap();
        assert_eq!(mad.encode()[..], bytes, "{mad:?}");
    }
}

#[test]
fn a_kernel_request_reaches_its_listener() {
    for (name, server, client) in
        [("cm-rping", "192.0.2.1", "192.0.2.2"), ("ipv6-cm-rping", "2001:db8::1", "2001:db8::2")]
    {
        let [server, client] = [server, client].map(|ip| ip.parse::<IpAddr>().unwrap());
        let mut host = Manager::new(1);
        let (id, _) = host.bind(binding("[::]:7174")).unwrap();
        host.listen(id, 0).unwrap();
        let route = Route { source: client.into(), destination: server.into(), ..Route::default() };
        host.receive(Time(0), Device::default(), route, &captured(name)[0]);
        let Some((_, Event::Requested { local, peer, terms, .. })) = host.poll_event() else {
            panic!("{name} was not taken");
        };
        assert_eq!((local, peer.ip()), (SocketAddr::new(server, 7174), client));
        assert_eq!((terms.path.mtu.bytes(), terms.path.ack_timeout), (1024, 17));
        assert_eq!((terms.peer.retry_count, terms.peer.initiator_depth), (7, 1));
    }
}

#[test]
fn a_bad_mad_is_dropped_and_counted() {
    let request = &captured("cm-rping")[0];
    let with = |at: usize, value| [&request[..at], &[value], &request[at + 1..]].concat();
    let mut pair = Pair::new(1);
    for (bytes, error) in [
        (request[..255].to_vec(), ParseError::Length(255)),
        (with(2, 1), ParseError::Protocol),
        (with(17, 0x19), ParseError::Attribute(0x19)),
        (with(24 + 50, 0x70), ParseError::Reserved("MTU")),
        (with(24 + 43, 0x04), ParseError::Reserved("transport")),
    ] {
        assert_eq!(Mad::parse(&bytes), Err(error));
        pair.hosts[SERVER].receive(Time(0), Device::default(), route_from(CLIENT), &bytes);
    }
    assert_eq!(pair.hosts[SERVER].counters(0).get(Counter::CmMalformed), 5);
    assert!(pair.intercept(SERVER).is_empty() && pair.events(SERVER).is_empty());
}
