//! `rxe run`: runs a stock program on our `libibverbs` and `librdmacm`.

pub mod env;
pub mod init;

mod libraries;
mod reach;
mod store;
mod sweep;
mod sys;

use std::error::Error;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{self, Command, ExitCode};
use std::time::Duration;

use clap::ValueHint;
use rxe_control::plane::DeviceSettings;
use rxe_control::{Address, Client, Mode, Ticket, parse_wait, sysfs};
use rxe_net::{Capture, Settings};

use self::store::Store;
use crate::private::{self, Daemon};
use crate::{explain, say, testing};

const EXAMPLES: &str = "\
Examples:
  rxe run -- ibv_devinfo
  rxe run --netdev eth0 -- rping -s -a 192.0.2.1
  rxe run --pcap rdma.pcap --fault loss=1%,seed=7 -- ib_write_bw localhost
  rxe run --check --limits devinfo.txt --min-bytes 1M -- ./program

The exit status is the program's, or 125 if rxe could not set it up, 126 if it cannot be executed
and 127 if it was not found. It is 123 if the program succeeded, but --check had a finding or
--min-bytes was not reached.";

/// Run an RDMA program on rxe's libibverbs and librdmacm
#[derive(clap::Args, Default)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// List the device on this interface first, and offer it if need be [default: loopback]
    #[arg(long, value_name = "[NAME=]IF")]
    netdev: Vec<DeviceSettings>,

    /// Wait this long for rxe-daemon and its devices, and start no private daemon
    #[arg(long, value_name = "SECONDS", value_parser = parse_wait)]
    wait: Option<Duration>,

    /// Record the program's packets, for Wireshark
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    #[command(flatten)]
    test: testing::Options,
}

impl Args {
    /// With no options.
    pub fn plain(command: Vec<OsString>) -> Self {
        Self { command, ..Self::default() }
    }
}

/// Becomes the program, so that its exit status and signals need no passing on, unless there is a
/// verdict to give.
pub fn run(args: &Args) -> ExitCode {
    let (status, error) = match args.test.begin().and_then(|test| Ok((prepare(args)?, test))) {
        Err(error) => (125, error.to_string()),
        Ok(((mut command, daemon), test)) => {
            test.apply(&mut command);
            let error = match test.has_verdict() || daemon == Mode::Private && process::id() == 1 {
                false => command.exec(),
                true => match test.conclude(|| init::supervise(sys::tie(&mut command))) {
                    Ok(status) => return status.into(),
                    Err(error) => error,
                },
            };
            let status = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
            (status, format!("cannot run {}: {error}", command.get_program().display()))
        }
    };
    say(format_args!("rxe: {error}"));
    ExitCode::from(status)
}

/// Also tells which kind of daemon the program will use.
fn prepare(args: &Args) -> Result<(Command, Mode), Box<dyn Error>> {
    let (program, arguments) = args.command.split_first().ok_or("no program to run")?;
    let mut command = Command::new(program);
    command.args(arguments);
    // The runtime would refuse to come after our libraries. The user's own options follow, and win.
    let mut asan = OsString::from("verify_asan_link_order=0:");
    asan.push(std::env::var_os("ASAN_OPTIONS").unwrap_or_default());
    command.env("ASAN_OPTIONS", asan);
    let daemon = private::connect(&args.netdev, args.wait)?;
    command.envs(variables(None, daemon.client.address(), true)?);
    direct(&mut command, args, &daemon);
    if let Some(path) = &args.pcap {
        // Each of the program's processes appends to the file, from whatever directory it is in.
        let path = path::absolute(path)?;
        Capture::create(&path)?;
        command.env(Settings::CAPTURE_VARIABLE, path);
    }
    if let Some((file, obstacle)) = reach::obstacle(program) {
        explain(format_args!("{} {obstacle}, so it will not load rxe's libraries", file.display()));
    }
    Ok((command, daemon.client.daemon().mode))
}

/// Makes the program and its descendants find this daemon and these devices, whoever they become.
fn direct(command: &mut Command, args: &Args, Daemon { client, standing }: &Daemon) {
    let netdevs: Vec<_> = args.netdev.iter().map(|device| &*device.netdev).collect();
    if !netdevs.is_empty() {
        command.env(Client::NETDEV_VARIABLE, netdevs.join(","));
    }
    command.envs(args.wait.map(wait_variable));
    command.envs(standing.and_then(|s| s.ticket).map(|t| (Ticket::VARIABLE, t.to_string())));
    if client.daemon().mode == Mode::Private {
        command.envs(client.address().map(|at| (Address::PRIVATE_VARIABLE, at.to_string())));
        standing.inspect(|standing| standing.mark.bear());
    }
}

fn wait_variable(limit: Duration) -> (&'static str, OsString) {
    (Client::WAIT_VARIABLE, limit.as_secs_f64().to_string().into())
}

/// The variables that put a program on our libraries, which go to `directory` or else to one of the
/// user's own. Unless it is to `inherit` the loader's present lists, the search path is left alone.
fn variables(
    directory: Option<&Path>,
    daemon: Option<&Address>,
    inherit: bool,
) -> io::Result<Vec<(&'static str, OsString)>> {
    let substitutes = libraries::substitutes()?;
    let fill = |store: &Store| substitutes.clone().map_or_else(|| libraries::unpack(store), Ok);
    let libraries = match directory {
        Some(directory) => fill(&Store::at(directory)?),
        None => Store::fill_private(fill),
    }?;
    let present = |name| std::env::var_os(name).filter(|_| inherit).unwrap_or_default();
    let search = libraries::search_path(&libraries, &present("LD_LIBRARY_PATH"));
    let mut variables = Vec::from_iter(inherit.then_some(("LD_LIBRARY_PATH", search)));
    variables.push(("LD_PRELOAD", libraries::preload(&libraries, &present("LD_PRELOAD"))));
    variables.push((sysfs::VARIABLE, view(daemon).into()));
    Ok(variables)
}

/// The root of the sysfs view. Most programs do not need one, so they run even if there is none.
fn view(daemon: Option<&Address>) -> PathBuf {
    sysfs::refresh(daemon).unwrap_or_else(|error| {
        explain(format_args!("cannot write the view of /sys/class/infiniband: {error}"));
        sysfs::UNWRITTEN.into()
    })
}
