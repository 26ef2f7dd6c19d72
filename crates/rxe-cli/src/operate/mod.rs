//! The commands that look into a daemon and manage it.

mod doctor;
mod link;
mod status;
mod table;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::Subcommand;
use rxe_control::Error;

/// The exit status when no daemon is running, as `systemctl status` has it.
const NO_DAEMON: u8 = 3;

#[derive(Subcommand)]
pub enum Command {
    Status(status::Args),
    Link(link::Args),
    Doctor(doctor::Args),
    /// Becomes a private daemon, on the listening socket that is its standard input
    #[command(name = crate::private::SUBCOMMAND, hide = true)]
    PrivateDaemon,
}

impl Command {
    pub fn run(self) -> ExitCode {
        let outcome = match self {
            Self::Doctor(args) => return args.run().unwrap_or_else(|error| report(&error)),
            Self::Status(args) => args.run(),
            Self::Link(args) => args.run(),
            Self::PrivateDaemon => rxe_control::plane::serve_private(),
        };
        outcome.map_or_else(|error| report(&error), |()| ExitCode::SUCCESS)
    }
}

fn report(error: &Error) -> ExitCode {
    // A reader such as `head` has seen all that it wants.
    if matches!(error, Error::Io { source, .. } if source.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    crate::say(format_args!("rxe: {error}"));
    if matches!(error, Error::NoDaemon(_)) { NO_DAEMON.into() } else { ExitCode::FAILURE }
}

fn print(text: &str) -> Result<(), Error> {
    io::stdout().write_all(text.as_bytes()).map_err(Error::io("write the output"))
}

fn print_json(value: &impl serde::Serialize) -> Result<(), Error> {
    print(&(serde_json::to_string(value).map_err(Error::io("write the output"))? + "\n"))
}
