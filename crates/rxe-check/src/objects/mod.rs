//! The lives of the objects that a program holds, by the addresses of their C structures.

mod graveyard;
mod pinning;

use std::any::Any;
use std::sync::Mutex;

use rustc_hash::FxHashMap;

use self::graveyard::Graveyard;
use crate::trace::Trace;
use crate::{Checker, Rule, calls, locked};

#[derive(Default)]
pub(crate) struct Objects {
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

impl Checker {
    /// Notes a new object. Unless it `is_owed`, the library keeps it for itself.
    pub fn born(&self, kind: &'static str, address: usize, is_owed: bool) {
        let made = (is_owed && self.checks(Rule::Leak)).then(Trace::here);
        self.objects.graveyard.raise(address);
        locked(&self.objects.living, |living| {
            if living.objects.insert(address, Life { kind, made, pinned: 0 }).is_none() {
                *living.counts.entry(kind).or_default() += 1;
            }
        });
    }

    /// Notes that an object has been destroyed. For as long as it is remembered, `remains` keeps its
    /// address from being used again and its C structure readable.
    pub fn died(&self, kind: &'static str, address: usize, remains: Box<dyn Any + Send>) {
        locked(&self.objects.living, |living| {
            if let Some(life) = living.objects.remove(&address) {
                living.counts.entry(life.kind).and_modify(|count| *count -= 1);
                living.pinned -= life.pinned;
            }
        });
        if self.findings.wants_any() {
            self.objects.graveyard.bury(address, kind, remains);
        }
    }

    /// Reports it if an object that is being destroyed has outlived its `parent`.
    pub fn check_parent(&self, kind: &'static str, address: usize, parent: usize) {
        if let Some(parent) = self.objects.graveyard.kind_at(parent) {
            let (object, verb) = (format!("{kind} {address:#x}"), calls::current());
            let what = format_args!("{verb} comes after its {parent} was destroyed");
            self.findings.report(Rule::DestroyOrder, &object, what, "called", Trace::here());
        }
    }

    /// Whether an object that the program passes has been destroyed, which is then reported.
    pub fn is_dead(&self, address: usize) -> bool {
        let Some(kind) = self.objects.graveyard.kind_at(address) else { return false };
        let rule = if calls::is_destroying() { Rule::DoubleDestroy } else { Rule::UseAfterDestroy };
        let (object, verb) = (format!("{kind} {address:#x}"), calls::current());
        let what = format_args!("it is given to {verb} after it was destroyed");
        self.findings.report(rule, &object, what, "called", Trace::here());
        true
    }

    /// How many objects of a kind the process has.
    pub fn count(&self, kind: &str) -> u64 {
        locked(&self.objects.living, |living| living.counts.get(kind).copied().unwrap_or(0))
    }

    /// Reports what the program leaves behind. A signal handler may have called `exit` in the middle
    /// of anything, so no lock is waited for without end.
    pub(crate) fn exit(&self) {
        if let Some(mut ledger) = patiently(&self.ledger) {
            ledger.close(&self.findings);
        }
        let Some(living) = patiently(&self.objects.living) else { return };
        for (address, Life { kind, made, .. }) in &living.objects {
            let Some(made) = *made else { continue };
            let (object, what) = (format!("{kind} {address:#x}"), "it was never destroyed");
            self.findings.report(Rule::Leak, &object, format_args!("{what}"), "created", made);
        }
    }
}

fn patiently<T>(mutex: &Mutex<T>) -> Option<std::sync::MutexGuard<'_, T>> {
    let pause = || std::thread::sleep(std::time::Duration::from_millis(1));
    (0..200).find_map(|_| mutex.try_lock().inspect_err(|_| pause()).ok())
}
