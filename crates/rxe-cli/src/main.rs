//! The `rxe` command.

mod operate;
mod private;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Soft RoCE in userspace.
#[derive(Parser)]
#[command(name = "rxe", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Operate(operate::Command),
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Operate(command) => command.run(),
    }
}
