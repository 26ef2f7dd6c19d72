//! `rxe fail`: breaks something in a program that is running.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use rxe_check::run::{Directory, Order};
use rxe_core::Qpn;
use rxe_net::{Faults, FaultsError};

use crate::say;

const EXAMPLES: &str = "\
Examples:
  rxe run --breakable -- ./server &
  rxe fail $! qp 0x004a21
  rxe fail $! port down
  rxe fail $! packets loss=5%

It has taken effect when the command returns. Only a process's owner, or root, may do this.";

/// Break a queue pair, the port or the packets of a program under `rxe run --breakable`
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The process. Its descendants are included, so that of `rxe run` will do
    #[arg(value_name = "PID")]
    process: u32,

    #[command(subcommand)]
    what: What,
}

#[derive(clap::Subcommand)]
enum What {
    /// Move a queue pair to the error state, and raise IBV_EVENT_QP_FATAL
    Qp {
        /// Its number, as `rxe status` or the program shows it
        #[arg(value_parser = parse_qpn)]
        number: u32,
    },
    /// Take the port down or up, as these processes see it
    Port {
        #[arg(value_parser = ["down", "up"])]
        state: String,
    },
    /// Change the damage to outgoing packets
    Packets {
        /// As for `rxe run --fault`, or `none`
        #[arg(value_parser = parse_faults)]
        spec: Faults,
    },
}

fn parse_qpn(text: &str) -> Result<u32, &'static str> {
    let number = text.strip_prefix("0x").map_or(text.parse(), |hex| u32::from_str_radix(hex, 16));
    number.ok().filter(|&it| Qpn::new(it).get() == it).ok_or("expected 24 bits, such as 0x004a21")
}

fn parse_faults(text: &str) -> Result<Faults, FaultsError> {
    if text == "none" { Ok(Faults::default()) } else { text.parse() }
}

impl Args {
    pub fn run(&self) -> ExitCode {
        let Err(error) = self.give() else { return ExitCode::SUCCESS };
        say(format_args!("rxe: {error}"));
        ExitCode::FAILURE
    }

    fn give(&self) -> Result<(), String> {
        let order = match &self.what {
            What::Qp { number } => Order::FailQp(*number),
            What::Port { state } => Order::Port { up: state == "up" },
            What::Packets { spec } => Order::Faults(spec.to_string()),
        };
        let root = self.process;
        status(root, "PPid").ok_or(format!("there is no process {root}"))?;
        let (mut answers, mut refusal) = (Vec::new(), None);
        for pid in family(root) {
            match give(pid, &order) {
                Ok(applied) => answers.push(applied),
                Err(error) => match error.kind() {
                    ErrorKind::NotFound | ErrorKind::ConnectionRefused => {}
                    ErrorKind::PermissionDenied => {
                        refusal.get_or_insert(format!("process {pid} belongs to another user"));
                    }
                    _ => return Err(format!("process {pid}: {error}")),
                },
            }
        }
        match order {
            _ if answers.contains(&true) => Ok(()),
            Order::FailQp(number) if !answers.is_empty() => {
                Err(format!("no process under {root} has the queue pair {}", Qpn::new(number)))
            }
            _ => Err(refusal.unwrap_or(format!(
                "no process under {root} has opened a device under `rxe run --breakable`"
            ))),
        }
    }
}

/// A process shows its run's directory by having the board mapped. It may be in other namespaces.
fn give(pid: u32, order: &Order) -> io::Result<bool> {
    let maps = fs::read(format!("/proc/{pid}/maps"))?;
    let directory = maps.split(|&byte| byte == b'\n').find_map(|line| {
        let line = line.strip_suffix(Directory::BOARD.as_bytes())?;
        Some(OsStr::from_bytes(&line[line.iter().position(|&byte| byte == b'/')? + 1..]))
    });
    let path =
        PathBuf::from(format!("/proc/{pid}/root")).join(directory.ok_or(ErrorKind::NotFound)?);
    Directory::at(path).give(status(pid, "NSpid").unwrap_or(pid), order)
}

/// The last number of a field in a process's status.
fn status(pid: u32, field: &str) -> Option<u32> {
    let text = fs::read(format!("/proc/{pid}/status")).ok()?;
    let text = String::from_utf8_lossy(&text);
    let values = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    values.split_whitespace().last()?.parse().ok()
}

/// A process and its descendants.
fn family(root: u32) -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        children.entry(status(pid, "PPid").unwrap_or(0)).or_default().push(pid);
    }
    let (mut family, mut next) = (vec![root], 0);
    while let Some(parent) = family.get(next) {
        family.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    family
}
