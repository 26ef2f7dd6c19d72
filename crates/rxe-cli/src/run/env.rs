//! `rxe env`: prints the variables that `rxe run` would set.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use rxe_control::{Client, parse_wait};

use crate::say;

const EXAMPLES: &str = "\
Examples:
  eval \"$(rxe env)\"
  rxe env --plain --directory /opt/rxe > rxe.env
  docker run --network host --volume /opt/rxe:/opt/rxe --env-file rxe.env IMAGE";

/// Print the variables that put programs on rxe's libraries, for use with rxe-daemon
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Print NAME=VALUE lines with nothing of this environment in them, for a container or a unit
    #[arg(long)]
    plain: bool,

    /// Unpack the libraries here, readable by others [default: ~/.cache/rxe]
    #[arg(long, value_name = "DIR")]
    directory: Option<PathBuf>,

    /// Make programs wait this long for rxe-daemon and a device
    #[arg(long, value_name = "SECONDS", value_parser = parse_wait)]
    wait: Option<Duration>,
}

pub fn run(args: &Args) -> ExitCode {
    if let Err(error) = print(args) {
        say(format_args!("rxe: {error}"));
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn print(args: &Args) -> io::Result<()> {
    // A private daemon started here would be idle, and gone before the first program needed it.
    if let Err(error) = Client::connect(drop) {
        say(format_args!("rxe: programs will find no device yet: {error}"));
    }
    let variables = super::variables(args.directory.as_deref(), None, !args.plain)?;
    let mut text = Vec::new();
    for (name, value) in variables.into_iter().chain(args.wait.map(super::wait_variable)) {
        let (prefix, value) = match args.plain {
            true => ("", value.as_bytes().to_vec()),
            false => ("export ", quote(value.as_bytes())),
        };
        text.extend([prefix.as_bytes(), name.as_bytes(), b"=", &value, b"\n"].concat());
    }
    io::stdout().write_all(&text)
}

fn quote(value: &[u8]) -> Vec<u8> {
    let pieces: Vec<_> = value.split(|&byte| byte == b'\'').collect();
    [b"'", &pieces.join(&b"'\\''"[..])[..], b"'"].concat()
}
