//! Writes each finding to the run's journal once, and counts its repeats.

use std::ffi::c_int;
use std::fmt::Arguments;
use std::io;
use std::sync::Mutex;

use rustc_hash::FxHashMap;
use rxe_guest::stderr;

use crate::run::{Board, Directory, Finding, Record};
use crate::trace::Trace;
use crate::{Rule, locked};

const CANCEL_DISABLE: c_int = 1;

#[allow(unsafe_code, reason = "the call is safe, with a reference for its pointer")]
unsafe extern "C" {
    safe fn pthread_setcancelstate(state: c_int, before: &mut c_int) -> c_int;
}

pub(crate) struct Findings {
    pub directory: Directory,
    pub board: Board,
    rules: Vec<Rule>,
    /// The tally of each rule and place. With no place, it is that of the rule's first finding.
    tallies: Mutex<FxHashMap<(Rule, Trace), u32>>,
}

impl Findings {
    pub fn new(directory: Directory, rules: Vec<Rule>) -> io::Result<Self> {
        Ok(Self { board: directory.board()?, directory, rules, tallies: Mutex::default() })
    }

    pub fn wants(&self, rule: Rule) -> bool {
        self.rules.contains(&rule)
    }

    pub fn wants_any(&self) -> bool {
        !self.rules.is_empty()
    }

    /// `site` says what the call at `trace` did, as in "posted".
    #[cold]
    pub fn report(&self, rule: Rule, object: &str, what: Arguments<'_>, site: &str, trace: Trace) {
        if !self.wants(rule) {
            return;
        }
        let (tally, is_new) = locked(&self.tallies, |tallies| {
            let known = tallies.get(&(rule, trace)).copied();
            let tally = known.unwrap_or_else(|| self.board.new_tally());
            tallies.insert((rule, trace), tally);
            tallies.entry((rule, Trace::default())).or_insert(tally);
            (tally, known.is_none())
        });
        self.board.count(rule, tally);
        if is_new {
            self.record(&Record::Finding(Finding {
                rule,
                process: std::process::id(),
                object: object.into(),
                what: what.to_string(),
                site: site.into(),
                frames: trace.frames(),
                tally,
            }));
        }
    }

    /// The board has counted a finding already, so the run fails even if this does.
    pub fn record(&self, record: &Record) {
        // Posts and polls are no cancellation points, and writing a file is one.
        let mut before = 0;
        pthread_setcancelstate(CANCEL_DISABLE, &mut before);
        self.write(record);
        pthread_setcancelstate(before, &mut 0);
    }

    fn write(&self, record: &Record) {
        if let (Err(error), Record::Finding(it)) = (self.directory.append(record), record) {
            let (rule, Finding { object, what, .. }) = (it.rule.name(), it);
            stderr::say(&format!("rxe: check: {rule}: {object}: {what} (not recorded: {error})\n"));
        }
    }
}
