//! The options, and the plan that they make.

use std::error::Error;
use std::fs::File;
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use rxe_check::Rule;
use rxe_check::run::{Directory, FailingCall, Plan};
use rxe_net::{Faults, Settings};

use super::scratch::Scratch;
use super::{Run, devinfo, failing_call};
use crate::carrier;

/// What a test may ask of a run.
#[derive(clap::Args, Default)]
#[group(skip)]
#[command(next_help_heading = "Test options")]
pub struct Options {
    /// Report the mistakes that an adapter would not forgive, and fail if there are any
    #[arg(long)]
    check: bool,

    /// Switch these rules of --check off
    #[arg(long, value_name = "RULE,...", value_delimiter = ',', requires = "check")]
    #[arg(value_parser = rule_parser())]
    skip: Vec<Rule>,

    /// Have the limits of the adapter whose `ibv_devinfo -v` this file holds, and obey `ulimit -l`
    #[arg(long, value_name = "FILE")]
    limits: Option<PathBuf>,

    /// Take this device of that file [default: the lowest limits of them all]
    #[arg(long, value_name = "NAME", requires = "limits")]
    limits_of: Option<String>,

    /// Fail each process's Nth call of a verb, or with N+ all from there on: ibv_reg_mr:3=ENOMEM
    #[arg(long, value_name = "VERB:N=ERROR", value_parser = failing_call::parse)]
    fail_call: Vec<FailingCall>,

    /// Damage outgoing packets: loss=1%,reorder=0.5%,duplicate=0.1%,delay=2ms,seed=7
    #[arg(long, value_name = "SPEC")]
    fault: Option<Faults>,

    /// Let `rxe fail` break queue pairs, the port and packets while the program runs
    #[arg(long)]
    breakable: bool,

    /// What carries packets within a host; --pcap, --fault and --breakable imply udp [default: auto]
    #[arg(long)]
    carrier: Option<carrier::Choice>,

    /// Say at the end how much went over RDMA
    #[arg(long)]
    pub(super) summary: bool,

    /// Fail unless this much was sent, or received, over RDMA: 4096, 64K, 10M or 1G
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    pub(super) min_bytes: Option<u64>,

    /// Write the findings, the traffic and the verdict to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

impl Options {
    /// Reads the files that the options name, and makes those of the run.
    pub fn begin(&self) -> Result<Run<'_>, Box<dyn Error>> {
        self.begin_in(&std::env::temp_dir())
    }

    /// The same, with the run's directory in `parent`.
    pub fn begin_in(&self, parent: &Path) -> Result<Run<'_>, Box<dyn Error>> {
        let limits =
            self.limits.as_ref().map(|path| devinfo::read(path, self.limits_of.as_deref()));
        let is_wanted = |rule: &Rule| self.check && !self.skip.contains(rule);
        let plan = Plan {
            rules: Rule::ALL.iter().copied().filter(is_wanted).collect(),
            limits: limits.transpose()?,
            failing_calls: self.fail_call.clone(),
            takes_orders: self.breakable,
        };
        let create = |path: &PathBuf| match File::create(path) {
            Ok(file) => Ok((path.clone(), file)),
            Err(error) => Err(format!("cannot write {}: {error}", path.display())),
        };
        let report = self.report.as_ref().map(create).transpose()?;
        let has_plan = self.check || self.limits.is_some() || self.fails_calls() || self.breakable;
        let is_watched = has_plan || self.summary || self.min_bytes.is_some() || report.is_some();
        let scratch = is_watched.then(|| Scratch::new(parent, &plan)).transpose()?;
        if is_watched && std::env::var_os(Directory::VARIABLE).is_some_and(|it| !it.is_empty()) {
            crate::explain(format_args!(
                "these test options replace those of the run around this one, which will not see the program"
            ));
        }

        let carrier = if self.breakable { Some(carrier::Choice::Udp) } else { self.carrier };
        let variables = [
            carrier.map(|carrier| (Settings::CARRIER_VARIABLE, carrier.name().into())),
            self.fault.map(|faults| (Settings::FAULT_VARIABLE, faults.to_string().into())),
            scratch.as_ref().map(|it| (Directory::VARIABLE, it.directory().path().into())),
        ];
        Ok(Run {
            options: self,
            variables: variables.into_iter().flatten().collect(),
            scratch,
            report,
        })
    }

    pub(super) fn fails_calls(&self) -> bool {
        !self.fail_call.is_empty()
    }
}

fn rule_parser() -> impl TypedValueParser<Value = Rule> {
    let names = Rule::ALL.iter().map(|rule| PossibleValue::new(rule.name()).help(rule.mistake()));
    PossibleValuesParser::new(names).try_map(|name| {
        Rule::ALL.iter().copied().find(|rule| rule.name() == name).ok_or("no such rule")
    })
}

fn parse_bytes(text: &str) -> Result<u64, &'static str> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.trim_start().to_ascii_uppercase();
    let power = ["", "K", "M", "G", "T"].iter().position(|prefix| {
        ["", "B", "IB"].iter().any(|suffix| unit == format!("{prefix}{suffix}"))
    });
    let bytes = number.parse::<u64>().ok().zip(power);
    (bytes.and_then(|(number, power)| number.checked_mul(1 << (10 * power))))
        .ok_or("expected a whole number, perhaps with K, M, G or T for a power of 1024")
}

#[test]
fn byte_counts_take_binary_units() {
    let good = ["400", "64k", "10 MiB", "1GB"].map(parse_bytes);
    assert_eq!(good, [400, 64 << 10, 10 << 20, 1 << 30].map(Ok));
    assert!(["", "1.5M", "-1", "M", "99999999999T"].iter().all(|bad| parse_bytes(bad).is_err()));
}
