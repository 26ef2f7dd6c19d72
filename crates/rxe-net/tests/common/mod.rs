//! A data path on loopback that sends to itself.

#![allow(dead_code, reason = "each test file uses a part")]

use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use rxe_core::counters::Counter;
use rxe_core::link::{Flow, Link, Route};
use rxe_core::{Slot, Time, icrc};
use rxe_net::{DataPath, Settings};

const LOOPBACK: u32 = 1;

/// A packet that passed the ICRC check.
#[derive(Debug)]
pub struct Arrived {
    pub number: u32,
    pub len: usize,
    pub ipv4_id: u16,
    pub route: Route,
    pub source_port: u16,
}

pub fn open(address: &str, adjust: impl FnOnce(&mut Settings)) -> DataPath {
    let socket = UdpSocket::bind((address, 0)).unwrap();
    let mut settings = Settings::new(LOOPBACK, socket.local_addr().unwrap().port());
    adjust(&mut settings);
    DataPath::new(socket, &settings).unwrap()
}

pub fn flow(source: &str, destination: &str) -> Flow {
    let [source, destination] =
        [source, destination].map(|ip| ip.parse::<IpAddr>().unwrap().into());
    Flow { route: Route { source, destination, ..Route::default() }, slot: Slot(1) }
}

pub fn send(path: &mut DataPath, flow: &Flow, number: u32, len: usize) {
    let write = |packet: &mut [u8]| {
        packet.fill(number as u8);
        packet[..4].copy_from_slice(&number.to_be_bytes());
        // No marks, so that it gets no filler.
        packet[8] = 0;
        true
    };
    path.link().send(flow, len, write).unwrap();
}

/// Flushes, and waits for `count` packets.
pub fn collect(path: &mut DataPath, count: usize) -> Vec<Arrived> {
    let deadline = Instant::now() + Duration::from_secs(30);
    let mut arrived = Vec::new();
    while arrived.len() < count {
        assert!(Instant::now() < deadline, "only {} of {count} packets came", arrived.len());
        path.flush(Time(0));
        let _ = poll(&mut [PollFd::new(path.as_fd(), PollFlags::POLLIN)], 10_u8);
        path.receive(|batch| {
            let (route, source_port) = (batch.route, batch.source_port);
            for (packet, ipv4_id) in icrc::verify_batch(batch).map(Result::unwrap) {
                let number = u32::from_be_bytes(packet[..4].try_into().unwrap());
                arrived.push(Arrived { number, len: packet.len(), ipv4_id, route, source_port });
            }
        });
    }
    arrived
}

pub fn counter(path: &DataPath, wanted: Counter) -> u64 {
    path.counters().into_iter().find(|&(counter, _)| counter == wanted).unwrap().1
}
