//! A switch between taps that delays, limits, loses and records frames.
//!
//! The kernel's `netem` could do the first three, but many kernels are built without it.

mod capture;
mod forwarder;
mod line;
mod options;

use std::fs::File;
use std::io::{self, PipeWriter};
use std::thread::{self, JoinHandle};

use self::capture::Capture;
use self::forwarder::Forwarder;
pub use self::options::Options;
use super::failure::Step;

/// The thread that forwards frames.
pub struct Switch {
    /// Closing it stops the thread.
    running: PipeWriter,
    thread: JoinHandle<io::Result<()>>,
}

impl Switch {
    /// Joins the hosts' taps, if there are any.
    pub fn start(
        taps: Vec<File>,
        options: &Options,
        capture: Option<Capture>,
    ) -> io::Result<Option<Self>> {
        if taps.is_empty() {
            return Ok(None);
        }
        let (stop, running) = io::pipe()?;
        let forwarder = Forwarder::new(taps, options, capture);
        let thread = thread::Builder::new().spawn(move || forwarder.run(&stop));
        Ok(Some(Self { running, thread: thread.trying_to("start the switch")? }))
    }

    /// Waits until the capture is whole, and tells if anything went wrong.
    pub fn stop(self) -> io::Result<()> {
        drop(self.running);
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("the switch failed")))
    }
}
