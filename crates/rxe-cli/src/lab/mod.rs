//! `rxe lab` and `rxe on`: a cluster in namespaces.
//!
//! The lab's first process is PID 1 of a namespace of its own, so when it ends, the kernel ends all
//! the rest. A host is the namespaces of its daemon, which `rxe on` finds by its name and joins.

mod environment;
mod failure;
mod host;
mod isolation;
mod mounts;
mod network;
mod on;
mod start;
mod station;
mod switch;
mod sys;
mod terminal;

use std::process::ExitCode;

use clap::Subcommand;

use crate::say;

/// The exit status when the program could not be given its host, as `rxe run` has it.
const NOT_SET_UP: u8 = 125;

#[derive(Subcommand)]
pub enum Command {
    Lab(Box<start::Args>),
    On(on::Args),
    /// Becomes the daemon of one of a lab's hosts
    #[command(name = station::SUBCOMMAND, hide = true)]
    Station {
        host: host::Host,
    },
}

impl Command {
    pub fn run(self) -> ExitCode {
        let outcome = match self {
            Self::Lab(args) => args.run(),
            Self::On(args) => args.run(),
            Self::Station { host } => Ok(station::serve(host)),
        };
        outcome.unwrap_or_else(|error| {
            say(format_args!("rxe: {error}"));
            NOT_SET_UP.into()
        })
    }
}
