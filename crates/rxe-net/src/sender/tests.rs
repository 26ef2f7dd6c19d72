//! The kernel is made to refuse in each of its ways, by meddling with a flow's socket.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::thread;

use rxe_core::link::Route;
use rxe_core::{Slot, icrc};
use socket2::{Domain, Socket, Type};

use super::lane::Lane;
use super::*;
use crate::send_sockets::SendSocket;
use crate::sys;

struct Bench {
    sender: Sender,
    peer: UdpSocket,
    flow: Flow,
}

impl Bench {
    fn new(address: &str) -> Self {
        let ip: IpAddr = address.parse().unwrap();
        let peer = UdpSocket::bind((ip, 0)).unwrap();
        peer.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let sender = Sender::new(&Settings::new(1, peer.local_addr().unwrap().port())).unwrap();
        let route = Route { source: ip.into(), destination: ip.into(), ..Route::default() };
        Self { sender, peer, flow: Flow { route, slot: Slot(1) } }
    }

    fn lane(&mut self) -> &mut Lane {
        let place = self.sender.admit(&self.flow, 0).unwrap();
        &mut self.sender.dispatcher.roads.lanes[place]
    }

    /// The first flow has the private socket.
    fn exit(&mut self) -> &mut SendSocket {
        let exit = self.lane().exit;
        Arc::get_mut(&mut self.sender.dispatcher.roads.exits[exit].socket).unwrap()
    }

    fn socket(&mut self) -> &Socket {
        &self.exit().socket
    }

    /// Loopback never fills a UDP socket, so the flow gets a Unix one that this must drain.
    fn narrow(&mut self) -> UnixDatagram {
        let (near, far) = Socket::pair(Domain::UNIX, Type::SEQPACKET.nonblocking(), None).unwrap();
        near.set_send_buffer_size(4096).unwrap();
        (self.exit().socket, self.lane().max_segments) = (near, 1);
        far.into()
    }

    /// Flushes, once any backlog is due.
    fn flush(&mut self) {
        thread::sleep(self.sender.retry_in().unwrap_or_default());
        self.sender.flush(Time(0));
    }

    fn send(&mut self, slot: u16, number: u8, len: usize) -> Result<(), SendError> {
        self.sender.send(&Flow { slot: Slot(slot), ..self.flow }, len, |packet| {
            packet.fill(number);
            // No marks, so that it gets no filler.
            packet[8] = 0;
            true
        })
    }

    /// The number and IPv4 identification of the next packet to reach the peer.
    fn receive(&mut self) -> (u8, u16) {
        let mut packet = [0; 2048];
        let (len, from) = self.peer.recv_from(&mut packet).unwrap();
        let envelope = icrc::Envelope {
            source: self.flow.route.source,
            destination: self.flow.route.destination,
            source_port: from.port(),
            destination_port: self.peer.local_addr().unwrap().port(),
        };
        (packet[0], icrc::Icrc::new(&envelope, len).verify(0, &packet[..len]).unwrap())
    }
}

#[test]
fn a_full_socket_keeps_order_loses_nothing_and_holds_up_no_other_flow() {
    let mut bench = Bench::new("127.0.0.1");
    let far = bench.narrow();
    let taken = (0..200).take_while(|&number| bench.send(1, number, 1000).is_ok()).count();
    assert_eq!(bench.send(1, 0, 1000), Err(SendError::Busy));
    assert!(bench.sender.retry_in().is_some());

    bench.send(2, 77, 64).unwrap();
    bench.flush();
    assert_eq!(bench.receive(), (77, 0));

    for number in 0..taken {
        let mut packet = [0; 2048];
        assert_eq!((far.recv(&mut packet).unwrap(), usize::from(packet[0])), (1000, number));
        bench.flush();
    }
    assert!(bench.sender.retry_in().is_none());
    assert_eq!((bench.send(1, 0, 1000), bench.sender.errors()), (Ok(()), 0));
}

#[test]
fn a_backlog_that_meets_a_lasting_error_is_counted_and_cleared() {
    let mut bench = Bench::new("127.0.0.1");
    let far = bench.narrow();
    while bench.send(1, 0, 1000).is_ok() {}
    bench.flush();
    assert!(bench.sender.retry_in().is_some() && bench.sender.errors() == 0);
    drop(far);
    bench.flush();
    assert!(bench.sender.retry_in().is_none());
    assert!(bench.sender.errors() > 0);
}

#[test]
fn a_flow_with_a_backlog_outlasts_more_flows_than_are_remembered() {
    let mut bench = Bench::new("127.0.0.1");
    let _far = bench.narrow();
    while bench.send(1, 0, 1000).is_ok() {}
    for number in 0..100_000 {
        let destination = IpAddr::from(Ipv4Addr::from_bits(0x7f01_0000 + number)).into();
        let flow = Flow { route: Route { destination, ..bench.flow.route }, slot: Slot(1) };
        bench.sender.admit(&flow, 16).unwrap();
    }
    assert_eq!(bench.sender.dispatcher.roads.lanes.end(), 1 << 16);
    assert_eq!((bench.send(1, 0, 1000), bench.sender.errors()), (Err(SendError::Busy), 0));
}

