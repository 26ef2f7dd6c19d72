//! The lock-free code under every interleaving and memory order that `loom` can produce.
//!
//! `tests/run` builds this with `--cfg loom`, which swaps the primitives in `src/sync.rs`.

#![cfg(loom)]

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use loom::thread::{self, JoinHandle};
use rxe_core::completion::{Completion, CompletionKind, Status};
use rxe_core::driving::{Handover, Watch};
use rxe_core::event::Event;
use rxe_core::link::{Flow, Link, SendError};
use rxe_core::memory::Pd;
use rxe_core::qp::{Changes, QpConfig, QpKind, Receives, SendCapacity, State};
use rxe_core::queue::{self, Arm, CompletionQueue, Doorbell, ReceiveQueue};
use rxe_core::shard::{Shard, ShardConfig};
use rxe_core::{Mtu, Qpn, Slot, Time};

fn model(check: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(check);
}

fn spawn<S: 'static, T: 'static>(
    shared: &Arc<S>,
    body: impl FnOnce(&S) -> T + 'static,
) -> JoinHandle<T> {
    let shared = Arc::clone(shared);
    thread::spawn(move || body(&shared))
}

/// A queue, and how many events it has raised. `loom` does not see the count, so it orders nothing.
fn completion_queue(capacity: u32) -> (Arc<CompletionQueue>, Arc<AtomicU32>) {
    let events = Arc::new(AtomicU32::new(0));
    let count = Arc::clone(&events);
    let observer = Arc::new(move |_: Event| _ = count.fetch_add(1, Relaxed));
    (Arc::new(CompletionQueue::new(capacity, observer).unwrap()), events)
}

/// The time repeats the id, so that a torn copy shows.
fn completion(id: u64) -> Completion {
    Completion::new(id, Status::Success, CompletionKind::Send, Qpn::new(2), Time(id))
}

fn push(cq: &CompletionQueue, id: u64) {
    cq.push(completion(id), false).unwrap();
}

fn poll(cq: &CompletionQueue) -> Option<u64> {
    let done = cq.poll().unwrap()?;
    assert!(done.kind != CompletionKind::Send || done == completion(done.id));
    Some(done.id)
}

fn rest_of(cq: &CompletionQueue) -> Vec<u64> {
    std::iter::from_fn(|| poll(cq)).collect()
}

#[test]
fn two_posters_each_reach_the_head_of_a_send_queue_whole_and_once() {
    model(|| {
        let (writer, mut reader) = queue::channel::<u64>(2, 0).unwrap();
        let writer = Arc::new(writer);
        let posters = [1, 2].map(|id| spawn(&writer, move |writer| writer.push(|_| id).unwrap()));
        let mut take = || {
            let head = *reader.queue_head()?.value;
            reader.remove_head().then_some(head)
        };
        let mut seen = Vec::from_iter(take());
        posters.into_iter().for_each(|poster| poster.join().unwrap());
        seen.extend(std::iter::from_fn(take));
        seen.sort_unstable();
        assert_eq!(seen, [1, 2]);
    });
}

#[test]
fn posters_that_overtake_each_other_across_a_wrap_keep_their_own_order_and_their_own_cells() {
    model(|| {
        let (writer, mut reader) = queue::channel::<u64>(2, 0).unwrap();
        let writer = Arc::new(writer);
        let other = spawn(&writer, |writer| writer.push(|_| 9).unwrap());
        let mut seen = Vec::new();
        let mut take_all = |seen: &mut Vec<_>| {
            while let Some(head) = reader.queue_head() {
                seen.push(*head.value);
                reader.remove_head();
            }
        };
        for id in 0..2 {
            writer.push(|_| id).unwrap();
            take_all(&mut seen);
            assert!(seen.contains(&id));
        }
        other.join().unwrap();
        take_all(&mut seen);
        assert_eq!(seen.extract_if(.., |id| *id == 9).count(), 1);
        assert_eq!(seen, [0, 1]);
    });
}

#[test]
fn a_send_slot_is_reused_only_after_its_reader_has_left_it() {
    model(|| {
        let (writer, mut reader) = queue::channel::<u64>(1, 0).unwrap();
        writer.push(|_| 1).unwrap();
        let poster = thread::spawn(move || writer.push(|_| 2).is_ok());
        *reader.get_mut(0).unwrap() += 10;
        assert_eq!((*reader.queue_head().unwrap().value, reader.get(1).is_none()), (11, true));
        reader.remove_head();
        let posted = poster.join().unwrap();
        assert_eq!(reader.queue_head().map(|head| *head.value), posted.then_some(2));
    });
}

