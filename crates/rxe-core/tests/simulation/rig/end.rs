//! A queue pair with all that an application keeps beside it.

use std::sync::{Arc, Mutex};

use rxe_core::completion::{Completion, Notice, Status};
use rxe_core::event::{Event, Observer};
use rxe_core::failure::Failure;
use rxe_core::memory::{Access, Pd};
use rxe_core::qp::{
    Attributes, Changes, ModifyError, QpConfig, QpHandle, QpKind, Receives, SendCapacity, State,
};
use rxe_core::queue::{CompletionQueue, ReceiveQueue};
use rxe_core::wire::RnrTimer;
use rxe_core::work::{Buffers, SendFlags, SendRequest, Sge, Target, Work};
use rxe_core::{Mtu, Psn};

use super::{Family, Memory, REGION_ACCESS, World};

pub const PD: Pd = Pd(1);
pub const QKEY: u32 = 0x0123_4567;

/// Keeps what a queue or queue pair reports.
#[derive(Default)]
pub struct Log {
    events: Mutex<Vec<Event>>,
    failures: Mutex<Vec<Failure>>,
}

impl Log {
    /// The events since the last call.
    pub fn events(&self) -> Vec<Event> {
        std::mem::take(&mut self.events.lock().unwrap())
    }

    pub fn failures(&self) -> Vec<Failure> {
        self.failures.lock().unwrap().clone()
    }
}

impl Observer for Log {
    fn event(&self, event: Event) {
        self.events.lock().unwrap().push(event);
    }

    fn failed(&self, failure: &Failure, _: State) {
        self.failures.lock().unwrap().push(*failure);
    }
}

#[derive(Clone)]
pub struct Spec {
    pub kind: QpKind,
    pub depth: u32,
    pub cq_entries: u32,
    pub memory: usize,
    pub srq: Option<Arc<ReceiveQueue>>,
}

impl Spec {
    pub const RC: Self = Self::of(QpKind::Rc);

    pub const fn of(kind: QpKind) -> Self {
        Self { kind, depth: 64, cq_entries: 256, memory: 16 << 10, srq: None }
    }
}

pub struct End {
    pub host: usize,
    pub qp: QpHandle,
    pub send_cq: Arc<CompletionQueue>,
    pub receive_cq: Arc<CompletionQueue>,
    pub receives: Arc<ReceiveQueue>,
    pub memory: Memory,
    /// Hears from the queue pair and its own queues.
    pub log: Arc<Log>,
}

/// A signalled request for the connected peer.
pub fn request(id: u64, work: Work) -> SendRequest {
    SendRequest { id, work, flags: SendFlags::SIGNALED, target: Target::Connected }
}

impl End {
    pub fn submit(&self, request: SendRequest, sges: &[Sge]) {
        self.qp.post_send(&request, Buffers::Registered(sges)).unwrap();
        self.qp.ring();
    }

    /// Posts `work` on the first `len` bytes of the memory.
    pub fn post(&self, id: u64, work: Work, len: usize) {
        self.submit(request(id, work), &[self.memory.sge(0, len)]);
    }

    pub fn send(&self, id: u64, len: usize) {
        self.post(id, Work::Send(Notice::None), len);
    }

    pub fn expect(&self, id: u64, len: usize) {
        self.qp.post_receive(id, &[self.memory.sge(0, len)]).unwrap();
    }

    /// The send requests that have been reported since the last call.
    pub fn sent(&self) -> Vec<(u64, Status)> {
        outcomes(&self.send_cq)
    }

    pub fn received(&self) -> Vec<(u64, Status)> {
        outcomes(&self.receive_cq)
    }

    #[track_caller]
    pub fn receipt(&self) -> Completion {
        self.receive_cq.poll().unwrap().expect("a receive has completed")
    }
}

fn outcomes(cq: &CompletionQueue) -> Vec<(u64, Status)> {
    std::iter::from_fn(|| cq.poll().ok()?).map(|done| (done.id, done.status)).collect()
}

/// The usual attributes. The first PSN is near the wrap, so that most tests cross it.
pub fn attributes() -> Attributes {
    Attributes {
        state: State::ReadyToSend,
        access: Access::REMOTE_WRITE | Access::REMOTE_READ | Access::REMOTE_ATOMIC,
        port: 1,
        qkey: QKEY,
        mtu: Mtu::B1024,
        timeout: 12,
        retry_count: 7,
        rnr_retry: 7,
        rnr_timer: RnrTimer::new(12),
        max_reads: 16,
        max_peer_reads: 16,
        send_psn: Psn::new(0xff_fffd),
        receive_psn: Psn::new(0xff_fffd),
        ..Attributes::default()
    }
}

