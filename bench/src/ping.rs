//! The least latency that a UDP socket allows.

use std::io;
use std::time::Instant;

use crate::endpoint::Endpoint;

/// As long as the packet of a 2-byte SEND.
const PACKET_LEN: usize = 20;

pub fn ping(endpoint: &Endpoint, count: u32) -> io::Result<()> {
    let mut packet = [0; PACKET_LEN];
    let mut round_trips = Vec::with_capacity(count as usize);
    for _ in 0..count {
        let start = Instant::now();
        endpoint.send(&packet)?;
        endpoint.receive(&mut packet)?;
        round_trips.push(start.elapsed());
    }
    round_trips.sort();
    let median = round_trips[round_trips.len() / 2].as_secs_f64() * 1e6;
    println!(r#"{{"one_way": {:.3}, "round_trip": {median:.3}}}"#, median / 2.0);
    endpoint.hang_up()
}

pub fn pong(endpoint: &Endpoint) -> io::Result<()> {
    let mut packet = [0; PACKET_LEN];
    while endpoint.receive(&mut packet)? > 0 {
        endpoint.send(&packet)?;
    }
    Ok(())
}
