//! The calls of the C libraries, and those of them that are to fail.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use crate::trace::Trace;
use crate::{Checker, Rule, checker, verb};

thread_local! {
    static GOES_ON: Cell<bool> = const { Cell::new(false) };
}

/// A call of the C libraries, until this is dropped.
pub struct Call {
    is_outermost: bool,
}

impl Call {
    /// Notes that a call begins.
    #[inline]
    pub fn begin(name: &str) -> Self {
        Self { is_outermost: checker().is_some() && verb::enter(name) }
    }

    /// Says that what begins next is one more turn of a call that waits.
    #[inline]
    pub fn go_on() {
        if checker().is_some() && !verb::is_entered() {
            GOES_ON.set(true);
        }
    }

    /// Whether the program itself has called `name`.
    pub fn is(name: &str) -> bool {
        verb::is(name)
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        if self.is_outermost {
            verb::leave();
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
        if verb::is_destroying() {
            let what = format_args!("{reason}");
            self.findings.report(
                Rule::DestroyOrder,
                &verb::current(),
                what,
                "called",
                Trace::here(),
            );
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
