//! One line of progress, on a terminal only. It is drawn between measurements, never during one.

use std::fmt::Arguments;
use std::io::{self, IsTerminal, Write};

const WIDTH: usize = 40;

pub(super) struct Progress {
    shown: bool,
    done: usize,
    steps: usize,
}

impl Progress {
    pub(super) fn new(steps: usize) -> Self {
        Self { shown: io::stderr().is_terminal(), done: 0, steps }
    }

    pub(super) fn step(&mut self, doing: Arguments<'_>) {
        self.draw(&format!("[{:steps$}] {doing}", "=".repeat(self.done), steps = self.steps));
        self.done += 1;
    }

    fn draw(&self, line: &str) {
        if self.shown {
            _ = write!(io::stderr(), "\r{line:WIDTH$}\r");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.draw("");
    }
}
