//! The process that stands for a host: it holds the host's namespaces, and is its daemon.

use std::error::Error;
use std::ffi::CString;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{ChildStdout, ExitCode, Stdio};
use std::{fs, future};

use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::SigSet;
use nix::unistd::{dup2_stdout, sethostname};
use rxe_control::plane::{DeviceSettings, Service, Settings};

use super::failure::Step;
use super::host::{Host, NETDEV};
use super::{NOT_SET_UP, environment, mounts};
use crate::private::this_program;

/// The hidden subcommand that becomes a station.
pub const SUBCOMMAND: &str = "lab-host";

/// What a station writes to its standard output before it closes that. Other text is an error.
const READY: &str = "ready";
/// Starts an error that was a lack of rights.
const REFUSED: &str = "refused: ";

/// A station that may not be ready yet.
pub struct Starting(Host, ChildStdout);

/// Starts the station of the host whose network namespace this thread is in.
pub fn start(host: Host) -> io::Result<Starting> {
    let mut command = this_program();
    command.args([SUBCOMMAND, &host.to_string()]).env_remove("LD_PRELOAD");
    environment::disown(&mut command);
    // In a group of its own, an interrupt from the terminal does not reach it.
    command.stdin(Stdio::null()).stdout(Stdio::piped()).process_group(0);
    let report = command.spawn().and_then(|c| c.stdout.ok_or(ErrorKind::BrokenPipe.into()));
    Ok(Starting(host, report.trying_to(format_args!("start {host}"))?))
}

impl Starting {
    pub fn await_ready(self) -> io::Result<()> {
        let (Self(host, mut pipe), mut report) = (self, String::new());
        pipe.read_to_string(&mut report)?;
        let error = match (&*report, report.strip_prefix(REFUSED)) {
            (READY, _) => return Ok(()),
            ("", _) => io::Error::other("its daemon died"),
            (_, Some(why)) => io::Error::new(ErrorKind::PermissionDenied, why),
            (why, None) => io::Error::other(why),
        };
        Err(error).trying_to(format_args!("start {host}"))
    }
}

/// Becomes the station. It returns only if that fails.
pub fn serve(host: Host) -> ExitCode {
    let report = match settle(host) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => format!("{REFUSED}{error}"),
        Err(error) => error.to_string(),
        Ok(()) => offer_device().err().map(|error| error.to_string()).unwrap_or_default(),
    };
    _ = write!(io::stdout(), "{report}");
    NOT_SET_UP.into()
}

fn settle(host: Host) -> io::Result<()> {
    SigSet::empty().thread_set_mask()?;
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWIPC)
        .trying_to("make its namespaces")?;
    sethostname(host.to_string()).trying_to("name it")?;
    mounts::for_host()?;
    Ok(prctl::set_name(&CString::new(format!("rxe-{host}"))?)?)
}

fn offer_device() -> Result<(), Box<dyn Error>> {
    let devices = vec![DeviceSettings { name: None, netdev: NETDEV.into() }];
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let service = Service::start(&Settings { devices, ..Settings::default() })?;
        write!(io::stdout(), "{READY}").and_then(|()| io::stdout().flush())?;
        dup2_stdout(io::stdin())?;
        service.run(future::pending()).await;
        Ok(())
    })
}

/// The hosts of the lab that this process is in, each with its station's directory in `/proc`.
pub fn all() -> Vec<(Host, PathBuf)> {
    let station = |process: PathBuf| {
        let stat = fs::read_to_string(process.join("stat")).ok()?;
        let (name, rest) = stat.split_once(" (rxe-host")?.1.split_once(") ")?;
        let (state, parent) = rest.split_once(' ')?;
        (state != "Z" && parent.starts_with("1 ")).then_some((name.parse().ok()?, process))
    };
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut stations: Vec<_> = processes.filter_map(|entry| station(entry.path())).collect();
    stations.sort();
    stations
}
