//! `rxe link`: adds, removes and lists the devices of a running daemon.

use clap::Subcommand;
use clap::error::ErrorKind;
use rxe_control::{Client, Error, Escaped, Refusal};

use super::status::report::Device;
use super::{print, print_json};

const EXAMPLES: &str = "\
Examples:
  rxe link add rxe0 --netdev eth0
  rxe link add rxe0 type rxe netdev eth0    The same, as `rdma link` spells it
  rxe link del rxe0

Changes last until the daemon stops; its configuration file makes them permanent.
Exit status: 0 on success, 1 if the daemon refuses, 2 for bad usage, 3 if no daemon is running.";

/// Add, delete or show the devices of a running daemon
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Offer a device on a network interface, which opens UDP port 4791 there
    Add {
        /// The device's name, such as rxe0
        name: String,
        /// The network interface
        #[arg(long, value_name = "IF")]
        netdev: Option<String>,
        /// In place of --netdev: [type rxe] netdev IF
        #[arg(value_name = "WORDS")]
        words: Vec<String>,
    },
    /// Remove a device. Programs that use it get a fatal event
    #[command(visible_aliases = ["delete", "remove"])]
    Del {
        /// The device's name
        name: String,
    },
    /// List the devices
    #[command(visible_aliases = ["list", "ls"])]
    Show {
        /// Only this device
        name: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl Args {
    pub fn run(self) -> Result<(), Error> {
        match self.action.unwrap_or(Action::Show { name: None, json: false }) {
            Action::Add { name, netdev, words } => {
                let netdev = choose_netdev(netdev.as_deref(), &words).unwrap_or_else(|problem| {
                    clap::Error::raw(ErrorKind::InvalidValue, format!("{problem}\n")).exit()
                });
                Client::connect(drop)?.add_device(Some(&name), netdev).map(drop)
            }
            Action::Del { name } => Client::connect(drop)?.remove_device(without_port(&name)),
            Action::Show { name, json } => show(name.as_deref().map(without_port), json),
        }
    }
}

/// `rdma link` calls a device's one port "rxe0/1".
fn without_port(name: &str) -> &str {
    name.strip_suffix("/1").unwrap_or(name)
}

fn choose_netdev<'a>(flag: Option<&'a str>, words: &'a [String]) -> Result<&'a str, String> {
    const USAGE: &str = "use `rxe link add NAME --netdev IF`";
    let mut netdev = flag;
    for pair in words.chunks(2) {
        match (pair[0].as_str(), pair.get(1).map(String::as_str)) {
            ("type", Some("rxe")) => {}
            ("type", Some(other)) => {
                return Err(format!("the only type is rxe, not '{}'", Escaped(other)));
            }
            ("netdev", Some(name)) if netdev.is_none() => netdev = Some(name),
            (word, _) => return Err(format!("unexpected '{}': {USAGE}", Escaped(word))),
        }
    }
    netdev.ok_or(format!("no interface was given: {USAGE}"))
}

fn show(name: Option<&str>, json: bool) -> Result<(), Error> {
    let mut devices: Vec<Device> =
        Client::connect(drop)?.devices()?.iter().map(Device::from).collect();
    devices.retain(|device| name.is_none_or(|name| device.name == name));
    if name.is_some() && devices.is_empty() {
        return Err(Refusal::UnknownDevice.into());
    }
    if json {
        return print_json(&devices);
    }
    devices.iter().try_for_each(|Device { name, state, mtu, netdev, .. }| {
        print(&format!("link {name}/1 state {state} mtu {mtu} netdev {}\n", Escaped(netdev)))
    })
}
