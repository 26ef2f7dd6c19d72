//! Which faults to inject, and how that is written.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

const MAX_DELAY: Duration = Duration::from_secs(10);

/// Damage to do to the packets that a process sends, written as in
/// `loss=1%,reorder=0.5%,duplicate=0.1%,delay=2ms,seed=7`.
///
/// Every part is optional. `loss`, `reorder` and `duplicate` are each packet's chance, as a
/// percentage or a fraction. A reordered packet changes places with the next. `delay` applies to
/// all packets, and is at most 10 s. The same `seed` picks the same packets; without one, every run
/// differs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    pub(super) loss: f64,
    pub(super) reorder: f64,
    pub(super) duplicate: f64,
    pub(super) delay: Duration,
    pub(super) seed: Option<u64>,
}

/// Why some text does not describe [`Faults`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad fault {part:?}: {advice}")]
pub struct FaultsError {
    part: String,
    advice: &'static str,
}

impl Faults {
    fn set(&mut self, name: &str, value: &str) -> Result<(), &'static str> {
        match name {
            "loss" => self.loss = parse_chance(value)?,
            "reorder" => self.reorder = parse_chance(value)?,
            "duplicate" => self.duplicate = parse_chance(value)?,
            "delay" => self.delay = parse_delay(value)?,
            "seed" => self.seed = Some(value.parse().map_err(|_| "expected a whole number")?),
            _ => return Err("expected loss, reorder, duplicate, delay or seed"),
        }
        Ok(())
    }
}

impl FromStr for Faults {
    type Err = FaultsError;

    fn from_str(text: &str) -> Result<Self, FaultsError> {
        let mut faults = Self::default();
        let mut seen = Vec::new();
        for part in text.split(',').map(str::trim) {
            let error = |advice| FaultsError { part: part.to_owned(), advice };
            let (name, value) = part
                .split_once('=')
                .ok_or_else(|| error("expected NAME=VALUE, such as loss=1%"))?;
            let name = name.trim_end();
            if seen.contains(&name) {
                return Err(error("it is given twice"));
            }
            seen.push(name);
            faults.set(name, value.trim_start()).map_err(error)?;
        }
        Ok(faults)
    }
}

impl fmt::Display for Faults {
    /// Writes text that parses to the same faults.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { loss, reorder, duplicate, delay, seed } = self;
        write!(f, "loss={loss:?},reorder={reorder:?},duplicate={duplicate:?},delay={delay:?}")?;
        seed.map_or(Ok(()), |seed| write!(f, ",seed={seed}"))
    }
}

/// Parses a percentage or a fraction.
pub fn parse_chance(text: &str) -> Result<f64, &'static str> {
    let chance = match text.strip_suffix('%') {
        Some(percent) => percent.trim_end().parse().ok().map(|percent: f64| percent / 100.0),
        // A bare 1 is more often meant as 1% than as everything.
        None if text == "1" => return Err("write 1% or 100%"),
        None => text.parse().ok(),
    };
    chance.filter(|chance| (0.0..=1.0).contains(chance)).ok_or("expected a chance from 0% to 100%")
}

/// Parses a time with its unit.
pub fn parse_delay(text: &str) -> Result<Duration, &'static str> {
    delay(text).ok_or("expected up to 10s, such as 50us or 2ms")
}

fn delay(text: &str) -> Option<Duration> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let per_second = match &text[number.len()..] {
        "ns" => 1e9,
        "us" | "µs" => 1e6,
        "ms" => 1e3,
        "s" => 1.0,
        "" if number == "0" => 1.0,
        _ => return None,
    };
    let seconds = number.trim_end().parse::<f64>().ok()? / per_second;
    Duration::try_from_secs_f64(seconds).ok().filter(|&delay| delay <= MAX_DELAY)
}
