//! Completion queues and shared receive queues: overflow, notification, resizing and threads.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use rxe_core::completion::{Completion, CompletionKind};
use rxe_core::memory::{Grant, Pd};
use rxe_core::queue::{self, Arm, CompletionQueue, Overflow, ReceiveQueue, SizeError};
use rxe_core::{Qpn, Time};

use crate::prelude::*;

fn with_srq(pd: Pd, capacity: u32) -> (Script, Arc<Log>) {
    let log = Arc::new(Log::default());
    let srq = Some(Arc::new(ReceiveQueue::new(pd, capacity, 1, log.clone()).unwrap()));
    (Script::new(Spec { srq, ..Spec::RC }, attributes()), log)
}

#[test]
fn an_overflowing_completion_queue_keeps_its_entries_and_fails_its_queue_pair() {
    for receiving in [false, true] {
        let mut script = Script::new(Spec { cq_entries: 2, ..Spec::RC }, attributes());
        for id in 0..4 {
            if receiving {
                script.end.expect(id, 8);
                script.packet(SEND_ONLY, id as u32, b"data");
            } else {
                script.end.send(id, 8);
                script.output();
                script.acknowledge(id as u32, ACK);
            }
        }
        let End { send_cq, receive_cq, log, qp, .. } = &script.end;
        assert_eq!(
            (log.events(), qp.state()),
            (vec![Event::CqOverflow, Event::QpFatal], State::Error)
        );
        assert_eq!([script.end.sent(), script.end.received()].concat(), all(2, Success));
        assert_eq!(if receiving { receive_cq } else { send_cq }.poll(), Err(Overflow));
    }
}

#[test]
fn each_arming_gives_one_event_for_a_later_completion_of_the_kind_asked_for() {
    let mut script = Script::rc();
    let (cq, mut n) = (script.end.receive_cq.clone(), 0);
    (0..9).for_each(|id| script.end.expect(id, 0));
    for (arms, solicited, events) in [
        (&[][..], true, 0),
        (&[Arm::Any], false, 1),
        (&[], true, 0),
        (&[Arm::Solicited], false, 0),
        (&[], true, 1),
        (&[Arm::Any, Arm::Solicited], false, 1),
    ] {
        script.end.received();
        arms.iter().for_each(|&arm| cq.arm(arm));
        assert_eq!(script.end.log.events(), []);
        script.inject(Headers { solicited, ..script.headers(SEND_ONLY, n, 0) }, &[]);
        assert_eq!(script.end.log.events(), [Event::Completion][..events]);
        n += 1;
    }
    script.end.received();
    cq.arm(Arm::Solicited);
    script.world.move_to(&script.end, State::Error);
    assert_eq!(script.end.log.events(), [Event::Completion]);
}

#[test]
fn only_the_last_packet_of_a_message_that_uses_a_receive_is_marked_solicited() {
    let mut script = Script::rc();
    let remote = Remote::default();
    for work in [SEND, write(remote), Work::Write { remote, immediate: Some(1) }] {
        let solicited = SendRequest { flags: SendFlags::SOLICITED, ..request(0, work) };
        script.end.submit(solicited, &[script.end.memory.sge(0, 2 * MTU)]);
    }
    let marks: Vec<_> = script.output().iter().map(|seen| seen.headers.solicited).collect();
    assert_eq!(marks, [false, true, false, false, false, true]);
}

#[test]
fn resizing_wrapped_queues_under_traffic_keeps_their_order_and_a_refusal_changes_nothing() {
    let (mut script, _) = with_srq(PD, 4);
    let (srq, cq) = (script.end.receives.clone(), script.end.receive_cq.clone());
    let (mut posted, mut arrived, mut polled) = (0, 0, Vec::new());
    for size in [4, 4, 3, 9, 5, 40, 4, 300] {
        srq.resize(size).unwrap();
        cq.resize(size).unwrap();
        while srq.post(posted, &[]).is_ok() {
            posted += 1;
        }
        assert_eq!(posted - arrived, size.into());
        assert_eq!(srq.resize(size - 1), Err(SizeError::Occupied(size)));
        assert!(
            srq.resize(u32::MAX).is_err() && cq.resize(u32::MAX).is_err() && cq.resize(0).is_err()
        );
        assert_eq!((srq.capacity(), cq.capacity()), (size, size));
        // Two receives and one completion are left in their queues for the next resize.
        while arrived < posted - 2 {
            script.packet(SEND_ONLY, arrived as u32, &[]);
            arrived += 1;
        }
        polled.extend((polled.len() as u64..arrived - 1).map(|_| script.end.receipt().id));
    }
    assert_eq!(polled, (0..arrived - 1).collect::<Vec<_>>());
}

