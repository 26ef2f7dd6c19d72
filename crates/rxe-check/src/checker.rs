//! A process's part in a run.

#![allow(unsafe_code)]

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::{env, io, ptr};

use crate::findings::Findings;
use crate::ledger::Ledger;
use crate::objects::Objects;
use crate::run::{Board, Directory, Plan};
use crate::{Limits, Rule};

/// Null if the process is in no run.
static CHECKER: AtomicPtr<Checker> = AtomicPtr::new(UNKNOWN);
const UNKNOWN: *mut Checker = ptr::dangling_mut();

/// All that a process keeps for a run. A forked child begins again with one of its own.
pub struct Checker {
    pub(crate) plan: Plan,
    pub(crate) findings: Arc<Findings>,
    /// The work that is under way.
    pub ledger: Ledger,
    /// The lives of its objects.
    pub objects: Objects,
    /// How often the verb of each of the plan's failing calls has been called.
    pub(crate) calls: Vec<AtomicU64>,
}

/// The process's checker, if it is in a run.
#[inline]
pub fn checker() -> Option<&'static Checker> {
    if CHECKER.load(Relaxed).is_null() { None } else { find() }
}

#[cold]
#[inline(never)]
fn find() -> Option<&'static Checker> {
    if CHECKER.load(Acquire) == UNKNOWN {
        join();
    }
    // SAFETY: it is null, or leads to a checker that has been leaked.
    unsafe { CHECKER.load(Acquire).as_ref() }
}

/// Reports what the program leaves behind, if it has made any call.
pub fn exit() {
    if CHECKER.load(Relaxed) != UNKNOWN {
        checker().inspect(|it| it.ledger.close()).inspect(|it| it.objects.close());
    }
}

/// It takes no lock, which a child that was forked meanwhile would wait on for ever.
#[inline(never)]
fn join() {
    extern "C" fn forget() {
        CHECKER.store(UNKNOWN, Relaxed);
    }
    static HOOKED: AtomicBool = AtomicBool::new(false);
    let path = env::var_os(Directory::VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
    let checker = path.and_then(|path| {
        let complain = |error: &io::Error| {
            let path = path.display();
            rxe_guest::stderr::say(&format!(
                "rxe: the test options do not reach this process: {path}: {error}\n"
            ));
        };
        Checker::new(Directory::at(path.clone())).inspect_err(complain).ok()
    });
    if checker.is_some() && !HOOKED.swap(true, Relaxed) {
        // SAFETY: the hook only stores a pointer.
        unsafe { libc::pthread_atfork(None, None, Some(forget)) };
    }
    let new = checker.map_or(ptr::null_mut(), Box::into_raw);
    if CHECKER.compare_exchange(UNKNOWN, new, AcqRel, Acquire).is_err() && !new.is_null() {
        // SAFETY: no other thread has seen it.
        drop(unsafe { Box::from_raw(new) });
    }
}

impl Checker {
    fn new(directory: Directory) -> io::Result<Box<Self>> {
        let plan = directory.plan()?;
        let findings = Arc::new(Findings::new(directory, plan.rules.clone())?);
        Ok(Box::new(Self {
            ledger: Ledger::new(Arc::clone(&findings)),
            objects: Objects::new(Arc::clone(&findings)),
            findings,
            calls: plan.failing_calls.iter().map(|_| AtomicU64::new(0)).collect(),
            plan,
        }))
    }

    /// Whether a rule is in force.
    pub fn checks(&self, rule: Rule) -> bool {
        self.findings.wants(rule)
    }

    /// The limits of the adapter that the device stands in for.
    pub fn limits(&self) -> Option<&Limits> {
        self.plan.limits.as_ref()
    }

    /// The run's directory, if the process is to take orders there.
    pub fn takes_orders(&self) -> Option<&Directory> {
        self.plan.takes_orders.then_some(&self.findings.directory)
    }

    /// The counts that the run's processes share.
    pub fn board(&self) -> &Board {
        &self.findings.board
    }
}