#[test]
fn two_pollers_share_the_completions_of_a_wrapping_queue() {
    model(|| {
        let (cq, _) = completion_queue(2);
        (0..2).for_each(|id| push(&cq, id));
        let other = spawn(&cq, poll);
        let mut seen = vec![poll(&cq).unwrap()];
        push(&cq, 2);
        seen.extend(other.join().unwrap().into_iter().chain(rest_of(&cq)));
        seen.sort_unstable();
        assert_eq!(seen, [0, 1, 2]);
    });
}

#[test]
fn a_queue_that_grows_while_it_is_pushed_to_and_polled_keeps_its_order() {
    model(|| {
        let (cq, _) = completion_queue(2);
        let shard = spawn(&cq, |cq| (0..2).for_each(|id| push(cq, id)));
        let poller = spawn(&cq, poll);
        cq.resize(4).unwrap();
        shard.join().unwrap();
        let seen: Vec<_> = poller.join().unwrap().into_iter().chain(rest_of(&cq)).collect();
        assert_eq!(seen, [0, 1]);
    });
}

#[test]
fn a_completion_that_races_an_arming_is_either_polled_or_announced() {
    model(|| {
        let (cq, events) = completion_queue(1);
        let shard = spawn(&cq, |cq| push(cq, 0));
        cq.arm(Arm::Any);
        let polled = poll(&cq).is_some();
        shard.join().unwrap();
        assert!(polled || events.load(Relaxed) == 1);
    });
}

#[test]
fn a_solicited_completion_behind_one_that_is_being_written_is_either_polled_or_announced() {
    model(|| {
        let (cq, events) = completion_queue(2);
        let shards =
            [spawn(&cq, |cq| push(cq, 0)), spawn(&cq, |cq| cq.push(completion(1), true).unwrap())];
        cq.arm(Arm::Solicited);
        let polled = rest_of(&cq).contains(&1);
        shards.into_iter().for_each(|shard| shard.join().unwrap());
        assert!(polled || events.load(Relaxed) == 1);
    });
}

#[test]
fn a_completion_is_not_hidden_by_an_earlier_one_that_is_still_being_written() {
    model(|| {
        let (cq, _) = completion_queue(2);
        let other = spawn(&cq, |cq| push(cq, 0));
        push(&cq, 1);
        assert!(rest_of(&cq).contains(&1));
        other.join().unwrap();
    });
}

#[test]
fn a_poller_that_stops_half_way_causes_no_overflow_and_takes_nothing_torn() {
    model(|| {
        let (cq, _) = completion_queue(1);
        push(&cq, 1);
        let other = spawn(&cq, poll);
        let mut seen = Vec::from_iter(poll(&cq));
        // The queue has been emptied, by one thread or the other.
        push(&cq, 2);
        seen.extend(other.join().unwrap().into_iter().chain(rest_of(&cq)));
        seen.sort_unstable();
        assert_eq!(seen, [1, 2]);
    });
}

#[test]
fn a_completion_that_races_a_resize_keeps_its_place_before_its_shards_next() {
    model(|| {
        let (cq, _) = completion_queue(2);
        let shard = spawn(&cq, |cq| (0..2).for_each(|id| push(cq, id)));
        cq.resize(4).unwrap();
        assert_ne!(poll(&cq), Some(1));
        shard.join().unwrap();
    });
}

#[test]
fn two_shards_raise_one_event_for_one_arming() {
    model(|| {
        let (cq, events) = completion_queue(2);
        cq.arm(Arm::Any);
        let other = spawn(&cq, |cq| push(cq, 0));
        push(&cq, 1);
        other.join().unwrap();
        assert_eq!(events.load(Relaxed), 1);
    });
}

#[test]
fn every_ring_of_a_doorbell_is_answered_once() {
    for indexes in [[1, 2], [1, 65]] {
        model(move || {
            let doorbell = Arc::new(Doorbell::default());
            let posters =
                indexes.map(|index| spawn(&doorbell, move |doorbell| doorbell.ring(index)));
            let mut answered = Vec::new();
            doorbell.answer(|index| answered.push(index));
            posters.into_iter().for_each(|poster| poster.join().unwrap());
            assert!(answered.len() == 2 || doorbell.is_rung());
            doorbell.answer(|index| answered.push(index));
            answered.sort_unstable();
            assert_eq!(answered, indexes);
        });
    }
}

