//! Reaches a daemon, starting this program as the user's private one if need be.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rxe_control::{Client, Error};

/// The hidden subcommand that becomes a private daemon.
pub const SUBCOMMAND: &str = "private-daemon";

/// Connects to a daemon that has a device on each of `netdevs`, or to any if there are none.
///
/// A private daemon stays for as long as this process lives, even if it calls `exec`.
pub fn connect(netdevs: &[String]) -> Result<Client, Error> {
    let daemon = || {
        let mut command = this_program();
        command.arg(SUBCOMMAND);
        command
    };
    let client = Client::connect_or_spawn(daemon, netdevs, drop)?;
    client.keep_daemon_alive()?;
    Ok(client)
}

/// A command that runs `rxe` again.
pub fn this_program() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap_or("/proc/self/exe".into()));
    command.arg0("rxe");
    command
}
