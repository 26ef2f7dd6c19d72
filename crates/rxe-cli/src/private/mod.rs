//! Reaches a daemon, starting this program as the user's private one if need be.

mod choice;
mod devices;

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rxe_control::plane::DeviceSettings;
use rxe_control::{Client, Error, Standing};

/// The hidden subcommand that becomes a private daemon.
pub const SUBCOMMAND: &str = "private-daemon";

/// A daemon that this process has reached.
pub struct Daemon {
    pub client: Client,
    /// A daemon of the first release has none.
    pub standing: Option<Standing>,
}

impl Daemon {
    fn new(client: Client) -> Result<Self, Error> {
        Ok(Self { standing: client.standing()?, client })
    }
}

/// Connects to a daemon that has the `wanted` devices, or to any if there are none. With a time to
/// `wait`, or one in the environment, only the service will do.
///
/// A private daemon stays for as long as this process lives, even if it calls `exec`.
pub fn connect(wanted: &[DeviceSettings], wait: Option<Duration>) -> Result<Daemon, Error> {
    let netdevs: Vec<_> = wanted.iter().map(|device| device.netdev.clone()).collect();
    let daemon = match wait.map_or_else(Client::patience, |limit| Ok(Some(limit)))? {
        Some(limit) => Daemon::new(Client::await_service(limit, &netdevs, drop)?)?,
        None => choice::find_or_start(&netdevs)?,
    };
    devices::ensure(&daemon, wanted)?;
    daemon.client.keep_daemon_alive()?;
    Ok(daemon)
}

/// A command that runs `rxe` again.
pub fn this_program() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap_or("/proc/self/exe".into()));
    command.arg0("rxe");
    command
}
