//! The `rxe` command.

mod operate;
mod private;
mod run;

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
    Run(run::Args),
    Env(run::env::Args),
    #[command(flatten)]
    Operate(operate::Command),
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Run(args) => run::run(&args),
        Command::Env(args) => run::env::run(&args),
        Command::Operate(command) => command.run(),
    }
}
