//! The `rxe` command.

mod carrier;
mod lab;
mod manual;
mod operate;
mod perf;
mod private;
mod run;
mod testing;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  rxe perf                                    Check and measure RDMA on this machine
  rxe run -- ibv_devinfo                      Run a stock program on a loopback device
  rxe run --netdev eth0 -- rping -s           ...or on a real interface
  rxe run --check -- ./program                Find the mistakes that an adapter would not forgive
  rxe lab --hosts 2                           Get a shell in a private cluster
  rxe status --watch                          See queue pairs, rates and errors
  rxe doctor 192.0.2.1                        Find out why a peer does not answer

Exit status: 0 on success, 1 on failure, 2 for a bad command line, 3 if no daemon is running,
4 if `perf` found wrong data. `run`, `lab` and `on` have the status of their program.

Set NO_COLOR for plain text.";

/// RDMA over an ordinary network interface: soft RoCE with no kernel module and no root
#[derive(Parser)]
#[command(name = "rxe", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Perf(perf::Args),
    Run(Box<run::Args>),
    Fail(testing::fail::Args),
    Env(run::env::Args),
    #[command(flatten)]
    Lab(lab::Command),
    #[command(flatten)]
    Operate(operate::Command),
    #[command(flatten)]
    Manual(manual::Command),
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Perf(args) => args.run(),
        Command::Run(args) => run::run(&args),
        Command::Fail(args) => args.run(),
        Command::Env(args) => run::env::run(&args),
        Command::Lab(command) => command.run(),
        Command::Operate(command) => command.run(),
        Command::Manual(command) => command.run(Cli::command()),
    }
}

/// Says what a program's user should know, unless `RXE_QUIET` is set.
fn explain(line: std::fmt::Arguments<'_>) {
    if std::env::var_os("RXE_QUIET").is_none_or(|value| value.is_empty() || value == "0") {
        say(format_args!("rxe: {line}"));
    }
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if that fails.
fn say(line: std::fmt::Arguments<'_>) {
    _ = writeln!(io::stderr(), "{line}");
}
