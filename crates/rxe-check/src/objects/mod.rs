//! The lives of the objects that a program holds, by the addresses of their C structures.

mod graveyard;
mod pinning;

use std::any::Any;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use self::graveyard::Graveyard;
use crate::findings::Findings;
use crate::trace::Trace;
use crate::{Rule, locked, patiently, verb};

/// The objects that a process has, and those that it destroyed last.
pub struct Objects {
    findings: Arc<Findings>,
    living: Mutex<Living>,
    graveyard: Graveyard,
}

#[derive(Default)]
struct Living {
    objects: FxHashMap<usize, Life>,
    /// How many there are of each kind.
    counts: FxHashMap<&'static str, u64>,
    /// The bytes that an adapter would have locked for them.
    pinned: u64,
}

struct Life {
    kind: &'static str,
    /// Where it was made, if the program must destroy it.
    made: Option<Trace>,
    pinned: u64,
}

impl Objects {
    pub(crate) fn new(findings: Arc<Findings>) -> Self {
        Self { findings, living: Mutex::default(), graveyard: Graveyard::default() }
    }

    /// Notes a new object. Unless it `is_owed`, the library keeps it for itself.
    pub fn born(&self, kind: &'static str, address: usize, is_owed: bool) {
        let made = (is_owed && self.findings.wants(Rule::Leak)).then(Trace::here);
        self.graveyard.raise(address);
        locked(&self.living, |living| {
            if living.objects.insert(address, Life { kind, made, pinned: 0 }).is_none() {
                *living.counts.entry(kind).or_default() += 1;
            }
        });
    }

    /// Notes that an object has been destroyed. For as long as it is remembered, `remains` keeps its
    /// address from being used again and its C structure readable.
    pub fn died(&self, kind: &'static str, address: usize, remains: Box<dyn Any + Send>) {
        locked(&self.living, |living| {
            if let Some(life) = living.objects.remove(&address) {
                living.counts.entry(life.kind).and_modify(|count| *count -= 1);
                living.pinned -= life.pinned;
            }
        });
        if self.findings.wants_any() {
            self.graveyard.bury(address, kind, remains);
        }
    }

    /// Reports it if an object that is being destroyed has outlived its `parent`.
    pub fn check_parent(&self, kind: &'static str, address: usize, parent: usize) {
        if let Some(parent) = self.graveyard.kind_at(parent) {
            let (object, verb) = (format!("{kind} {address:#x}"), verb::current());
            let what = format_args!("{verb} comes after its {parent} was destroyed");
            self.findings.report(Rule::DestroyOrder, &object, what, "called", Trace::here());
        }
    }

    /// Whether an object that the program passes has been destroyed, which is then reported.
    pub fn is_dead(&self, address: usize) -> bool {
        let Some(kind) = self.graveyard.kind_at(address) else { return false };
        let rule = if verb::is_destroying() { Rule::DoubleDestroy } else { Rule::UseAfterDestroy };
        let (object, verb) = (format!("{kind} {address:#x}"), verb::current());
        let what = format_args!("it is given to {verb} after it was destroyed");
        self.findings.report(rule, &object, what, "called", Trace::here());
        true
    }

    /// How many objects of a kind the process has.
    pub fn count(&self, kind: &str) -> u64 {
        locked(&self.living, |living| living.counts.get(kind).copied().unwrap_or(0))
    }

    /// Reports what the program leaves behind.
    pub(crate) fn close(&self) {
        let Some(living) = patiently(&self.living) else { return };
        for (address, Life { kind, made, .. }) in &living.objects {
            let Some(made) = *made else { continue };
            let (object, what) = (format!("{kind} {address:#x}"), "it was never destroyed");
            self.findings.report(Rule::Leak, &object, format_args!("{what}"), "created", made);
        }
    }
}
