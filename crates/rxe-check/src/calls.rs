//! Which call of the C libraries a thread is in, and the calls that are to fail.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayString;
use serde::{Deserialize, Serialize};

use crate::trace::Trace;
use crate::{Checker, Rule, checker};

/// A call that is to fail, having done nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailingCall {
    /// The function.
    pub verb: String,
    /// Which of a process's calls of it, from 1.
    pub number: u64,
    /// Whether all later ones fail too.
    pub onwards: bool,
    /// Its error.
    pub errno: c_int,
}

type Name = ArrayString<32>;

thread_local! {
    /// The call that the program made. Ours call each other.
    static OUTERMOST: Cell<Option<Name>> = const { Cell::new(None) };
    static GOES_ON: Cell<bool> = const { Cell::new(false) };
}

/// The call that this thread is in.
pub(crate) fn current() -> Name {
    OUTERMOST.get().or_else(|| Name::from("a call").ok()).unwrap_or_default()
}

pub(crate) fn is_destroying() -> bool {
    ["_destroy_", "_dealloc_", "_dereg_", "_close_", "_free_"]
        .iter()
        .any(|it| current().contains(it))
}

/// A call of the C libraries, until this is dropped.
pub struct Call {
    is_outermost: bool,
}

impl Call {
    /// Notes that a call begins.
    #[inline]
    pub fn begin(name: &str) -> Self {
        #[inline(never)]
        fn enter(name: &str) -> bool {
            OUTERMOST.get().is_none() && OUTERMOST.replace(Name::from(name).ok()).is_none()
        }
        Self { is_outermost: checker().is_some() && enter(name) }
    }

    /// Says that what begins next is one more turn of a call that waits.
    #[inline]
    pub fn go_on() {
        if checker().is_some() && OUTERMOST.get().is_none() {
            GOES_ON.set(true);
        }
    }

    /// Whether the program itself has called `name`.
    pub fn is(name: &str) -> bool {
        *current() == *name
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        if self.is_outermost {
            OUTERMOST.set(None);
        }
    }
}

impl Checker {
    /// Counts a call, and gives the error that it is to fail with.
    pub fn planned_error(&self, call: &Call) -> Option<c_int> {
        if self.calls.is_empty() || !call.is_outermost || GOES_ON.take() {
            return None;
        }
        let mut errno = None;
        for (planned, calls) in self.plan.failing_calls.iter().zip(&self.calls) {
            if Call::is(&planned.verb) {
                let number = calls.fetch_add(1, Relaxed) + 1;
                let is_due = number == planned.number || planned.onwards && number > planned.number;
                errno = errno.or(is_due.then_some(planned.errno));
            }
        }
        errno.inspect(|_| self.board().count_failed_call())
    }

    /// Hears that the call has failed with `EBUSY`.
    pub fn busy(&self, reason: &str) {
        if is_destroying() {
            let what = format_args!("{reason}");
            self.findings.report(Rule::DestroyOrder, &current(), what, "called", Trace::here());
        }
    }

    /// Hears that `verb` has waited long for its object's events to be acknowledged. Says whether it
    /// should give up, so that the run ends.
    pub fn stuck(&self, verb: &str, seconds: u64) -> bool {
        let what = format_args!("events that it took are still unacknowledged after {seconds} s");
        self.findings.report(Rule::UnackedEvents, verb, what, "called", Trace::here());
        self.checks(Rule::UnackedEvents)
    }
}
