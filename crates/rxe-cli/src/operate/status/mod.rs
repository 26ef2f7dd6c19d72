//! `rxe status`: what a daemon and its clients are doing.

pub mod report;
mod text;

use std::io::{self, IsTerminal};
use std::thread;
use std::time::{Duration, Instant};

use rxe_control::{Client, Error};

use self::report::Report;
use super::{print, print_json};

const EXAMPLES: &str = "\
Examples:
  rxe status --watch
  rxe status --json | jq .counters.resends

Exit status: 0 on success, 1 on failure, 2 for bad usage, 3 if no daemon is running.";

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Show devices, client processes, queue pairs, paths, listeners and counters
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Print JSON, one report a line
    #[arg(long)]
    json: bool,
    /// Report again every second, or at this interval, with rates
    #[arg(long, short, value_name = "SECONDS", value_parser = interval)]
    #[arg(num_args = 0..=1, default_missing_value = "1")]
    watch: Option<Duration>,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.05..=86400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected from 0.05 to 86400 seconds")
}

impl Args {
    pub fn run(self) -> Result<(), Error> {
        let client = Client::connect(drop)?;
        let mut previous: Option<(Report, Instant)> = None;
        loop {
            let (status, now) = (client.status()?, Instant::now());
            let mut report = Report::new(&client, &status, &client.paths()?);
            report.rates = previous.map(|(earlier, then)| report.rates_since(&earlier, now - then));
            if self.json {
                print_json(&report)?;
            } else {
                let (before, after) = match self.watch {
                    Some(_) if io::stdout().is_terminal() => (CLEAR_SCREEN, ""),
                    Some(_) => ("", "\n"),
                    None => ("", ""),
                };
                print(&format!("{before}{}{after}", text::render(&report)))?;
            }
            let Some(interval) = self.watch else { return Ok(()) };
            previous = Some((report, now));
            thread::sleep(interval);
        }
    }
}
