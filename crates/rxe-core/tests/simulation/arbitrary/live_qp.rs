//! A queue pair of any kind, whose peer sends anything while its application works.
//!
//! The packets start out nearly right, because others never get past the first check.

use std::sync::Arc;
use std::time::Duration;

use rxe_core::completion::Notice;
use rxe_core::memory::{Access, Bind, WindowKind};
use rxe_core::qp::{Attributes, Changes, QpKind, State, XrcQueue};
use rxe_core::wire::{Opcode, Operation, Syndrome};
use rxe_core::work::{Buffers, SendFlags, SendRequest, Target, Work};
use rxe_core::{Mtu, Qpn, Rkey, Srqn, Time};

use super::Input;
use crate::rig::{Family, Memory, PD, QKEY, Script, Spec, attributes, deliver_frame};

const MTU: usize = 256;
const MEMORY: usize = 8 * MTU;

struct Live {
    script: Script,
    window: Rkey,
    /// Neither the peer nor any request may write this.
    sealed: Memory,
    /// How many requests have been posted, and how many have completed.
    sends: [u64; 2],
    receives: [u64; 2],
}

/// The engine must not panic, spin, leave its grants, or complete a request other than once.
pub fn run(bytes: &[u8]) {
    use QpKind::*;
    let input = &mut Input(bytes);
    let kind = input.pick([Rc, Rc, Rc, Rc, Uc, Ud, XrcSend, XrcReceive]);
    let with = Attributes {
        mtu: Mtu::B256,
        max_reads: input.pick([2, 0, 16]),
        max_peer_reads: input.pick([2, 0, 16]),
        retry_count: input.pick([7, 0, 1]),
        rnr_retry: input.pick([7, 0, 1]),
        ..attributes()
    };
    let spec = Spec { depth: 8, cq_entries: 128, memory: MEMORY, ..Spec::of(kind) };
    let mut script = Script::over(input.pick(Family::BOTH), spec, with);
    script.world.network.trace = None;
    let (host, end) = (&mut script.world.hosts[0], &script.end);
    let (queue, cq) = (Arc::clone(&end.receives), Arc::clone(&end.receive_cq));
    host.shard.set_xrc_queue(Srqn(0), Some(XrcQueue { domain: PD, queue, cq }));
    let (window, sealed) =
        (host.window(WindowKind::Type2).1, host.register(MTU, Access::REMOTE_READ));

    let mut live = Live { script, window, sealed, sends: [0; 2], receives: [0; 2] };
    while !input.is_empty() {
        live.act(input);
        live.poll();
    }
    live.finish();
}

impl Live {
    fn act(&mut self, input: &mut Input<'_>) {
        let Script { world, end, .. } = &mut self.script;
        match input.below(32) {
            0..8 => self.packet(input, false),
            8..14 => self.packet(input, true),
            14..19 => self.post(input),
            19..22 => {
                let memory = input.pick([&end.memory, &end.memory, &end.memory, &self.sealed]);
                let sge = memory.sge(0, input.pick([MEMORY, MTU, 40, 0]));
                self.receives[0] += u64::from(end.receives.post(self.receives[0], &[sge]).is_ok());
                end.qp.ring();
            }
            22..27 => _ = world.step(world.now()),
            27 | 28 => world.run_for(Duration::from_micros(1 << input.below(18))),
            29 => world.network.faults.busy = input.pick([0.0, 0.3]),
            30 => {
                let state = Some(input.pick([State::Drain, State::ReadyToSend]));
                _ = world.modify(end, Changes { state, ..Changes::default() });
            }
            _ => {
                let len = input.below(80);
                self.script.inject_bytes(input.take(len).to_vec());
            }
        }
    }

