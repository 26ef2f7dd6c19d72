//! How a private daemon knows that something which `rxe run` started is still alive.
//!
//! Such a process may have detached, changed user, closed its descriptors and overwritten its
//! environment, and may not have connected yet. It still has the resource limits that it inherited,
//! and anybody can read those. So the mark is a value of the soft `RLIMIT_LOCKS`, a limit that Linux
//! has not enforced since 2.4.

use std::fs;
use std::path::Path;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

/// Tells one daemon's programs from all other processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark(u32);

impl Mark {
    /// As a limit it is very large, and yet fits a signed 32-bit number.
    #[cfg(feature = "plane")]
    pub(crate) fn new(random: u64) -> Self {
        Self(1 << 30 | random as u32 >> 2)
    }

    /// Marks this process and all that it will start, unless the hard limit is in the way.
    pub fn bear(self) {
        let hard = getrlimit(Resource::RLIMIT_LOCKS).map_or(0, |(_, hard)| hard);
        _ = setrlimit(Resource::RLIMIT_LOCKS, self.0 as _, hard);
    }

    /// Whether any living process has it.
    pub fn is_borne(self) -> bool {
        let text = self.0.to_string();
        let search = || {
            let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
            processes.map(|entry| entry.path()).any(|process| {
                soft_limit(&process).is_some_and(|soft| soft == text) && is_alive(&process)
            })
        };
        // One search can miss a process that forks and exits meanwhile.
        search() || search()
    }
}

fn soft_limit(process: &Path) -> Option<String> {
    let limits = fs::read_to_string(process.join("limits")).ok()?;
    Some(limits.split_once("Max file locks")?.1.split_whitespace().next()?.into())
}

/// A zombie keeps its limits. But a process also looks like one if only its first thread has ended.
fn is_alive(process: &Path) -> bool {
    let status = fs::read(process.join("status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    !(status.contains("\nState:\tZ") && status.contains("\nThreads:\t1\n"))
}
