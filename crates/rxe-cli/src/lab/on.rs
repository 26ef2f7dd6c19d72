//! `rxe on`: runs a program on one of the lab's hosts.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::ExitCode;
use std::{env, io};

use clap::ValueHint;
use nix::libc;
use nix::sched::{CloneFlags, setns};
use nix::unistd::fchdir;

use super::failure::Step;
use super::host::Host;
use super::station;
use crate::run;

const EXAMPLES: &str = "\
Examples:
  rxe on 2 ibv_devinfo
  rxe on host2 'rping -s -C 5 >server.log'

If the first word is a line for a shell, and not the name of a program, all the words are joined and
given to sh, as ssh does. So this works as the remote shell of mpirun.

The exit status is as for `rxe run`.";

/// Run a program on one host of the lab that this command is in
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Its number, name or address: 2, host2 or 192.0.2.2
    host: Host,

    /// The program and its arguments [default: $SHELL]
    #[arg(value_name = "PROGRAM", trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> io::Result<ExitCode> {
        let (host, stations) = (self.host, station::all());
        let Some((_, station)) = stations.iter().find(|(each, _)| *each == host) else {
            let names: Vec<_> = stations.iter().map(|(each, _)| each.to_string()).collect();
            return Err(io::Error::other(match names.is_empty() {
                true => "this is not inside a lab: start one with `rxe lab`".into(),
                false => format!("this lab has no {host}, only {}", names.join(", ")),
            }));
        };
        join(station).trying_to(format_args!("enter {host}"))?;
        Ok(run::run(&run::Args::plain(resolve(self.command))))
    }
}

/// Joins a process's namespaces, and stays in the same directory.
fn join(process: &Path) -> io::Result<()> {
    let path = env::current_dir();
    let directory = File::options().read(true).custom_flags(libc::O_PATH).open("/proc/self/cwd")?;
    for kind in ["net", "uts", "ipc", "mnt"] {
        setns(File::open(process.join("ns").join(kind))?, CloneFlags::empty())?;
    }
    // One may be in a directory without being able to reach it from the root.
    path.and_then(env::set_current_dir).or_else(|_| Ok(fchdir(directory)?))
}

fn resolve(words: Vec<OsString>) -> Vec<OsString> {
    let is_line = |word: &OsStr| {
        word.as_bytes().iter().any(|byte| b" \t\n\"';=$|&<>".contains(byte))
            && !Path::new(word).is_file()
    };
    match words.first() {
        None => vec![env::var_os("SHELL").filter(|s| !s.is_empty()).unwrap_or("/bin/sh".into())],
        Some(first) if is_line(first) => {
            vec!["/bin/sh".into(), "-c".into(), words.join(OsStr::new(" "))]
        }
        Some(_) => words,
    }
}
