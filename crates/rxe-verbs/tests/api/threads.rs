//! Many threads on the same objects.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::thread::{scope, yield_now};

use rxe_verbs::*;

use crate::rig::*;

/// Posts, and waits for room if there is none.
fn post_patiently(qp: &Qp, mut buffers: Buffers, request: impl Fn(Buffers) -> Request<'static>) {
    while let Err(refused) = qp.post(request(buffers)) {
        assert_eq!(refused.error.kind(), ErrorKind::QueueFull, "{refused}");
        buffers = refused.buffers;
        yield_now();
    }
}

#[test]
fn rings_wrap_under_many_posters_and_sleepers_with_each_buffer_returned_once() -> Result<()> {
    const EACH: usize = 300;
    let rig = Rig::new()?;
    let (cq, counter) =
        (rig.device.create_cq(16)?, rig.pd.create_region(8, Access::REMOTE_ATOMIC)?);
    let qp = rig.pd.qp_builder(QpKind::Rc, &cq).send_depth(16).build()?;
    qp.connect(qp.endpoint())?;
    let post = || {
        for (n, buffer) in rig.pd.create_buffers(EACH, 8).unwrap().into_iter().enumerate() {
            post_patiently(&qp, buffer.into(), |old| {
                let request = Request::fetch_add(old, counter.remote(), 1);
                if n % 2 == 0 { request.unsignaled() } else { request }
            });
        }
    };
    // Each takes a fixed share, so one that missed its wake-up would be left asleep.
    let take = || {
        let buffers = (0..EACH / 2)
            .map(|_| cq.wait(PATIENCE).unwrap())
            .flat_map(|done| done.buffers.chain(done.unsignaled));
        buffers.map(|old| u64::from_ne_bytes(old[..].try_into().unwrap())).collect::<Vec<_>>()
    };
    let began = std::time::Instant::now();
    let mut olds = scope(|scope| {
        let takers = [(); 3].map(|()| (scope.spawn(post), scope.spawn(take)).1);
        takers.map(|taker| taker.join().unwrap()).concat()
    });
    assert!(began.elapsed() < PATIENCE);
    olds.sort_unstable();
    assert!(olds.into_iter().eq(0..3 * EACH as u64));
    Ok(())
}

#[test]
fn resizing_under_traffic_keeps_the_order() -> Result<()> {
    const COUNT: u64 = 1000;
    let rig = Rig::new()?;
    let (srq, sender) = (rig.pd.create_srq(8, 0)?, End::new(&rig.pd, QpKind::Rc)?);
    let qp = rig.pd.qp_builder(QpKind::Rc, &rig.b.cq).srq(&srq).build()?;
    connect(&qp, &sender.qp)?;
    let post = |id| {
        srq.post_receive(id, ())
            .and_then(|()| sender.qp.post(Request::send(()).immediate(id as u32)))
    };
    (0..8).try_for_each(post)?;
    scope(|scope| {
        let traffic = scope.spawn(|| {
            (0..COUNT).try_for_each(|id| {
                let got = rig.b.next()?;
                assert_eq!((got.id, got.immediate), (id, Some(id as u32)));
                sender.next()?.check().and_then(|()| Ok(post(id + 8)?))
            })
        });
        while !traffic.is_finished() {
            rig.b.cq.resize(fastrand::u32(16..200))?;
            srq.resize(fastrand::u32(16..200))?;
            yield_now();
        }
        traffic.join().unwrap()
    })
}

#[test]
fn draining_failing_and_resetting_beside_a_poster_strand_no_request() -> Result<()> {
    let rig = Rig::new()?;
    let (End { qp, cq }, region) =
        (End::new(&rig.pd, QpKind::Rc)?, rig.pd.create_region(8, Access::all())?);
    let out = AtomicUsize::new(0);
    let back =
        |buffers: &mut dyn Iterator<Item = Buffer>| _ = out.fetch_sub(buffers.count(), SeqCst);
    let take = || cq.poll().unwrap().map(|done| back(&mut done.buffers.chain(done.unsignaled)));
    let disturb = || -> Result<()> {
        for round in 0..30 {
            back(&mut qp.reset()?);
            qp.connect(qp.endpoint())?;
            eventually(|| take().is_some());
            qp.drain()?;
            let mut event = rig.device.wait_event(PATIENCE)?;
            // One of its own requests from before the reset may arrive half-way through `connect`.
            if event == Event::Established(qp.id()) {
                event = rig.device.wait_event(PATIENCE)?;
            }
            assert_eq!(event, Event::Drained(qp.id()));
            qp.resume()?;
            if round % 2 == 1 {
                qp.abort()?;
            }
            assert_eq!(rig.device.poll_event()?, None);
        }
        Ok(())
    };
    scope(|scope| {
        let disturber = scope.spawn(disturb);
        while !disturber.is_finished() {
            out.fetch_add(1, SeqCst);
            if let Err(mut refused) = qp.post(Request::read(rig.buffer(&[0; 8]), region.remote())) {
                back(&mut refused.buffers);
                yield_now();
            }
        }
        disturber.join().unwrap()
    })?;
    eventually(|| take().is_none() && out.load(SeqCst) == 0);
    Ok(())
}

#[test]
fn two_peers_and_the_program_add_to_one_word_without_loss() -> Result<()> {
    let rig = Rig::new()?;
    let region = rig.pd.create_region(16, Access::REMOTE_ATOMIC)?;
    let add = |end: &End| -> Result<()> {
        let old = region.span(8..)?;
        (0..10).try_for_each(|_| {
            end.qp.post_all((0..100).map(|_| Request::fetch_add(old, region.remote(), 1)))?;
            (0..100).try_for_each(|_| end.next()?.check())
        })
    };
    let (word, mut own) = (region.atomic(0)?, 0);
    scope(|scope| {
        let peers = [scope.spawn(|| add(&rig.a)), scope.spawn(|| add(&rig.b))];
        while !peers.iter().all(|peer| peer.is_finished()) {
            (0..100).for_each(|_| _ = word.fetch_add(1, SeqCst));
            own += 100;
            yield_now();
        }
        peers.into_iter().try_for_each(|peer| peer.join().unwrap())
    })?;
    assert_eq!(word.load(SeqCst), own + 2000);
    Ok(())
}

#[test]
fn whoever_sees_the_last_word_of_a_write_sees_the_rest() -> Result<()> {
    const LEN: usize = 20_000;
    let rig = Rig::new()?;
    let (region, mut buffer) =
        (rig.pd.create_region(LEN, Access::REMOTE_WRITE)?, rig.pd.create_buffer(LEN)?);
    for fill in 1..=50 {
        buffer.fill(fill);
        rig.a.qp.post(Request::write(buffer, region.remote()))?;
        let began = std::time::Instant::now();
        while region.atomic(LEN - 8)?.load(Acquire) as u8 != fill {
            assert!(began.elapsed() < PATIENCE);
        }
        assert!(contents(&region) == [fill; LEN]);
        buffer = rig.a.next()?.into_buffer()?;
    }
    Ok(())
}