    fn packet(&mut self, input: &mut Input<'_>, response: bool) {
        let Script { world, end, .. } = &self.script;
        let service = match end.qp.kind() {
            QpKind::Rc => 0x00,
            QpKind::Uc => 0x20,
            QpKind::Ud => 0x60,
            _ => 0xa0,
        };
        let operation = if response { 0x0d + input.below(6) } else { input.below(32) };
        let opcode = Opcode(service | operation as u8);
        let lengths = [0, 8, MTU, 1, MTU + 1, 2 * MTU, 3 * MTU, MEMORY];
        let mut headers = self.script.headers(opcode.0, 0, input.pick(lengths) as u32);
        let next = world.query(end);
        headers.psn = match response {
            true => next.send_psn - input.below(12) as u32,
            false => next.receive_psn + input.pick([4, 4, 4, 4, 5, 6, 7, 3, 2, 0]) - 4,
        };
        let rkey = input.pick([
            headers.reth.rkey,
            headers.reth.rkey,
            self.window,
            self.sealed.region.rkey(),
        ]);
        let address = end.memory.address(input.pick([0, 8, 1, MEMORY - MTU, MEMORY - 8, MEMORY]));
        (headers.reth.rkey, headers.reth.address, headers.extra) = (rkey, address, rkey.0);
        (headers.atomic.rkey, headers.atomic.address) = (rkey, address);
        if opcode.operation() == Operation::Ack {
            headers.aeth.syndrome = Syndrome::from(input.pick([0x1f, 0x1f, 0x60, 0x21, 0x62]));
        }
        // It comes on the wire, or as a frame that stands for so many packets.
        let joined = input.pick([None, None, None, Some(1), Some(2), Some(9)]);
        let len =
            input.pick([0, 8, MTU, 0, MTU, 1, MTU + 1]) * usize::from(joined.unwrap_or(1_u16));
        let mut bytes = Script::encode(headers, &vec![0x77; len]);
        input.mutate(&mut bytes[..opcode.headers_len()]);
        let Some(packets) = joined else { return self.script.inject_bytes(bytes) };
        let (world, packets) = (&mut self.script.world, packets ^ input.pick([0, 0, 0, 1, 0x100]));
        let (route, now) = (world.family.route(1, 0), world.now());
        deliver_frame(&mut world.hosts[0].shard, &route, packets, &bytes, now);
    }

    fn post(&mut self, input: &mut Input<'_>) {
        let Script { world, end, .. } = &self.script;
        let (remote, memory) = (end.memory.remote(0), &end.memory);
        let work = input.pick([
            Work::Send(Notice::None),
            Work::Write { remote, immediate: Some(1) },
            Work::Read { remote },
            Work::Read { remote },
            Work::FetchAdd { remote, add: 1 },
            Work::AtomicWrite { remote, value: [1; 8] },
            Work::Flush { remote, length: 8, whole_region: false, placement: 1 },
            Work::Invalidate(self.window),
            Work::Bind(Bind {
                rkey: self.window,
                kind: WindowKind::Type2,
                region: memory.lkey(),
                address: memory.address(0),
                length: 2 * MTU as u64,
                access: attributes().access,
            }),
        ]);
        let target = match end.qp.kind() {
            QpKind::Ud => {
                Target::Datagram { route: world.family.route(0, 1), qpn: Qpn::new(9), qkey: QKEY }
            }
            QpKind::XrcSend => Target::Xrc(Srqn(0)),
            _ => Target::Connected,
        };
        let flags = SendFlags::from_bits_truncate(input.byte()) | SendFlags::SIGNALED;
        let memory = if input.below(16) == 1 { &self.sealed } else { memory };
        let sge = memory.sge(0, input.pick([8, 0, MTU, MTU + 1, 3 * MTU, MEMORY]));
        let request = SendRequest { id: self.sends[0], work, flags, target };
        self.sends[0] += u64::from(end.qp.post_send(&request, Buffers::Registered(&[sge])).is_ok());
        end.qp.ring();
    }

    fn poll(&mut self) {
        let end = &self.script.end;
        for (outcomes, [_, completed]) in
            [(end.sent(), &mut self.sends), (end.received(), &mut self.receives)]
        {
            for (id, _) in outcomes {
                assert_eq!(id, *completed, "requests complete once and in order");
                *completed += 1;
            }
        }
    }

    /// With its peer silent, the queue pair must finish its sends and come to rest.
    fn finish(mut self) {
        let Script { world, end, .. } = &mut self.script;
        world.settle();
        assert_eq!(world.hosts[0].shard.deadline(), Time::NEVER);
        assert!(
            end.qp.state() == State::Drain || end.qp.outstanding_sends() == 0,
            "a send is stuck"
        );
        world.move_to(end, State::Error);
        let owns_receives = !matches!(end.qp.kind(), QpKind::XrcSend | QpKind::XrcReceive);
        self.poll();
        assert_eq!(self.sends[0], self.sends[1]);
        assert!(!owns_receives || self.receives[0] == self.receives[1]);
        assert!(self.sealed.is_untouched());
    }
}
