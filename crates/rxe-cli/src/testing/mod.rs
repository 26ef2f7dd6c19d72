//! The test options of `rxe run`, and the verdict on all the processes under them.
//!
//! A command flattens [`Options`] into its own, [begins](Options::begin) a run,
//! [applies](Run::apply) that to its child, and waits for the child in [`Run::conclude`].

pub mod fail;

mod connections;
mod devinfo;
mod failing_call;
mod judge;
mod options;
mod scratch;
mod symbols;
mod verdict;

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow};

use self::judge::Judge;
pub use self::options::Options;
use self::scratch::Scratch;
use self::verdict::Verdict;

/// How often the journal is read.
const TURN: Duration = Duration::from_millis(20);

/// One run under some [`Options`].
pub struct Run<'a> {
    options: &'a Options,
    variables: Vec<(&'static str, std::ffi::OsString)>,
    /// What the processes share, if the options call for a verdict.
    scratch: Option<Scratch>,
    report: Option<(PathBuf, File)>,
}

impl Run<'_> {
    /// Puts a child and its descendants under the options, in any network namespace.
    pub fn apply(&self, command: &mut Command) {
        command.envs(self.variables.iter().cloned());
    }

    /// Whether this process must stay for [`Run::conclude`], and so cannot become the program.
    pub fn has_verdict(&self) -> bool {
        self.scratch.is_some()
    }

    /// Prints findings while `wait` waits for the program's status. Then gives the verdict, and the
    /// status to exit with. It starts a thread, which takes no signals.
    pub fn conclude(self, wait: impl FnOnce() -> io::Result<u8>) -> io::Result<u8> {
        let Some(scratch) = &self.scratch else { return wait() };
        let (mut judge, board) = (Judge::new(scratch.directory())?, scratch.directory().board()?);
        let (status, findings) = thread::scope(|scope| {
            let (running, ended) = mpsc::channel::<()>();
            let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
            let reader = thread::Builder::new().spawn_scoped(scope, move || {
                while ended.recv_timeout(TURN) == Err(RecvTimeoutError::Timeout) {
                    judge.read();
                }
                judge.finish()
            });
            mask.thread_set_mask()?;
            let (reader, status) = (reader?, wait());
            drop(running);
            let findings = reader.join().map_err(|_| io::Error::other("the checker has a bug"))?;
            Ok::<_, io::Error>((status?, findings))
        })?;
        Ok(Verdict::new(self.options, status, findings, &board).give(self.options, self.report))
    }
}
