//! The work done for every packet or request: `cargo bench -p rxe-bench --features criterion`.

#![allow(missing_docs, reason = "criterion's macros make a public function")]

use std::hint::black_box;
use std::net::IpAddr;
use std::sync::Arc;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use rxe_core::completion::{Completion, CompletionKind, Status};
use rxe_core::event::{Event, Observer};
use rxe_core::icrc::{Envelope, Icrc};
use rxe_core::queue::{self, CompletionQueue};
use rxe_core::wire::{Headers, Opcode, Operation, Packet, Service};
use rxe_core::{Psn, Qpn, Time};

const PAYLOAD_LENS: [usize; 3] = [64, 1024, 4096];

fn write_packet(payload: &[u8]) -> Packet<'_> {
    let opcode = Opcode::only(Service::Rc, Operation::Write);
    Packet { headers: Headers::new(opcode, Qpn::new(17), Psn::new(1)), payload }
}

fn codec(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("codec");
    for len in PAYLOAD_LENS {
        let payload = vec![0x5a; len];
        let packet = write_packet(&payload);
        let mut bytes = vec![0; packet.wire_len()];
        packet.encode(&mut bytes);
        group.bench_function(BenchmarkId::new("encode", len), |bencher| {
            bencher.iter(|| black_box(&packet).encode(black_box(&mut bytes)));
        });
        group.bench_function(BenchmarkId::new("parse", len), |bencher| {
            bencher.iter(|| Packet::parse(black_box(&bytes)).unwrap());
        });
    }
}

fn icrc(criterion: &mut Criterion) {
    let [source, destination] = [1, 2].map(|host| IpAddr::from([192, 0, 2, host]).into());
    let envelope = Envelope { source, destination, source_port: 0xc000, destination_port: 4791 };
    let mut group = criterion.benchmark_group("icrc");
    group.bench_function("prepare", |bencher| bencher.iter(|| Icrc::new(black_box(&envelope), 64)));
    for len in PAYLOAD_LENS {
        let mut bytes = vec![0x5a; write_packet(&[]).wire_len() + len];
        let icrc = Icrc::new(&envelope, bytes.len());
        icrc.seal(7, &mut bytes);
        group.throughput(Throughput::Bytes(bytes.len() as u64));
        group.bench_function(BenchmarkId::new("seal", len), |bencher| {
            bencher.iter(|| icrc.seal(7, black_box(&mut bytes)));
        });
        for (name, guess) in [("verify", 7), ("verify with an unknown identification", 0)] {
            group.bench_function(BenchmarkId::new(name, len), |bencher| {
                bencher.iter(|| icrc.verify(guess, black_box(&bytes)).unwrap());
            });
        }
    }
}

struct Unobserved;

impl Observer for Unobserved {
    fn event(&self, _: Event) {}
}

fn queues(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("queues");
    let (writer, mut reader) = queue::channel::<[u64; 8]>(128, 1).unwrap();
    group.bench_function("post and take a request", |bencher| {
        bencher.iter(|| {
            writer.push(|_| black_box([1; 8])).unwrap();
            black_box(*reader.queue_head().unwrap().value);
            reader.remove_head()
        });
    });

    let cq = CompletionQueue::new(128, Arc::new(Unobserved)).unwrap();
    let done = Completion::new(1, Status::Success, CompletionKind::Write, Qpn::new(17), Time(0));
    group.bench_function("push and poll a completion", |bencher| {
        bencher.iter(|| cq.push(black_box(done), false).and_then(|()| cq.poll()).unwrap());
    });
    group.bench_function("poll in vain", |bencher| bencher.iter(|| black_box(&cq).poll()));
}

criterion_group!(benches, codec, icrc, queues);
criterion_main!(benches);
