//! What bare UDP sockets can do on this machine: the ceiling for RoCEv2 built on them.
//!
//! It shares no code with rxe, so that a slow spot in rxe cannot lower the bar as well.

mod endpoint;
mod ping;
mod pipe;

use std::error::Error;
use std::io;
use std::net::SocketAddrV4;
use std::time::Duration;

use clap::{Parser, Subcommand};

use crate::endpoint::Endpoint;

/// Measures bare UDP. Start `sink` or `pong` first; `source` and `ping` print JSON.
#[derive(Parser)]
struct Arguments {
    local: SocketAddrV4,
    peer: SocketAddrV4,
    /// The socket buffers to ask for, in bytes
    #[arg(long, default_value_t = 4 << 20)]
    buffer: usize,
    /// The most packets that a source may leave unacknowledged; give its sink the same
    #[arg(long, default_value_t = 512)]
    window: usize,
    #[command(subcommand)]
    role: Role,
}

#[derive(Subcommand)]
enum Role {
    /// Copy, checksum and send packets, as many at a time as fit a batch
    Source {
        #[arg(value_parser = clap::value_parser!(u16).range(1..=4096))]
        payload: u16,
        #[arg(value_name = "SECONDS", value_parser = parse_seconds)]
        time: Duration,
        /// Send one packet per system call
        #[arg(long)]
        unbatched: bool,
    },
    /// Receive, check and copy those packets
    Sink {
        #[arg(value_parser = clap::value_parser!(u16).range(1..=4096))]
        payload: u16,
    },
    /// Time round trips, polling for each reply
    Ping {
        #[arg(value_parser = clap::value_parser!(u32).range(1..))]
        count: u32,
    },
    /// Answer them
    Pong,
}

fn parse_seconds(text: &str) -> Result<Duration, Box<dyn Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

fn main() -> io::Result<()> {
    let Arguments { local, peer, buffer, window, role } = Arguments::parse();
    let endpoint = Endpoint::open(local, peer, buffer)?;
    match role {
        Role::Source { payload, time, unbatched } => {
            pipe::source(&endpoint, payload.into(), window, time, !unbatched)
        }
        Role::Sink { payload } => pipe::sink(&endpoint, payload.into(), window),
        Role::Ping { count } => ping::ping(&endpoint, count),
        Role::Pong => ping::pong(&endpoint),
    }
}
