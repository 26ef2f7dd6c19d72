//! The variables that a lab's programs gain and lose.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use rxe_control::{Address, Client, Ticket};
use rxe_net::Settings;

use super::mounts;

/// These would lead a program to a daemon or a device outside the lab.
const OUTSIDE: [&str; 4] =
    [Address::VARIABLE, Address::PRIVATE_VARIABLE, Client::NETDEV_VARIABLE, Ticket::VARIABLE];
/// Where Open MPI 4 and 5 look for their remote shell.
const REMOTE_SHELLS: [&str; 2] = ["OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"];
/// Where they keep a job's files. These are named by host and process ID, which every lab repeats.
const SESSION_PLACES: [&str; 2] = ["OMPI_MCA_orte_tmpdir_base", "PRTE_MCA_prte_tmpdir_base"];

/// For a host's daemon, which takes no part in its programs' faults and captures.
pub fn disown(daemon: &mut Command) {
    daemon.env_remove(Settings::FAULT_VARIABLE).env_remove(Settings::CAPTURE_VARIABLE);
}

/// For the lab's command, and so for all that it starts.
pub fn furnish(command: &mut Command) {
    for name in OUTSIDE {
        command.env_remove(name);
    }
    command.envs(REMOTE_SHELLS.map(|name| (name, "rxe on")));
    command.envs(SESSION_PLACES.map(|name| (name, mounts::COMMON)));
    command.envs(search_path().map(|path| ("PATH", path)));
}

/// A search path on which `rxe` is this program, unless the present one is such a path.
fn search_path() -> Option<std::ffi::OsString> {
    let this = env::current_exe().ok()?;
    let present = env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
    let mut directories: Vec<PathBuf> = env::split_paths(&present).collect();
    let found = directories.iter().find_map(|directory| directory.join("rxe").canonicalize().ok());
    if found.as_ref() == Some(&this) {
        return None;
    }
    directories.insert(0, this.parent()?.into());
    env::join_paths(directories).ok()
}
