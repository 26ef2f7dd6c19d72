//! Builds the C libraries alone, with debugging information, for developers and packagers.

use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, path};

use rxe_abi_build::{Build, workspace};

const USAGE: &str = "\
usage: cargo run -p rxe-abi-build -- [--release] [--strip] [--target TRIPLE] DIRECTORY

Writes the C libraries to DIRECTORY. CC names the linker. With RXE_LIBRARIES=DIRECTORY,
`rxe run` uses them in place of its own, and a build of rxe-cli embeds them.";

fn main() -> ExitCode {
    let Some((build, out)) = parse_arguments() else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    if let Err(error) = build.run(&out) {
        eprintln!("rxe-abi-build: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn parse_arguments() -> Option<(Build, PathBuf)> {
    let target_dir = env::var_os("CARGO_TARGET_DIR").and_then(|dir| path::absolute(dir).ok());
    let mut build = Build {
        target_dir: target_dir.unwrap_or(workspace().join("target")),
        target: None,
        release: false,
        linker: env::var_os("CC").unwrap_or("cc".into()),
        strip: false,
    };
    let mut out = None;
    let mut arguments = env::args_os().skip(1);
    while let Some(argument) = arguments.next() {
        match argument.to_str() {
            Some("--release") => build.release = true,
            Some("--strip") => build.strip = true,
            Some("--target") => build.target = Some(arguments.next()?.into_string().ok()?),
            Some(flag) if flag.starts_with('-') => return None,
            _ if out.is_none() => out = Some(argument.into()),
            _ => return None,
        }
    }
    Some((build, out?))
}
