//! What a queue pair tells of itself: its events, its failure, and its line on the statistics page.

use std::fmt::Arguments;
use std::sync::{Arc, Mutex, OnceLock};

use rxe_check::checker;
use rxe_control::stats::{QpRecord, StatsWriter};
use rxe_core::Qpn;
use rxe_core::event::{Event, Observer};
use rxe_core::failure::Failure;
use rxe_core::memory::Denied;
use rxe_core::qp::{Attributes, QpKind, State};

use crate::{between_forks, lock};

static FAILURE_HOOK: OnceLock<fn(Qpn, Arguments<'_>)> = OnceLock::new();

/// Has `hook` told why a queue pair has failed, or has found its memory gone. It runs inside the
/// engine, so it must be brief and make no verbs call. Only the first hook of a process counts.
pub fn set_failure_hook(hook: fn(Qpn, Arguments<'_>)) {
    between_forks(|| FAILURE_HOOK.get_or_init(|| hook));
}

/// Hears from the engine about one queue pair, and shows it on the statistics page.
pub(super) struct Watcher {
    raise: Box<dyn Fn(Event) + Send + Sync>,
    token: u64,
    page: Arc<StatsWriter>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    shown: Option<(Qpn, QpKind, Attributes)>,
    failure: Option<Failure>,
}

impl Watcher {
    pub(super) fn new(
        raise: impl Fn(Event) + Send + Sync + 'static,
        token: u64,
        page: Arc<StatsWriter>,
    ) -> Self {
        Self { raise: Box::new(raise), token, page, known: Mutex::default() }
    }

    pub(super) fn failure(&self) -> Option<Failure> {
        lock(&self.known).failure
    }

    pub(super) fn show(&self, qpn: Qpn, kind: QpKind, attributes: Attributes) {
        let mut known = lock(&self.known);
        known.shown = Some((qpn, kind, attributes));
        known.failure.take_if(|_| attributes.state == State::Reset);
        let connected = !attributes.route.destination.ip().is_unspecified();
        let peer = connected.then_some((attributes.route.destination, attributes.peer_qpn));
        let kind = match kind {
            QpKind::Uc => 3,
            QpKind::Ud => 4,
            QpKind::XrcSend => 9,
            QpKind::XrcReceive => 10,
            _ => 2,
        };
        self.page.set_qp(qpn.index(), QpRecord { kind, state: attributes.state as u8, peer });
    }

    /// Not inlined, so that the attributes are off the stack during the explanation.
    #[inline(never)]
    fn show_failure(&self, failure: &Failure, state: State) -> Option<Qpn> {
        let mut known = lock(&self.known);
        known.failure = Some(*failure);
        let (qpn, kind, attributes) = known.shown?;
        drop(known);
        self.show(qpn, kind, Attributes { state, ..attributes });
        Some(qpn)
    }
}

impl Observer for Watcher {
    fn event(&self, event: Event) {
        (self.raise)(event);
    }

    fn starved(&self) {
        checker().inspect(|checker| checker.ledger.starved(self.token));
    }

    fn missed(&self, why: Denied) {
        checker().inspect(|checker| checker.ledger.denied(self.token, why));
        let (Denied::Unmapped | Denied::Released) = why else { return };
        let Some((qpn, ..)) = lock(&self.known).shown else { return };
        FAILURE_HOOK.get().inspect(|hook| hook(qpn, format_args!("dropped a WRITE: {why}")));
    }

    fn failed(&self, failure: &Failure, state: State) {
        checker().inspect(|checker| checker.ledger.failed(self.token, failure));
        let Some(qpn) = self.show_failure(failure, state) else { return };
        FAILURE_HOOK.get().inspect(|hook| hook(qpn, format_args!("failed: {failure}")));
    }
}
