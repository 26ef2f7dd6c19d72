//! The `rxe` command.

use clap::Parser;

/// Soft RoCE in userspace.
#[derive(Parser)]
#[command(name = "rxe", version)]
struct Cli {}

fn main() {
    Cli::parse();
}