/// The changes that verbs require on the way up to `state` from the state before it.
fn changes(kind: QpKind, state: State, with: &Attributes) -> Changes {
    let connected = kind != QpKind::Ud;
    let requester = matches!(kind, QpKind::Rc | QpKind::XrcSend);
    let responder = matches!(kind, QpKind::Rc | QpKind::XrcReceive);
    let none = Changes { state: Some(state), ..Changes::default() };
    match state {
        State::Init => Changes {
            pkey_index: Some(0),
            port: Some(with.port),
            access: connected.then_some(with.access),
            qkey: (!connected).then_some(with.qkey),
            ..none
        },
        State::ReadyToReceive if connected => Changes {
            route: Some(with.route),
            mtu: Some(with.mtu),
            peer_qpn: Some(with.peer_qpn),
            receive_psn: Some(with.receive_psn),
            max_peer_reads: responder.then_some(with.max_peer_reads),
            rnr_timer: responder.then_some(with.rnr_timer),
            ..none
        },
        State::ReadyToSend => Changes {
            send_psn: Some(with.send_psn),
            timeout: (requester || responder).then_some(with.timeout),
            retry_count: requester.then_some(with.retry_count),
            rnr_retry: requester.then_some(with.rnr_retry),
            max_reads: requester.then_some(with.max_reads),
            ..none
        },
        _ => none,
    }
}

impl World {
    /// Two hosts, each with one end of a connection.
    pub fn pair(spec: Spec, with: Attributes) -> (Self, End, End) {
        let mut world = Self::new(2, Family::V4, 0);
        let (a, b) = world.connection([0, 1], spec, with);
        (world, a, b)
    }

    pub fn connection(&mut self, hosts: [usize; 2], spec: Spec, with: Attributes) -> (End, End) {
        let [a, b] = hosts.map(|host| self.end(host, spec.clone()));
        self.connect(&a, &b, with);
        self.connect(&b, &a, with);
        (a, b)
    }

    pub fn end(&mut self, host: usize, spec: Spec) -> End {
        let Spec { kind, depth, cq_entries, memory, srq } = spec;
        let log = Arc::new(Log::default());
        let cq = || Arc::new(CompletionQueue::new(cq_entries, log.clone()).unwrap());
        let (send_cq, receive_cq, shared) = (cq(), cq(), srq.is_some());
        let receives =
            srq.unwrap_or_else(|| Arc::new(ReceiveQueue::new(PD, 64, 4, log.clone()).unwrap()));
        let own = Receives { queue: receives.clone(), shared, cq: receive_cq.clone() };
        let config = QpConfig {
            kind,
            pd: PD,
            capacity: SendCapacity { depth, sges: 4, inline_bytes: 512 },
            send_cq: (kind != QpKind::XrcReceive).then(|| send_cq.clone()),
            signal_all: false,
            receives: (!matches!(kind, QpKind::XrcSend | QpKind::XrcReceive)).then_some(own),
            observer: log.clone(),
        };
        let qp = self.hosts[host].shard.create_qp(config).unwrap();
        let memory = self.hosts[host].register(memory, REGION_ACCESS);
        End { host, qp, send_cq, receive_cq, receives, memory, log }
    }

    /// Brings `end` up, with `peer` as its peer.
    pub fn connect(&mut self, end: &End, peer: &End, with: Attributes) {
        let route = self.family.route(end.host, peer.host);
        self.bring_up(end, Attributes { route, peer_qpn: peer.qp.qpn(), ..with });
    }

    /// Takes `end` from RESET to the state in `with`.
    pub fn bring_up(&mut self, end: &End, with: Attributes) {
        for state in [State::Init, State::ReadyToReceive, State::ReadyToSend] {
            if state as u8 <= with.state as u8 {
                self.modify(end, changes(end.qp.kind(), state, &with)).unwrap();
            }
        }
    }

    pub fn modify(&mut self, end: &End, changes: Changes) -> Result<(), ModifyError> {
        let now = self.now();
        self.hosts[end.host].shard.modify_qp(end.qp.qpn(), &changes, &mut self.network, now)
    }

    #[track_caller]
    pub fn move_to(&mut self, end: &End, state: State) {
        self.modify(end, Changes { state: Some(state), ..Changes::default() }).unwrap();
    }

    pub fn drain(&mut self, end: &End, notify: bool) -> Result<(), ModifyError> {
        let (state, notify_drained) = (Some(State::Drain), Some(notify));
        self.modify(end, Changes { state, notify_drained, ..Changes::default() })
    }

    pub fn query(&self, end: &End) -> Attributes {
        self.hosts[end.host].shard.query_qp(end.qp.qpn()).unwrap().1
    }

    pub fn destroy(&mut self, end: &End) {
        self.hosts[end.host].shard.destroy_qp(end.qp.qpn(), &mut self.network);
    }

    /// Makes and destroys ends until one has the number of `gone`, which has been destroyed.
    pub fn successor(&mut self, gone: &End) -> End {
        let spec = Spec { depth: 1, cq_entries: 1, memory: 8, ..Spec::of(gone.qp.kind()) };
        loop {
            let end = self.end(gone.host, spec.clone());
            if end.qp.qpn() == gone.qp.qpn() {
                return end;
            }
            self.destroy(&end);
        }
    }

    /// How `from` names the datagram queue pair `to`.
    pub fn datagram_target(&self, from: &End, to: &End) -> Target {
        Target::Datagram {
            route: self.family.route(from.host, to.host),
            qpn: to.qp.qpn(),
            qkey: QKEY,
        }
    }
}
