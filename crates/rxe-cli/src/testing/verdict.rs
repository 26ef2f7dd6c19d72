//! What is said, written and returned when the program has ended.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use rxe_check::run::Board;
use rxe_core::counters::Counter;
use serde::Serialize;

use super::Options;
use super::judge::Finding;
use crate::say;

/// The exit status when the program succeeded, but had a finding or moved too few bytes.
const FAILED: u8 = 123;
/// The same when the report could not be written.
const UNREPORTED: u8 = 125;

#[derive(Serialize)]
pub struct Verdict {
    status: u8,
    program_status: u8,
    findings: Vec<Finding>,
    traffic: BTreeMap<&'static str, u64>,
    too_few_bytes: bool,
    failed_calls: u64,
}

impl Verdict {
    pub fn new(
        options: &Options,
        program_status: u8,
        findings: Vec<Finding>,
        board: &Board,
    ) -> Self {
        let traffic = board.traffic().into_iter().map(|(it, total)| (it.name(), total)).collect();
        let failed_calls = board.failed_calls();
        let mut verdict = Self {
            status: program_status,
            program_status,
            findings,
            traffic,
            too_few_bytes: false,
            failed_calls,
        };
        verdict.too_few_bytes = Some(verdict.moved()) < options.min_bytes;
        let has_errors = board.has_errors() || verdict.findings.iter().any(|it| !it.warning);
        if program_status == 0 && (has_errors || verdict.too_few_bytes) {
            verdict.status = FAILED;
        }
        verdict
    }

    fn total(&self, counter: Counter) -> u64 {
        self.traffic.get(counter.name()).copied().unwrap_or(0)
    }

    /// With both ends in the run, each byte is both sent and received.
    fn moved(&self) -> u64 {
        self.total(Counter::BytesSent).max(self.total(Counter::BytesReceived))
    }

    /// Returns the status to exit with.
    pub fn give(&self, options: &Options, report: Option<(PathBuf, File)>) -> u8 {
        self.count_findings();
        if options.fails_calls() && self.failed_calls == 0 {
            say(format_args!("rxe: no process made the call that --fail-call names"));
        }
        if options.summary {
            use Counter::*;
            let [sent, out, received, inward, resends, errors] =
                [BytesSent, PacketsSent, BytesReceived, PacketsReceived, Resends, QpErrors]
                    .map(|it| self.total(it));
            say(format_args!(
                "rxe: traffic: {sent} bytes sent in {out} packets, {received} bytes received in \
                 {inward} packets, {resends} resends, {errors} queue pair errors"
            ));
        }
        if let (true, Some(least), moved) = (self.too_few_bytes, options.min_bytes, self.moved()) {
            say(format_args!(
                "rxe: {moved} bytes went over RDMA, and --min-bytes asks for {least}: has the \
                 program chosen another transport?"
            ));
        }
        let Some((path, mut file)) = report else { return self.status };
        let text = serde_json::to_string_pretty(self).map_err(io::Error::from);
        text.and_then(|text| writeln!(file, "{text}")).map_or_else(
            |error| {
                say(format_args!("rxe: cannot write {}: {error}", path.display()));
                if self.status == 0 { UNREPORTED } else { self.status }
            },
            |()| self.status,
        )
    }

    fn count_findings(&self) {
        let mut counts = BTreeMap::<_, u64>::new();
        for finding in &self.findings {
            *counts.entry((finding.warning, finding.rule)).or_default() += finding.count;
        }
        let describe = |((warning, rule), count): ((bool, &str), u64)| {
            format!("{count} {rule}{}", if warning { " (warning)" } else { "" })
        };
        if !counts.is_empty() {
            let counts: Vec<_> = counts.into_iter().map(describe).collect();
            say(format_args!("rxe: check: in all: {}", counts.join(", ")));
        }
    }
}
