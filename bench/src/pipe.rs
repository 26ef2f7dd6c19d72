//! A one-way stream that does the work no RoCEv2 engine can avoid: a copy and a CRC on each side.

use std::hint::black_box;
use std::io;
use std::time::{Duration, Instant};

use crate::endpoint::Endpoint;

const HEADER_LEN: usize = 12;
const CRC_LEN: usize = 4;
/// With its headers, a batch stays under 64 KiB.
const MAX_BATCH_LEN: usize = 65_440;
/// What every kernel with segmentation offload takes.
const MAX_BATCH_PACKETS: usize = 64;
/// The memory that payloads come from and go to: one of perftest's messages.
const MEMORY_LEN: usize = 64 << 10;

/// How many packets may be unacknowledged, so that the sink's socket never overflows.
fn window(endpoint: &Endpoint, payload: usize, wanted: usize) -> io::Result<u64> {
    // The kernel charges a lone packet up to twice its length, and its own bookkeeping.
    let fit = endpoint.buffer()? / (2 * payload + 1024);
    Ok(fit.min(wanted).max(2) as u64)
}

pub fn source(
    endpoint: &Endpoint,
    payload: usize,
    wanted_window: usize,
    time: Duration,
    batch: bool,
) -> io::Result<()> {
    let packet_len = HEADER_LEN + payload + CRC_LEN;
    let mut packets = 1;
    if batch {
        packets = (MAX_BATCH_LEN / packet_len).min(MAX_BATCH_PACKETS);
        endpoint.segment(packet_len)?;
    }
    let window = window(endpoint, payload, wanted_window)?;
    let (memory, mut buffer) = (vec![0x5a; MEMORY_LEN], vec![0; packets * packet_len]);
    let (mut sent, mut acknowledged) = (0, 0);
    let start = Instant::now();
    while start.elapsed() < time {
        while sent - acknowledged < window {
            let payloads = black_box(&memory).chunks_exact(payload);
            for (packet, bytes) in buffer.chunks_exact_mut(packet_len).zip(payloads) {
                let (body, crc) = packet.split_at_mut(packet_len - CRC_LEN);
                body[HEADER_LEN..].copy_from_slice(bytes);
                crc.copy_from_slice(&crc32fast::hash(body).to_le_bytes());
            }
            endpoint.send(&buffer)?;
            sent += packets as u64;
        }
        let mut count = [0; 8];
        endpoint.receive(&mut count)?;
        acknowledged = u64::from_le_bytes(count);
    }
    let mpps = acknowledged as f64 / start.elapsed().as_secs_f64() / 1e6;
    println!(r#"{{"gbps": {:.4}, "mpps": {mpps:.4}}}"#, mpps * payload as f64 * 8e-3);
    endpoint.hang_up()
}

pub fn sink(endpoint: &Endpoint, payload: usize, wanted_window: usize) -> io::Result<()> {
    let packet_len = HEADER_LEN + payload + CRC_LEN;
    let window = window(endpoint, payload, wanted_window)?;
    let (mut memory, mut buffer) = (vec![0; MEMORY_LEN], vec![0; 1 << 16]);
    let (mut received, mut acknowledged) = (0, 0);
    while let len @ 1.. = endpoint.receive(&mut buffer)? {
        let packets = buffer[..len].chunks_exact(packet_len);
        for (packet, place) in packets.zip(memory.chunks_exact_mut(payload)) {
            let (body, crc) = packet.split_at(packet_len - CRC_LEN);
            if crc != crc32fast::hash(body).to_le_bytes() {
                return Err(io::Error::other("a packet has the wrong CRC"));
            }
            place.copy_from_slice(&body[HEADER_LEN..]);
            received += 1;
        }
        black_box(&mut memory);
        if received - acknowledged >= window / 2 {
            endpoint.send(&u64::to_le_bytes(received))?;
            acknowledged = received;
        }
    }
    Ok(())
}
