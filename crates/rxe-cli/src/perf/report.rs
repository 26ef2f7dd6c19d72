//! The results, as text and as JSON. The names of the fields are a public interface.

use std::fmt;
use std::io::{self, Write};
use std::net::IpAddr;

use rxe_control::Escaped;
use serde::{Deserialize, Serialize};

use super::{Error, Result};
use crate::carrier::Carrier;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Report {
    /// The client's device and interface.
    pub(super) device: String,
    pub(super) netdev: String,
    pub(super) client: IpAddr,
    pub(super) server: IpAddr,
    /// An older client does not say, and knows only the wire.
    #[serde(default)]
    pub(super) carrier: Carrier,
    pub(super) mtu: u32,
    pub(super) large_message_bytes: usize,
    pub(super) small_message_bytes: usize,
    pub(super) results: Vec<Measured>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Measured {
    pub(super) operation: Operation,
    pub(super) verified_bytes: usize,
    /// Of payload, in large messages. Atomics have none.
    pub(super) gigabits_per_second: Option<f64>,
    pub(super) messages_per_second: f64,
    pub(super) round_trip_microseconds: Latency,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Latency {
    pub(super) samples: u64,
    pub(super) p50: f64,
    pub(super) p99: f64,
    pub(super) p999: f64,
    pub(super) max: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Operation {
    Send,
    Write,
    Read,
    FetchAdd,
    CompareSwap,
}

impl Operation {
    pub(super) const ALL: [Self; 5] =
        [Self::Send, Self::Write, Self::Read, Self::FetchAdd, Self::CompareSwap];

    pub(super) fn is_atomic(self) -> bool {
        matches!(self, Self::FetchAdd | Self::CompareSwap)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["SEND", "WRITE", "READ", "FETCH_ADD", "CMP_SWAP"][*self as usize])
    }
}

impl Report {
    pub(super) fn print(&self, json: bool) -> Result<()> {
        let text = if json {
            serde_json::to_string(self).map_err(Into::into)
        } else {
            Ok(self.to_string())
        };
        text.and_then(|text| writeln!(io::stdout(), "{text}"))
            .map_err(Error::io("write the output"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { client, server, mtu, .. } = self;
        let (device, netdev) = (Escaped(&self.device), Escaped(&self.netdev));
        write!(f, "{client} ({device} on {netdev}) to {server} over {}: ", self.carrier)?;
        writeln!(f, "one RC queue pair, MTU {mtu}\n")?;
        let (large, small) = (bytes(self.large_message_bytes), bytes(self.small_message_bytes));
        writeln!(
            f,
            "{:9} {:>10} {:>12} {:>13} {:>26}",
            "", "", "bandwidth", "message rate", "round trip, microseconds"
        )?;
        writeln!(
            f,
            "{:9} {:>10} {large:>12} {small:>13} {:>8} {:>8} {:>8}",
            "", "verified", "p50", "p99", "p99.9"
        )?;
        for row in &self.results {
            let (operation, verified) = (row.operation, bytes(row.verified_bytes));
            let bandwidth =
                row.gigabits_per_second.map_or("-".into(), |rate| format!("{rate:.2} Gb/s"));
            let (rate, Latency { p50, p99, p999, .. }) =
                (row.messages_per_second / 1e6, &row.round_trip_microseconds);
            writeln!(
                f,
                "{operation:9} {verified:>10} {bandwidth:>12} {rate:9.3} M/s {p50:8.2} {p99:8.2} {p999:8.2}"
            )?;
        }
        write!(f, "\nEvery byte of the checking pass arrived intact.")
    }
}

fn bytes(count: usize) -> String {
    let (unit, name) = match count {
        0..1024 => (1, "B"),
        1024..0x10_0000 => (1 << 10, "KiB"),
        _ => (1 << 20, "MiB"),
    };
    format!("{:.*} {name}", usize::from(!count.is_multiple_of(unit)), count as f64 / unit as f64)
}
