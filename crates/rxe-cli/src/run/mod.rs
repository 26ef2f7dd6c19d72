//! `rxe run`: runs a stock program on our `libibverbs` and `librdmacm`.

pub mod env;

mod libraries;
mod store;
mod sysfs;

use std::error::Error;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::{self, PathBuf};
use std::process::{Command, ExitCode};

use clap::ValueHint;
use rxe_control::DeviceInfo;
use rxe_net::{Capture, Faults, Settings};

use self::store::Store;
use crate::{carrier, say};

const EXAMPLES: &str = "\
Examples:
  rxe run -- ibv_devinfo
  rxe run --netdev eth0 -- rping -s -a 192.0.2.1
  rxe run --pcap rdma.pcap --fault loss=1%,seed=7 -- ib_write_bw localhost

The exit status is the program's, or 125 if rxe could not set it up, 126 if it cannot be executed
and 127 if it was not found.";

/// Run an RDMA program on rxe's libibverbs and librdmacm
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Offer a device on this interface, if no daemon does yet [default: loopback]
    #[arg(long, value_name = "IF")]
    netdev: Vec<String>,

    /// What carries packets within this host; --pcap and --fault imply udp [default: auto]
    #[arg(long)]
    carrier: Option<carrier::Choice>,

    /// Record the program's packets, for Wireshark
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,

    /// Damage outgoing packets: loss=1%,reorder=0.5%,duplicate=0.1%,delay=2ms,seed=7
    #[arg(long, value_name = "SPEC")]
    fault: Option<Faults>,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// Becomes the program, so that its exit status and signals need no passing on.
pub fn run(args: &Args) -> ExitCode {
    let (status, error) = match prepare(args) {
        Err(error) => (125, error.to_string()),
        Ok(mut command) => {
            let error = command.exec();
            let status = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
            (status, format!("cannot run {}: {error}", command.get_program().display()))
        }
    };
    say(format_args!("rxe: {error}"));
    ExitCode::from(status)
}

fn prepare(args: &Args) -> Result<Command, Box<dyn Error>> {
    let (program, arguments) = args.command.split_first().ok_or("no program to run")?;
    let mut command = Command::new(program);
    command.args(arguments);
    if let Some(carrier) = args.carrier {
        command.env(Settings::CARRIER_VARIABLE, carrier.name());
    }
    if let Some(faults) = &args.fault {
        command.env(Settings::FAULT_VARIABLE, faults.to_string());
    }
    let devices = crate::private::connect(&args.netdev)?.devices()?;
    command.envs(variables(&Store::private()?, &devices, true)?);
    if let Some(path) = &args.pcap {
        // Each of the program's processes appends to the file, from whatever directory it is in.
        let path = path::absolute(path)?;
        Capture::create(&path)?;
        command.env(Settings::CAPTURE_VARIABLE, path);
    }
    Ok(command)
}

/// The variables that put a program on our libraries. `inherit` keeps the loader's present lists.
fn variables(
    store: &Store,
    devices: &[DeviceInfo],
    inherit: bool,
) -> io::Result<[(&'static str, OsString); 3]> {
    let present = |name| std::env::var_os(name).filter(|_| inherit).unwrap_or_default();
    let directory = libraries::unpack(store)?;
    Ok([
        ("LD_LIBRARY_PATH", libraries::search_path(&directory, &present("LD_LIBRARY_PATH"))),
        ("LD_PRELOAD", libraries::preload(&directory, &present("LD_PRELOAD"))),
        ("RXE_SYSFS", sysfs::generate(store, devices)?.into()),
    ])
}