#[test]
fn a_ring_is_heard_while_a_neighbours_is_half_done() {
    model(|| {
        let doorbell = Arc::new(Doorbell::default());
        let neighbour = spawn(&doorbell, |doorbell| doorbell.ring(1));
        let poster = spawn(&doorbell, |doorbell| {
            doorbell.ring(2);
            assert!(doorbell.is_rung());
        });
        [neighbour, poster].into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn work_is_seen_by_whoever_answers_its_ring() {
    model(|| {
        let (writer, reader) = queue::channel::<u64>(1, 0).unwrap();
        let doorbell = Arc::new(Doorbell::default());
        // The queue pair may have been rung for already.
        doorbell.ring(1);
        let poster = spawn(&doorbell, move |doorbell| {
            writer.push(|_| 7).unwrap();
            doorbell.ring(1);
        });
        let mut seen = false;
        doorbell.answer(|_| seen = reader.queue_head().is_some());
        poster.join().unwrap();
        assert!(seen || doorbell.is_rung());
    });
}

#[test]
fn the_background_thread_never_sleeps_through_a_post_and_is_woken_once() {
    model(|| {
        let shared = Arc::new((Handover::default(), Doorbell::default()));
        let posters = [1, 2].map(|index| {
            spawn(&shared, move |(handover, doorbell)| {
                doorbell.ring(index);
                handover.rouse()
            })
        });
        let asleep = shared.0.rest(Watch::Asleep, &shared.1) == Watch::Asleep;
        let wakers: u8 = posters.into_iter().map(|poster| u8::from(poster.join().unwrap())).sum();
        assert!(wakers <= 1 && (!asleep || wakers == 1));
    });
}

#[test]
fn one_of_two_threads_that_block_recalls_the_background_thread() {
    model(|| {
        let shared = Arc::new((Handover::default(), Doorbell::default()));
        shared.0.rest(Watch::Standby, &shared.1);
        let other = spawn(&shared, |(handover, _)| handover.recall());
        assert!(shared.0.recall() != other.join().unwrap());
        assert_eq!(shared.0.watch(), Watch::Attentive);
    });
}

struct Unplugged;

impl Link for Unplugged {
    fn send(
        &mut self,
        _: &Flow,
        _: usize,
        _: impl FnOnce(&mut [u8]) -> bool,
    ) -> Result<(), SendError> {
        Err(SendError::Busy)
    }
}

#[test]
fn a_receive_that_races_the_error_state_is_flushed() {
    model(|| {
        let config = ShardConfig {
            slot: Slot(1),
            port_mtu: Mtu::B1024,
            receive_buffer: 0,
            extensions: true,
            seed: 0,
        };
        let (mut shard, (cq, _), observer) =
            (Shard::new(config), completion_queue(1), Arc::new(|_: Event| ()));
        let queue = Arc::new(ReceiveQueue::new(Pd(0), 1, 0, observer.clone()).unwrap());
        let qp = shard.create_qp(QpConfig {
            kind: QpKind::Ud,
            pd: Pd(0),
            capacity: SendCapacity::default(),
            send_cq: None,
            signal_all: false,
            receives: Some(Receives { queue, shared: false, cq: Arc::clone(&cq) }),
            observer,
        });
        let (qp, to) =
            (Arc::new(qp.unwrap()), |state| Changes { state: Some(state), ..Changes::default() });
        let init = Changes { pkey_index: Some(0), port: Some(1), qkey: Some(0), ..to(State::Init) };
        shard.modify_qp(qp.qpn(), &init, &mut Unplugged, Time(0)).unwrap();

        let poster = spawn(&qp, |qp| qp.post_receive(7, &[]).unwrap());
        shard.modify_qp(qp.qpn(), &to(State::Error), &mut Unplugged, Time(0)).unwrap();
        // A post that asks for a turn gets one. Any other must have been flushed already.
        if poster.join().unwrap() {
            shard.transmit(&mut Unplugged, Time(0));
        }
        assert_eq!(rest_of(&cq), [7]);
    });
}

#[test]
fn a_purge_hides_nothing_else_from_a_poller_and_leaves_room_for_a_shard() {
    model(|| {
        let (cq, _) = completion_queue(2);
        push(&cq, 0);
        cq.push(Completion { qpn: Qpn::new(3), ..completion(1) }, false).unwrap();
        let poller = spawn(&cq, |cq| cq.poll().unwrap().map(|done| done.id));
        cq.purge(Qpn::new(3), true);
        push(&cq, 2);
        assert_eq!((poller.join().unwrap(), rest_of(&cq)), (Some(0), vec![2]));
    });
}

#[test]
fn a_purge_never_strikes_the_completion_that_takes_over_a_cell() {
    model(|| {
        let (cq, _) = completion_queue(1);
        cq.push(Completion { qpn: Qpn::new(3), ..completion(0) }, false).unwrap();
        let purger = spawn(&cq, |cq| cq.purge(Qpn::new(3), true));
        cq.poll().unwrap();
        push(&cq, 1);
        purger.join().unwrap();
        assert_eq!(rest_of(&cq), [1]);
    });
}

#[test]
fn a_completion_between_an_empty_poll_and_an_arming_is_announced_once() {
    model(|| {
        let (cq, events) = completion_queue(1);
        let shard = spawn(&cq, |cq| push(cq, 0));
        cq.arm(Arm::Any);
        shard.join().unwrap();
        assert_eq!(events.load(Relaxed), 1);
    });
}
