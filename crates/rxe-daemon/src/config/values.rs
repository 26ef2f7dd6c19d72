//! Parses each setting's value, the same way for a flag and for a key.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use nix::unistd::Group;
use rxe_control::Address;
use tracing::Level;

const METRICS_PORT: u16 = 9791;

/// How log lines are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

/// Where to serve metrics, if anywhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metrics(pub Option<SocketAddr>);

pub fn group(text: &str) -> Result<u32, String> {
    match Group::from_name(text) {
        Ok(Some(group)) => Ok(group.gid.as_raw()),
        _ => text.parse().map_err(|_| "there is no such group: `groupadd` makes one".into()),
    }
}

pub fn socket(text: &str) -> Result<Address, String> {
    // A socket address has room for 108 bytes, with the terminator.
    if text.trim_start_matches('@').is_empty() || text.len() > 107 {
        return Err("expected @NAME or a path, of at most 107 bytes".into());
    }
    let Ok(address) = text.parse();
    Ok(address)
}

pub fn directory(text: &str) -> Result<PathBuf, String> {
    std::path::absolute(text).map_err(|_| "expected a directory, such as /run/rxe/view".into())
}

pub fn size(text: &str) -> Result<usize, String> {
    rxe_control::parse_size(text)
        .filter(|bytes| (16 << 10..=512 << 20).contains(bytes))
        .ok_or("expected a whole number of bytes, KiB or MiB from 16KiB to 512MiB".into())
}

pub fn metrics(text: &str) -> Result<Metrics, String> {
    let local = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let address = match &*text.to_lowercase() {
        "off" | "false" => return Ok(Metrics(None)),
        "on" | "true" => Some(local(METRICS_PORT)),
        text => {
            let port = text.strip_prefix("localhost:").unwrap_or(text);
            port.parse().map(local).ok().or(text.parse().ok())
        }
    };
    match address {
        Some(address) if address.port() != 0 => Ok(Metrics(Some(address))),
        _ => Err("expected on, off, a port, or an address and port such as 0.0.0.0:9791".into()),
    }
}

pub fn log_level(text: &str) -> Result<Level, String> {
    let (names, levels) = (
        ["error", "warn", "info", "debug", "trace"],
        [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE],
    );
    choose(text, &names).map(|index| levels[index])
}

pub fn log_format(text: &str) -> Result<LogFormat, String> {
    choose(text, &["text", "json"]).map(|index| [LogFormat::Text, LogFormat::Json][index])
}

/// The place of `word` among `choices`, or a suggestion.
pub fn choose(word: &str, choices: &[&str]) -> Result<usize, String> {
    let word = word.to_lowercase();
    choices.iter().position(|&choice| choice == word).ok_or_else(|| {
        let scored = choices.iter().map(|choice| (strsim::jaro(&word, choice), choice));
        match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((0.75.., nearest)) => format!("did you mean \"{nearest}\"?"),
            _ => format!("expected one of {}", choices.join(", ")),
        }
    })
}