#[test]
fn the_private_socket_passes_from_an_idle_flow_to_a_busy_one_of_another_family() {
    let mut bench = Bench::new("127.0.0.1");
    for first in ["::1", "127.0.0.2"] {
        let ip = first.parse::<IpAddr>().unwrap().into();
        let route = Route { source: ip, destination: ip, traffic_class: 4, hop_limit: 3 };
        bench.sender =
            Sender::new(&Settings::new(1, bench.peer.local_addr().unwrap().port())).unwrap();
        bench.sender.admit(&Flow { route, slot: Slot(1) }, 16).unwrap();
        for (seconds, is_private) in [(0, false), (2, true)] {
            exchange(&mut bench, &[20, 20], &[0, 1]);
            bench.sender.dispatcher.roads.sweep(Instant::now() + Duration::from_secs(seconds));
            assert_eq!(bench.lane().target.fields.is_none(), is_private);
        }
        exchange(&mut bench, &[20, 20], &[0, 1]);
    }
}

#[test]
fn a_refused_batch_is_resealed_and_sent_singly() {
    let mut bench = Bench::new("127.0.0.1");
    // The kernel segments only for a socket that makes checksums.
    sys::set_option(bench.socket(), libc::SOL_SOCKET, libc::SO_NO_CHECK, 1).unwrap();
    (0..5).for_each(|number| bench.send(1, number, 100).unwrap());
    bench.flush();
    (0..5).for_each(|number| assert_eq!(bench.receive(), (number, 0)));
    assert_eq!((bench.lane().max_segments, bench.sender.errors()), (1, 0));
}

#[test]
fn a_kernel_that_takes_fewer_segments_still_gets_batches() {
    let mut bench = Bench::new("127.0.0.1");
    bench.lane().max_segments = 150;
    (0..150).for_each(|number| bench.send(1, number, 16).unwrap());
    bench.flush();
    (0..150).for_each(|number| assert_eq!(bench.receive(), (number, 0)));
    assert_eq!(bench.lane().max_segments, 128);
}

#[test]
fn a_path_that_shrinks_refuses_long_packets_and_never_fragments() {
    let mut bench = Bench::new("::1");
    sys::set_option(bench.socket(), libc::SOL_IPV6, libc::IPV6_MTU, 1280).unwrap();
    for (number, len) in [(1, 2000), (2, 2000), (3, 100)] {
        bench.send(1, number, len).unwrap();
    }
    bench.flush();
    assert_eq!((bench.receive().0, bench.sender.errors()), (3, 2));
    assert!(matches!(bench.send(1, 4, 2000), Err(SendError::TooLong { .. })));
    assert_eq!(bench.send(1, 5, 1000), Ok(()));
    assert!(bench.lane().max_segments > 1);
}

/// Twenty numbered packets, of which the eleventh cannot be written.
struct Countdown(u8);

impl Run for Countdown {
    fn packets(&self) -> usize {
        20 - usize::from(self.0)
    }

    fn packet_len(&self) -> usize {
        100
    }

    fn write_next(&mut self, packet: &mut [u8]) -> bool {
        packet.fill(self.0);
        let whole = self.0 < 10;
        self.0 += u8::from(whole);
        whole
    }
}

#[test]
fn a_run_fills_its_batches_and_stops_at_an_abandoned_packet() {
    let (mut bench, mut run) = (Bench::new("127.0.0.1"), Countdown(0));
    bench.lane().max_segments = 4;
    bench.sender.send_run(&bench.flow, &mut run);
    bench.flush();
    assert_eq!(run.packets(), 10);
    (0..10).for_each(|number| assert_eq!(bench.receive(), (number, u16::from(number % 4))));
}

/// Sends `lens` in one flush, and checks that they arrive whole with those identifications.
fn exchange(bench: &mut Bench, lens: &[usize], ids: &[u16]) {
    lens.iter().for_each(|&len| bench.send(1, len as u8, len).unwrap());
    bench.flush();
    lens.iter().zip(ids).for_each(|(&len, &id)| assert_eq!(bench.receive(), (len as u8, id)));
}

fn habitual() -> Bench {
    let mut bench = Bench::new("127.0.0.1");
    (0..10).for_each(|_| exchange(&mut bench, &[40, 20], &[0, 1]));
    assert_eq!(sys::option(bench.socket(), libc::SOL_UDP, libc::UDP_SEGMENT).unwrap(), [40]);
    bench
}

#[test]
fn a_socket_that_is_set_to_one_length_still_sends_every_other() {
    let mut bench = habitual();
    [20, 40, 200].into_iter().for_each(|len| exchange(&mut bench, &[len], &[0]));
    exchange(&mut bench, &[20, 20], &[0, 1]);
    exchange(&mut bench, &[20, 40, 40, 100, 100, 200], &[0, 0, 1, 0, 1, 0]);
}

#[test]
fn a_socket_that_is_set_to_one_length_survives_the_loss_of_segmentation() {
    let mut bench = habitual();
    sys::set_option(bench.socket(), libc::SOL_SOCKET, libc::SO_NO_CHECK, 1).unwrap();
    exchange(&mut bench, &[20], &[0]);
    exchange(&mut bench, &[40, 20], &[0, 0]);
    assert_eq!(bench.sender.errors(), 0);
}
