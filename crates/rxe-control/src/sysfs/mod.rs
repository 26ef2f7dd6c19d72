//! The view: a tree of real files that stands for `/sys/class/infiniband` and `/dev/infiniband`.
//!
//! Each user has one for each daemon, in memory. A program on our libraries brings it up to date as
//! it looks, which needs nothing of the daemon but a report. The daemon also keeps its own user's
//! up to date, for the programs that our libraries cannot reach.

mod counters;
mod directory;
mod layout;
mod places;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

pub use self::counters::hardware_counters;
#[cfg(feature = "plane")]
pub(crate) use self::directory::Directory;
#[cfg(feature = "plane")]
pub(crate) use self::places::REFRESH_AT_LEAST;
pub(crate) use self::places::update_usual;
use crate::{Address, Error, Refusal, Visit};

/// The environment variable that names the view, and without which programs see the real `/sys`.
pub const VARIABLE: &str = "RXE_SYSFS";
/// A value for it that leaves each program to find a place for its own.
pub const UNWRITTEN: &str = "/nonexistent/live-view";
/// How long to wait for another process that is writing. After that, what it wrote must do.
const TURN: Duration = Duration::from_secs(2);

/// Brings this user's view of a daemon up to date, and returns its root. With no `daemon`, that is
/// the one which a client would find. While the daemon does not answer, the view stays as it is.
pub fn refresh(daemon: Option<&Address>) -> io::Result<PathBuf> {
    let (address, first) = Visit::at(daemon);
    let visit = || Visit::at(daemon).1;
    // A daemon that was stopped while it was writing would keep its turn.
    let is_silent = matches!(first, Err(Error::Stopped { .. } | Error::Unresponsive));
    let turn = if is_silent { Duration::ZERO } else { TURN };
    let mut first = Some(first).filter(|first| !matches!(first, Err(Error::NoDaemon(_))));
    // A daemon that has started since may have written the view, so its absence is checked again.
    let devices = || match first.take().unwrap_or_else(visit).and_then(|v| v.devices()) {
        Ok(devices) => Some(devices),
        Err(Error::NoDaemon(_) | Error::Untrusted { .. }) => Some(Vec::new()),
        Err(Error::Refused(Refusal::NotAdmitted { .. })) => Some(Vec::new()),
        Err(_) => None,
    };
    Ok(update_usual(&address, turn, devices)?.0.root)
}