#[test]
fn a_shared_queue_says_once_that_it_is_low() {
    let (mut script, log) = with_srq(PD, 8);
    (0..4).for_each(|id| script.end.receives.post(id, &[]).unwrap());
    script.end.receives.arm(3).unwrap();
    for (n, events) in (0..).zip([0, 1, 0]) {
        script.packet(SEND_ONLY, n, &[]);
        assert_eq!(log.events(), [Event::SrqLimit][..events]);
    }
    assert_eq!(script.end.receives.low_water(), 0);
    assert_eq!(script.end.qp.post_receive(0, &[]), Err(PostError::NoReceiveQueue));
}

#[test]
fn a_failed_queue_pair_flushes_only_the_shared_receive_that_it_holds_and_says_so_once() {
    let (mut script, _) = with_srq(Pd(2), 2);
    let grant = Grant { pd: Pd(2), start: 0, length: 4096, access: Access::LOCAL_WRITE };
    let memory = script.world.hosts[0].register_grant(grant, 0);
    (0..2).for_each(|id| script.end.receives.post(id, &[memory.sge(0, 4096)]).unwrap());
    script.packet(SEND_FIRST, 0, FULL);
    assert_eq!(memory.read(0, MTU), FULL, "buffers belong to the shared queue's domain");
    (0..2).for_each(|_| script.world.move_to(&script.end, State::Error));
    script.world.settle();
    assert_eq!(
        (script.end.received(), script.end.log.events()),
        (all(1, Flushed), vec![Event::LastReceive])
    );
    assert_eq!(script.end.receives.resize(0), Err(SizeError::Occupied(1)));
}

#[test]
fn a_poster_that_stops_half_way_keeps_only_its_own_place_from_the_others() {
    let (writer, mut reader) = queue::channel::<u64>(4, 1).unwrap();
    let mut take = || {
        let head = reader.queue_head().map(|head| (*head.value, head.list[0].address));
        head.filter(|_| reader.remove_head())
    };
    let fill = |list: &mut [Sge], id| {
        list[0].address = id;
        id
    };
    let stopped = writer.push(|list| {
        fill(list, 99);
        for ids in [0..3, 3..6, 6..9] {
            ids.clone().for_each(|id| writer.push(|list| fill(list, id)).unwrap());
            assert_eq!(writer.push(|_| 0), Err(queue::Full));
            assert!(std::iter::from_fn(&mut take).eq(ids.map(|id| (id, id))));
        }
        99
    });
    assert_eq!((stopped, take(), take()), (Ok(()), Some((99, 99)), None));
}

const EACH: u64 = 5000;

#[test]
fn threads_that_post_across_many_wraps_lose_repeat_and_tear_nothing() {
    let (writer, mut reader) = queue::channel::<(usize, u64)>(8, 2).unwrap();
    let mut next = [0; 3];
    thread::scope(|scope| {
        for (thread, writer) in (0..3).zip([&writer; 3]) {
            scope.spawn(move || {
                for address in 0..EACH {
                    let fill = |list: &mut [Sge]| {
                        list.fill(Sge { address, ..Sge::default() });
                        (thread, address)
                    };
                    while writer.push(fill).is_err() {
                        thread::yield_now();
                    }
                }
            });
        }
        while next != [EACH; 3] {
            let Some(head) = reader.queue_head() else {
                thread::yield_now();
                continue;
            };
            let (thread, count) = *head.value;
            assert_eq!([count, head.list[0].address, head.list[1].address], [next[thread]; 3]);
            next[thread] += 1;
            reader.remove_head();
        }
    });
}

#[test]
fn threads_that_poll_a_growing_completion_queue_see_every_entry_once_and_in_order() {
    let (cq, taken) =
        (CompletionQueue::new(1, Arc::new(Log::default())).unwrap(), AtomicU64::new(0));
    let poll = || {
        let mut ids = Vec::new();
        while taken.load(Relaxed) < EACH {
            match cq.poll().unwrap() {
                Some(done) => (ids.push(done.id), taken.fetch_add(1, Relaxed)).0,
                None => thread::yield_now(),
            }
        }
        assert!(ids.is_sorted());
        ids
    };
    let mut seen = thread::scope(|scope| {
        let pollers = [scope.spawn(poll), scope.spawn(poll)];
        for id in 0..EACH {
            cq.resize((id + 1 - taken.load(Relaxed)) as u32).unwrap();
            cq.push(
                Completion::new(id, Success, CompletionKind::Send, Qpn::new(2), Time(0)),
                false,
            )
            .unwrap();
        }
        pollers.map(|poller| poller.join().unwrap()).concat()
    });
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..EACH));
}
