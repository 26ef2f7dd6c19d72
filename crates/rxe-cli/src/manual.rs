//! Shell completions and manual pages, made from the command line's own description.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;
use clap_complete::Shell;

use crate::say;

#[derive(Subcommand)]
pub enum Command {
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(rxe completions bash)")]
    Completions { shell: Shell },
    /// Write the manual pages to a directory
    #[command(after_help = "Example:\n  rxe manual ~/.local/share/man/man1")]
    Manual { directory: PathBuf },
}

impl Command {
    pub fn run(self, mut program: clap::Command) -> ExitCode {
        let written = match &self {
            Self::Completions { shell } => {
                // The generator panics if it cannot write.
                let mut script = Vec::new();
                clap_complete::generate(*shell, &mut program, "rxe", &mut script);
                io::stdout().write_all(&script)
            }
            Self::Manual { directory } => std::fs::create_dir_all(directory)
                .and_then(|()| clap_mangen::generate_to(program, directory)),
        };
        match (written, self) {
            (Err(error), Self::Manual { directory }) => {
                say(format_args!("rxe: cannot write to {directory:?}: {error}"));
                ExitCode::FAILURE
            }
            (Err(error), _) if error.kind() != io::ErrorKind::BrokenPipe => {
                say(format_args!("rxe: cannot write the output: {error}"));
                ExitCode::FAILURE
            }
            _ => ExitCode::SUCCESS,
        }
    }
}
