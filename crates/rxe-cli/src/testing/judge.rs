//! Reads the journal, and prints each finding the first time that any process makes it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};

use rxe_check::Rule;
use rxe_check::run::{self, Board, Directory, Record};
use serde::Serialize;

use super::connections::Connections;
use super::symbols::{Place, Symbols};
use crate::say;

/// A mistake at one place, as it was first made.
#[derive(Serialize)]
pub struct Finding {
    pub rule: &'static str,
    pub warning: bool,
    /// How often it was made, by all processes.
    pub count: u64,
    process: u32,
    object: String,
    what: String,
    adapter: &'static str,
    site: String,
    stack: Vec<Place>,
    #[serde(skip)]
    tallies: Vec<u32>,
}

pub struct Judge {
    rules: Vec<Rule>,
    journal: File,
    board: Board,
    /// The start of a record that is being written.
    unread: Vec<u8>,
    connections: Connections,
    symbols: Symbols,
    findings: Vec<Finding>,
    /// Where in `findings` each rule and place is.
    known: HashMap<(Rule, Option<Place>), usize>,
}

impl Judge {
    pub fn new(directory: &Directory) -> io::Result<Self> {
        Ok(Self {
            rules: directory.plan()?.rules,
            journal: directory.journal()?,
            board: directory.board()?,
            unread: Vec::new(),
            connections: Connections::default(),
            symbols: Symbols::default(),
            findings: Vec::new(),
            known: HashMap::new(),
        })
    }

    /// Hears what is new.
    pub fn read(&mut self) {
        _ = self.journal.read_to_end(&mut self.unread);
        let whole = self.unread.iter().rposition(|&byte| byte == 0).map_or(0, |last| last + 1);
        let mut bytes: Vec<u8> = self.unread.drain(..whole).collect();
        for record in bytes.split_inclusive_mut(|&byte| byte == 0).filter_map(Record::decode) {
            let findings = match record {
                Record::Finding(finding) => vec![finding],
                Record::Sends(half) => self.connections.sends(half),
                Record::Receives(half) => self.connections.receives(half),
                Record::Parted { own, peer } => {
                    self.connections.parted(own, peer);
                    continue;
                }
            };
            findings.into_iter().for_each(|finding| self.hear(finding));
        }
    }

    pub fn finish(mut self) -> Vec<Finding> {
        self.read();
        for finding in &mut self.findings {
            finding.count = finding.tallies.iter().map(|&tally| self.board.tally(tally)).sum();
        }
        self.findings
    }

    fn hear(&mut self, heard: run::Finding) {
        let run::Finding { rule, process, object, what, site, frames, tally } = heard;
        if !self.rules.contains(&rule) {
            return;
        }
        let stack = self.symbols.resolve(&frames);
        let index = *self.known.entry((rule, stack.first().cloned())).or_insert_with(|| {
            let (name, warning, adapter) = (rule.name(), rule.is_warning(), rule.consequence());
            let level = if warning { "warning: " } else { "" };
            let place = stack.first().map(|place| format!("; {site} {place}")).unwrap_or_default();
            say(format_args!(
                "rxe: check: {level}{name}: {object}: {what}{place} (process {process}). {adapter}."
            ));
            let (rule, count, tallies) = (name, 0, Vec::new());
            self.findings.push(Finding {
                rule,
                warning,
                count,
                process,
                object,
                what,
                adapter,
                site,
                stack,
                tallies,
            });
            self.findings.len() - 1
        });
        self.findings[index].tallies.push(tally);
    }
}
