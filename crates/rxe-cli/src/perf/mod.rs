//! `rxe perf`: checks and measures every operation between two processes.

mod client;
mod end;
mod link;
mod progress;
mod report;
mod server;
mod verify;

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use self::link::Link;
use self::report::Report;
use crate::carrier::Choice;
use crate::say;

/// The longest message that either end agrees to.
const MAX_SIZE: usize = 64 << 20;

const EXAMPLES: &str = "\
Examples:
  rxe perf                  Two processes on this machine
  rxe perf --carrier udp    The same, as if they were on two
  rxe perf --listen         On one host...
  rxe perf 192.0.2.1        ...and on another
  rxe perf --size 1M --json

Between hosts, the two ends meet over TCP and then use the interfaces that the connection took.
UDP port 4791 must be open in both directions.

Exit status: 0 if all data arrived intact, 1 if the run failed, 2 for a bad flag, 4 for wrong data.";

/// Check and measure SEND, WRITE, READ and atomics between two processes
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Run against `rxe perf --listen` on this host, and not on this machine alone
    host: Option<String>,
    /// Wait for one `rxe perf HOST`, on every address or only this one
    #[arg(long, short, value_name = "ADDRESS", num_args = 0..=1)]
    #[arg(conflicts_with_all = ["host", "size", "seconds"])]
    listen: Option<Option<IpAddr>>,
    /// The TCP port on which the two ends meet
    #[arg(long, short, default_value_t = 18791, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// The length of the messages that measure bandwidth, up to 64M
    #[arg(long, short, value_name = "BYTES", default_value = "64K", value_parser = size)]
    size: usize,
    /// How long each of the 13 measurements takes
    #[arg(long, short = 't', default_value = "0.25", value_parser = seconds)]
    seconds: Duration,
    /// What carries packets within this host
    #[arg(long, default_value = "auto", conflicts_with = "listen")]
    carrier: Choice,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Be the second process, with the first on standard input
    #[arg(long, hide = true, exclusive = true)]
    second_process: bool,
}

/// Why a run ended early.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Control(#[from] rxe_control::Error),
    #[error(transparent)]
    Verbs(#[from] rxe_verbs::Error),
    #[error(transparent)]
    Post(#[from] rxe_verbs::PostError),
    #[error("cannot {0}: {1}")]
    Io(String, io::Error),
    #[error("{0}")]
    Peer(String),
    #[error("{0}")]
    WrongData(String),
}

impl Error {
    fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |error| Self::Io(action.into(), error)
    }
}

type Result<T, E = Error> = std::result::Result<T, E>;

impl Args {
    pub fn run(self) -> ExitCode {
        if self.second_process {
            // The first process has been told of any error, and shows it.
            let link =
                io::stdin().as_fd().try_clone_to_owned().map_err(Error::io("read the input"));
            let served = link.and_then(Link::new).and_then(|mut link| {
                let hello = server::greet(&mut link)?;
                server::serve(link, hello)
            });
            return served.map_or(ExitCode::FAILURE, |_| ExitCode::SUCCESS);
        }
        let report = match (self.listen, &self.host) {
            (Some(address), _) => listen(address, self.port),
            (None, Some(host)) => {
                Link::connect(host, self.port).and_then(|link| self.measure(link))
            }
            (None, None) => self.measure_locally(),
        };
        match report.and_then(|report| report.print(self.json)) {
            Ok(()) => ExitCode::SUCCESS,
            Err(Error::Io(_, error)) if error.kind() == ErrorKind::BrokenPipe => ExitCode::SUCCESS,
            Err(error) => {
                say(format_args!("rxe: {error}"));
                if matches!(error, Error::WrongData(_)) { 4.into() } else { ExitCode::FAILURE }
            }
        }
    }

    fn measure(&self, link: Link) -> Result<Report> {
        client::run(link, self.size, self.seconds, self.carrier)
    }

    fn measure_locally(&self) -> Result<Report> {
        let started = UnixStream::pair().and_then(|(ours, theirs)| {
            let mut command = crate::private::this_program();
            command.args(["perf", "--second-process"]).stdout(Stdio::null());
            Ok((ours, command.stdin(OwnedFd::from(theirs)).spawn()?))
        });
        let (ours, mut second) = started.map_err(Error::io("start the second process"))?;
        let report = Link::new(ours.into()).and_then(|link| self.measure(link));
        if report.is_err() {
            _ = second.kill();
        }
        _ = second.wait();
        report
    }
}

/// Serves the first connection that comes from `rxe perf`.
fn listen(address: Option<IpAddr>, port: u16) -> Result<Report> {
    let bind = |address: IpAddr| -> io::Result<TcpListener> {
        let address = SocketAddr::new(address, port);
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        socket.listen(8).map(|()| socket.into())
    };
    let everywhere =
        || bind(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| bind(Ipv4Addr::UNSPECIFIED.into()));
    let listener = address.map_or_else(everywhere, bind);
    let listener =
        listener.map_err(Error::io(format!("listen on TCP port {port} (see --port)")))?;
    say(format_args!("Waiting on TCP port {port} for `rxe perf HOST`"));
    loop {
        let (stream, peer) = listener.accept().map_err(Error::io("accept a connection"))?;
        match Link::new(stream.into()).and_then(|mut link| Ok((server::greet(&mut link)?, link))) {
            Ok((hello, link)) => {
                drop(listener);
                return server::serve(link, hello);
            }
            Err(error) => say(format_args!("Ignoring {}: {error}", peer.ip().to_canonical())),
        }
    }
}

fn size(text: &str) -> Result<usize, &'static str> {
    rxe_control::parse_size(text)
        .filter(|size| (1..=MAX_SIZE).contains(size))
        .ok_or("expected 1 to 64M, such as 4096 or 64K")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected 0.001 to 3600")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_units_and_stay_in_range() {
        assert_eq!(["1", "4k", "64 KiB", "64M"].map(size), [1, 4096, 65536, MAX_SIZE].map(Ok));
        for bad in ["0", "65M", "1G", "-1", "", "K", "1é", "99999999999999999999M"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }
}
