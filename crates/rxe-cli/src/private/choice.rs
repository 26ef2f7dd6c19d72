//! Which daemon to use, and when to start one.
//!
//! A private daemon cannot leave the PID namespace of the run that started it, nor always lift that
//! run's limits. A run that would suffer from either starts a second one.

use std::thread;
use std::time::{Duration, Instant};

use rxe_control::plane::{is_cramped, start_private};
use rxe_control::{Address, Client, Error};

use super::{Daemon, SUBCOMMAND, this_program};
use crate::explain;

const CRAMPED: &str = "is held to the low ulimit of the run that started it";

enum Choice {
    Use(Daemon),
    /// Where to start one, and the flaw of any that was passed over.
    Start(Address, Option<&'static str>),
}

pub fn find_or_start(netdevs: &[String]) -> Result<Daemon, Error> {
    let deadline = Instant::now() + Duration::from_secs(5);
    loop {
        let (address, flaw) = match choose(netdevs)? {
            Choice::Use(daemon) => return Ok(daemon),
            Choice::Start(address, _) if Instant::now() > deadline => {
                return Err(Error::NoDaemon(address));
            }
            Choice::Start(address, flaw) => (address, flaw),
        };
        let mut daemon = this_program();
        daemon.arg(SUBCOMMAND);
        match start_private(daemon, &address) {
            // Its owner is between `bind` and `listen`, or is just exiting.
            Err(Error::AlreadyRunning(_)) => thread::sleep(Duration::from_millis(5)),
            Err(error) => return Err(error),
            Ok(()) => flaw.into_iter().for_each(|flaw| {
                explain(format_args!(
                    "the private daemon {flaw}, so this run starts another: for its programs to \
                     reach the first one's, run rxe-daemon"
                ));
            }),
        }
    }
}

fn choose(netdevs: &[String]) -> Result<Choice, Error> {
    if let Some(address) = Address::from_env() {
        return Ok(reach(&address)?.map_or(Choice::Start(address, None), Choice::Use));
    }
    match reach(&Address::service()) {
        // A stranger who takes the service's name must not keep a user from a private daemon.
        Ok(None) | Err(Error::Untrusted { .. }) => choose_private(netdevs),
        Ok(Some(service)) => Ok(Choice::Use(service)),
        Err(error) => Err(error),
    }
}

fn choose_private(netdevs: &[String]) -> Result<Choice, Error> {
    let (first, second) = (Address::private(), Address::second_private());
    let (mut fit, mut passed_over, mut vacant) = (None, None, &second);
    let mut second_is_taken = None;
    for address in Address::all_private() {
        let daemon = match reach(&address) {
            Ok(Some(daemon)) => daemon,
            Ok(None) if address == first => {
                vacant = &first;
                continue;
            }
            // Runs that only come to look at it can use up its few descriptors.
            Err(Error::Refused(why)) if why.errno() == nix::libc::EMFILE && address != second => {
                passed_over = Some(CRAMPED);
                continue;
            }
            Err(error) if !error.is_distrust() => return Err(error),
            Err(error) if address == second => {
                second_is_taken = Some(error);
                continue;
            }
            _ => continue,
        };
        // There is no third address to turn to.
        let flaw = flaw(&daemon).filter(|_| address != second);
        // An interface has one port 4791, so a daemon that holds it is the only way there.
        let devices = daemon.client.devices().unwrap_or_default();
        if let Some(held) = devices.iter().find(|d| netdevs.contains(&d.netdev)) {
            if let Some(flaw) = flaw {
                let device = &held.name;
                explain(format_args!(
                    "the private daemon that has {device} {flaw}: run rxe-daemon"
                ));
            }
            return Ok(Choice::Use(daemon));
        }
        match flaw {
            None => fit = fit.or(Some(daemon)),
            Some(_) => passed_over = flaw,
        }
    }
    match (fit, second_is_taken) {
        (Some(daemon), _) => Ok(Choice::Use(daemon)),
        (None, Some(error)) if *vacant == second => Err(error),
        (None, _) => Ok(Choice::Start(vacant.clone(), passed_over)),
    }
}

/// The daemon at `address`, unless there is none or it is just exiting.
fn reach(address: &Address) -> Result<Option<Daemon>, Error> {
    match Client::connect_to(address, drop).and_then(Daemon::new) {
        Err(Error::NoDaemon(_) | Error::Gone) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Why this run should not depend on a private daemon.
fn flaw(daemon: &Daemon) -> Option<&'static str> {
    let standing = daemon.standing?;
    if !standing.encloses {
        Some("is in another PID namespace, and ends with it")
    } else if standing.cramped && !is_cramped() {
        Some(CRAMPED)
    } else {
        None
    }
}
