//! Errors that say which step failed.

use std::fmt::Display;
use std::io;

pub trait Step<T> {
    /// Names the action in the error, and keeps its kind.
    fn trying_to(self, action: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn trying_to(self, action: impl Display) -> io::Result<T> {
        let named = |e: io::Error| io::Error::new(e.kind(), format!("cannot {action}: {e}"));
        self.map_err(Into::into).map_err(named)
    }
}
