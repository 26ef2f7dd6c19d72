//! The daemon's settings: flags, over a file, over the defaults.

mod file;
#[cfg(test)]
mod tests;
mod values;

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use clap::Args;
use rxe_control::Address;
use rxe_control::plane::{DeviceSettings, Settings};
use tracing::Level;

pub use self::values::LogFormat;
use self::values::Metrics;

/// The settings that one source gives.
#[derive(Args, Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// Offer a device on this interface; repeat for more. Unnamed ones are rxe0, rxe1, ...
    #[arg(long, value_name = "[NAME=]IF")]
    netdev: Vec<DeviceSettings>,
    /// Admit the members of this group, besides root and the daemon's own user
    #[arg(long, value_name = "NAME|GID", value_parser = values::group)]
    group: Option<u32>,
    /// Listen for clients here [default: $RXE_SOCKET, or @rxe/daemon]
    #[arg(long, value_name = "@NAME|PATH", value_parser = values::socket)]
    socket: Option<Address>,
    /// The receive buffer to ask for on each UDP socket [default: 4MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    socket_buffer: Option<usize>,
    /// Serve Prometheus metrics; with no value, on 127.0.0.1:9791 [default: off]
    #[arg(long, value_name = "[ADDRESS:]PORT", value_parser = values::metrics)]
    #[arg(num_args = 0..=1, default_missing_value = "on")]
    metrics: Option<Metrics>,
    /// Keep a tree here that stands for /sys and /dev, for tools such as node_exporter
    #[arg(long, value_name = "DIR", value_parser = values::directory)]
    sysfs: Option<PathBuf>,
    /// One of error, warn, info, debug and trace [default: info]
    #[arg(long, value_name = "LEVEL", value_parser = values::log_level)]
    log_level: Option<Level>,
    /// Either text or json [default: text]
    #[arg(long, value_name = "FORMAT", value_parser = values::log_format)]
    log_format: Option<LogFormat>,
}

/// The settings in force. They display as a configuration file.
#[derive(Debug, PartialEq)]
pub struct Config {
    pub plane: Settings,
    pub metrics: Option<SocketAddr>,
    pub log_level: Level,
    pub log_format: LogFormat,
}

impl Config {
    /// Combines the flags with the file, if there is one.
    pub fn resolve(flags: Options, path: Option<&Path>) -> Result<Self, String> {
        Ok(Self::merge(flags, path.map(file::read).transpose()?.unwrap_or_default()))
    }

    /// The keys that differ in `other`, of those that a running daemon cannot change.
    pub fn needs_restart_for(&self, other: &Self) -> Vec<&'static str> {
        let keys = [
            ("socket", self.plane.address != other.plane.address),
            ("metrics", self.metrics != other.metrics),
            ("sysfs", self.plane.sysfs != other.plane.sysfs),
            ("log-level", self.log_level != other.log_level),
            ("log-format", self.log_format != other.log_format),
        ];
        keys.into_iter().filter(|(_, differs)| *differs).map(|(key, _)| key).collect()
    }

    fn merge(flags: Options, file: Options) -> Self {
        let defaults = Settings::default();
        let address = flags.socket.or_else(Address::from_env).or(file.socket);
        let socket_buffer = flags.socket_buffer.or(file.socket_buffer);
        Self {
            plane: Settings {
                address: address.unwrap_or(defaults.address),
                devices: if flags.netdev.is_empty() { file.netdev } else { flags.netdev },
                group: flags.group.or(file.group),
                socket_buffer: socket_buffer.unwrap_or(defaults.socket_buffer),
                sysfs: flags.sysfs.or(file.sysfs),
            },
            metrics: flags.metrics.or(file.metrics).and_then(|metrics| metrics.0),
            log_level: flags.log_level.or(file.log_level).unwrap_or(Level::INFO),
            log_format: flags.log_format.or(file.log_format).unwrap_or(LogFormat::Text),
        }
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let devices: Vec<_> = self.plane.devices.iter().map(ToString::to_string).collect();
        writeln!(f, "netdev = {devices:?}")?;
        if let Some(group) = self.plane.group {
            writeln!(f, "group = {group}")?;
        }
        writeln!(f, "socket = {:?}", self.plane.address.to_string())?;
        writeln!(f, "socket-buffer = {}", self.plane.socket_buffer)?;
        writeln!(f, "metrics = {:?}", self.metrics.map_or("off".into(), |at| at.to_string()))?;
        if let Some(directory) = &self.plane.sysfs {
            writeln!(f, "sysfs = {:?}", directory.display().to_string())?;
        }
        writeln!(f, "log-level = {:?}", self.log_level.as_str().to_lowercase())?;
        writeln!(f, "log-format = {:?}", format!("{:?}", self.log_format).to_lowercase())
    }
}
