//! Showing text that another process or host chose.

use std::fmt::{self, Write};

/// Displays text with control and other unprintable characters escaped, so that it can neither
/// drive a terminal nor forge a line of a log.
#[derive(Clone, Copy, Debug)]
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '"' | '\'' => f.write_char(c),
            _ => c.escape_debug().fmt(f),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_line_breaks_and_direction_overrides_are_defused() {
        let shown = Escaped("é'\x1b[2J\n\u{202e}").to_string();
        assert_eq!(shown, r"é'\u{1b}[2J\n\u{202e}");
    }
}
