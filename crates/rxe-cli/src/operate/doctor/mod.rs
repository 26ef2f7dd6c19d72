//! `rxe doctor`: finds what stands in the way of RDMA, and says how to fix it.

mod interface;
mod knock;
mod local;
mod numbering;
mod peer;

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::builder::styling::{AnsiColor, Style};
use rxe_control::Error;
use serde::Serialize;

use super::{print, print_json};

const EXAMPLES: &str = "\
Examples:
  rxe doctor              Check this host
  rxe doctor 192.0.2.7    Also check the way to a peer, which must have an RDMA device up

Exit status: 0 if there are no problems (warnings are allowed), 1 if there are, 2 for bad usage.";

/// Find and explain what stops RDMA from working, here or on the way to a peer
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The peer's name or address. Write a link-local one as fe80::1%eth0
    peer: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Warning,
    Problem,
}

/// The outcome of one check, as `--json` prints it.
#[derive(Serialize)]
struct Finding {
    check: &'static str,
    verdict: Verdict,
    message: String,
    fix: Option<String>,
}

impl Args {
    pub fn run(self) -> Result<ExitCode, Error> {
        let (daemon, knocks) = knock::connect();
        let mut findings = local::examine(&daemon);
        if let Some(peer) = &self.peer {
            findings.extend(peer::examine(peer, daemon.ok().map(|client| (client, knocks))));
        }
        if self.json {
            print_json(&findings)?;
        } else {
            let plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
            let colour = io::stdout().is_terminal() && !plain;
            findings.iter().try_for_each(|finding| print(&finding.render(colour)))?;
        }
        let sick = findings.iter().any(|finding| finding.verdict == Verdict::Problem);
        Ok(if sick { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

impl Finding {
    fn ok(check: &'static str, message: impl Display) -> Self {
        Self { check, verdict: Verdict::Ok, message: message.to_string(), fix: None }
    }

    fn warning(check: &'static str, message: impl Display, fix: impl Display) -> Self {
        Self { verdict: Verdict::Warning, fix: Some(fix.to_string()), ..Self::ok(check, message) }
    }

    fn problem(check: &'static str, message: impl Display, fix: impl Display) -> Self {
        Self { verdict: Verdict::Problem, ..Self::warning(check, message, fix) }
    }

    /// A problem from an error that reads "cause: fix".
    fn error(check: &'static str, error: &Error) -> Self {
        match (error, error.to_string().rsplit_once(": ")) {
            (Error::Io { .. }, _) | (_, None) => {
                Self { verdict: Verdict::Problem, ..Self::ok(check, error) }
            }
            (_, Some((cause, fix))) => Self::problem(check, cause, fix),
        }
    }

    fn render(&self, colour: bool) -> String {
        let (label, hue) = match self.verdict {
            Verdict::Ok => ("ok", AnsiColor::Green),
            Verdict::Warning => ("warning", AnsiColor::Yellow),
            Verdict::Problem => ("PROBLEM", AnsiColor::Red),
        };
        let style = if colour { hue.on_default().bold() } else { Style::new() };
        let fix = self.fix.as_ref().map(|fix| format!("{:9}fix: {fix}\n", ""));
        format!("{style}{label:9}{style:#}{}\n{}", self.message, fix.unwrap_or_default())
    }
}
