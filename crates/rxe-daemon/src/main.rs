//! `rxe-daemon`: the control plane as a service, with flags, configuration, logs and metrics.

mod config;
mod metrics;

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use rxe_control::plane::{Handle, Service};
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::config::{Config, LogFormat, Options};

const EXAMPLES: &str = "\
Examples:
  rxe-daemon --netdev eth0                    Offer rxe0 on eth0
  rxe-daemon --netdev eth0 --netdev lab=eth1  Offer rxe0, and a device called lab
  rxe-daemon --config /etc/rxe/daemon.toml    Take the settings from a file

SIGHUP reads the file again, and leaves connections alone.
Exit status: 0 after SIGTERM or SIGINT, 1 if it cannot start, 2 for a bad flag or setting.";

/// Offers soft RoCE devices to the processes of this network namespace.
#[derive(Parser)]
#[command(name = "rxe-daemon", version, after_help = EXAMPLES)]
struct Cli {
    /// Read settings from this TOML file. Its keys are the flags below, which override it
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the settings that would be used, and exit
    #[arg(long)]
    check: bool,
    /// Print a completion script for this shell, and exit
    #[arg(long, value_name = "SHELL", exclusive = true, hide = true)]
    completions: Option<clap_complete::Shell>,
    /// Write the manual page to this directory, and exit
    #[arg(long, value_name = "DIRECTORY", exclusive = true, hide = true)]
    manual: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

impl Cli {
    fn resolve(&self) -> Result<Config, String> {
        Config::resolve(self.options.clone(), self.config.as_deref())
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    if let Some(written) = describe(&cli) {
        return written.map_or_else(|error| fail(&error, 1), |()| ExitCode::SUCCESS);
    }
    let config = match cli.resolve() {
        Ok(config) => config,
        Err(error) => return fail(&error, 2),
    };
    if cli.check {
        return write!(io::stdout(), "{config}").map_or_else(|e| fail(&e, 1), |()| 0.into());
    }
    start_logging(&config);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(serve(&cli, &config))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if config.log_format == LogFormat::Json => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
        Err(error) => fail(&error, 1),
    }
}

/// Writes the completion script or the manual page, if one was asked for.
fn describe(cli: &Cli) -> Option<io::Result<()>> {
    if let Some(directory) = &cli.manual {
        let page = clap_mangen::Man::new(Cli::command()).section("8");
        return Some(page.generate_to(directory).map(drop));
    }
    let mut script = Vec::new();
    clap_complete::generate(cli.completions?, &mut Cli::command(), "rxe-daemon", &mut script);
    Some(io::stdout().write_all(&script))
}

fn fail(error: &dyn std::fmt::Display, status: u8) -> ExitCode {
    let _ = writeln!(io::stderr(), "rxe-daemon: {error}");
    status.into()
}

fn start_logging(config: &Config) {
    let logger = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(config.log_level)
        .with_target(false)
        // Reporting that stderr is closed, on stderr, would panic.
        .log_internal_errors(false);
    match config.log_format {
        LogFormat::Text => logger.init(),
        LogFormat::Json => logger.json().flatten_event(true).init(),
    }
}

async fn serve(cli: &Cli, config: &Config) -> Result<(), Box<dyn Error>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let hangups = signal(SignalKind::hangup())?;
    let scrapes = config.metrics.map(metrics::listen).transpose()?;
    let service = Service::start(&config.plane)?;
    if config.plane.devices.is_empty() {
        tracing::info!("no devices yet: add one with `rxe link add rxe0 --netdev IF`");
    }
    tracing::info!(socket = %config.plane.address, version = env!("CARGO_PKG_VERSION"), "ready");
    notify(NotifyState::Ready);

    let handle = service.handle();
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = reload_on(hangups, cli, config, &handle) => {}
            () = metrics::serve(scrapes, handle.clone()) => {}
        }
        notify(NotifyState::Stopping);
    };
    service.run(stop).await;
    tracing::info!("stopped");
    Ok(())
}

/// Reads the settings again at each signal. A mistake in them changes nothing.
async fn reload_on(mut signals: Signal, cli: &Cli, started: &Config, service: &Handle) {
    let mut present = started.plane.clone();
    while signals.recv().await.is_some() {
        match cli.resolve() {
            Ok(config) => {
                service.reconfigure(&present, &config.plane);
                for key in started.needs_restart_for(&config) {
                    tracing::warn!("the change to {key} takes effect at the next start");
                }
                present = config.plane;
                tracing::info!("reloaded");
            }
            Err(mistake) => tracing::error!("keeping the present settings: {mistake}"),
        }
    }
}

fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot reach the service manager at NOTIFY_SOCKET: {error}");
    }
}
