//! What the user asks of the switch.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use rxe_net::{parse_chance, parse_delay};

use super::capture::Capture;

#[derive(clap::Args)]
#[group(id = "switch")]
pub struct Options {
    /// Delay each frame by this, so a round trip takes twice as long: 50us, 10ms
    #[arg(long, value_name = "TIME", value_parser = parse_delay)]
    pub(super) delay: Option<Duration>,

    /// Limit what each host receives, in bits a second: 100Mb, 1Gb
    #[arg(long, value_parser = parse_rate)]
    pub(super) rate: Option<f64>,

    /// Lose this share of the frames, at random: 0.1%
    #[arg(long, value_name = "CHANCE", value_parser = parse_chance)]
    pub(super) loss: Option<f64>,

    /// Record every frame that reaches the switch, for Wireshark
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
}

impl Options {
    /// Whether they ask for more than the kernel's bridge does.
    pub fn needs_our_own(&self) -> bool {
        self.delay.is_some() || self.rate.is_some() || self.loss.is_some() || self.pcap.is_some()
    }

    pub fn create_capture(&self) -> io::Result<Option<Capture>> {
        self.pcap.as_deref().map(Capture::create).transpose()
    }
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    let units = ["bit/s", "b/s", "bps", "bit", "b"];
    let text = units.iter().find_map(|unit| text.strip_suffix(unit)).unwrap_or(text);
    let scaled = |(prefix, scale): ([char; 2], f64)| {
        Some(text.strip_suffix(prefix)?.trim_end().parse::<f64>().ok()? * scale)
    };
    let rate =
        [(['k', 'K'], 1e3), (['m', 'M'], 1e6), (['g', 'G'], 1e9)].into_iter().find_map(scaled);
    let rate = rate.filter(|rate| (1e3..=1e12).contains(rate));
    rate.ok_or("expected bits a second from 1kb to 1000Gb, such as 100Mb or 2.5Gb")
}

#[test]
fn a_rate_is_in_bits_and_has_a_prefix() {
    for text in ["2.5Gb", "2.5 Gb/s", "2500mbit", "2.5G", "2500000kbps"] {
        assert_eq!(parse_rate(text), Ok(2.5e9), "{text}");
    }
    for text in ["", "100", "100MB", "0Gb", "-1Gb", "nanG", "infG", "fast"] {
        assert!(parse_rate(text).is_err(), "{text}");
    }
}
