//! A buffer comes back exactly once, and never while the engine has it.

use rxe_verbs::*;

use crate::rig::*;

fn first_bytes(buffers: Buffers) -> Vec<u8> {
    let first = |mut buffer: Buffer| buffer.set_len(1).map(|()| buffer[0]).unwrap();
    buffers.map(first).collect()
}

#[test]
fn unsignaled_buffers_come_back_with_the_next_completion() -> Result<()> {
    let rig = Rig::new()?;
    let region = rig.pd.create_region(1, Access::REMOTE_WRITE)?;
    let write = |byte| Request::write(rig.buffer(&[byte]), region.remote());
    rig.a.qp.post_all([write(1).unsignaled(), write(2).unsignaled(), write(3), write(4)])?;
    for (own, earlier) in [(3, &[1, 2][..]), (4, &[])] {
        let done = rig.a.next()?;
        assert_eq!(first_bytes(done.buffers), [own]);
        assert_eq!(first_bytes(done.unsignaled), earlier);
    }
    Ok(())
}

#[test]
fn a_failed_unsignaled_request_and_those_flushed_after_it_return_their_buffers() -> Result<()> {
    let rig = Rig::new()?;
    let region = rig.pd.create_region(1, Access::REMOTE_WRITE)?;
    let write =
        |byte, at| Request::write(rig.buffer(&[byte]), region.remote().offset(at)).unsignaled();
    rig.a.qp.post_receive(0, rig.buffer(&[4]))?;
    rig.a.qp.post_all([write(1, 0), write(2, 1), write(3, 0)])?;

    let culprit = rig.a.next()?;
    assert_refused(culprit.check(), "remote key, rights or range");
    assert_eq!((first_bytes(culprit.unsignaled), first_bytes(culprit.buffers)), (vec![1], vec![2]));
    let mut flushed =
        [rig.a.next()?, rig.a.next()?].map(|done| (first_bytes(done.buffers), done.status));
    flushed.sort_by_key(|(bytes, _)| bytes[0]);
    assert_eq!(flushed, [3, 4].map(|byte| (vec![byte], Status::Flushed)));
    assert_eq!(rig.device.wait_event(PATIENCE)?, Event::QpFailed(rig.b.qp.id()));
    assert_refused(rig.b.qp.check(), "outside the key's range");
    Ok(())
}

#[test]
fn a_refused_post_returns_its_buffers() -> Result<()> {
    let (rig, elsewhere) = (Rig::new()?, Rig::new()?);
    let nowhere = Remote { address: 0, rkey: Rkey(0) };
    let many = |count| (0..count).map(|_| rig.buffer(&[1])).collect::<Buffers>();
    let refusals = [
        (Request::send(rig.device.create_pd()?.create_buffer(1)?), 1, "another protection domain"),
        (Request::send([rig.buffer(&[1]), elsewhere.buffer(&[1])]), 2, "another protection domain"),
        (Request::send(many(5)), 5, "more than the 4"),
        (Request::send(many(33)), 33, "at most 32"),
        (Request::send(&[0; 65]), 0, "more than the 64"),
        (Request::read(b"constant", nowhere), 0, "only SEND and WRITE"),
        (Request::read(many(1), nowhere).immediate(1), 1, "immediate data"),
        (Request::fetch_add(many(1), nowhere, 1), 1, "8 bytes"),
    ];
    for (request, count, cause) in refusals {
        let refused = rig.a.qp.post(request).unwrap_err();
        assert!(refused.to_string().contains(cause), "{refused}");
        assert_eq!(refused.buffers.count(), count);
    }
    assert_refused(rig.a.qp.post_receive(0, elsewhere.buffer(&[1])), "another protection domain");
    assert_refused(rig.a.qp.post_receive(0, b"constant"), "not a slice");

    (0..128).try_for_each(|_| rig.a.qp.post(Request::write((), nowhere).unsignaled()))?;
    let full = rig.a.qp.post(Request::send(many(1))).unwrap_err();
    assert_eq!((full.error.kind(), full.buffers.count()), (ErrorKind::QueueFull, 1));
    Ok(())
}

#[test]
fn completions_from_before_a_reset_never_release_later_buffers() -> Result<()> {
    let rig = Rig::new()?;
    rig.a.qp.post(Request::send(rig.buffer(&[1])))?;
    rig.a.qp.post_receive(1, rig.buffer(&[2]))?;
    rig.a.qp.abort()?;
    assert_eq!(first_bytes(rig.a.qp.reset()?), [1, 2]);

    rig.a.qp.post_receive(2, rig.buffer(&[0]))?;
    assert!(rig.a.cq.poll()?.is_none());
    assert!(rig.b.qp.reset()?.is_empty());
    connect(&rig.a.qp, &rig.b.qp)?;
    rig.b.run(Request::send(&[9]))?.check()?;
    let got = rig.a.next()?;
    assert_eq!((got.id, first_bytes(got.buffers)), (2, vec![9]));
    Ok(())
}

#[test]
fn shared_receives_come_back_as_themselves_in_any_order() -> Result<()> {
    let rig = Rig::new()?;
    let srq = rig.pd.create_srq(2, 1)?;
    let mut qps = Vec::new();
    for (id, end) in [&rig.a, &rig.b].into_iter().enumerate() {
        let sender = End::new(&rig.pd, QpKind::Rc)?;
        qps.push(rig.pd.qp_builder(QpKind::Rc, &end.cq).srq(&srq).build()?);
        connect(&sender.qp, &qps[id])?;
        srq.post_receive(id as u64, rig.buffer(&[0]))?;
        sender.run(Request::send(&[10 + id as u8]))?.check()?;
    }
    // The completions outlive the queue pairs, because the receives were not theirs.
    drop(qps);
    for (id, end) in [(1, &rig.b), (0, &rig.a)] {
        let got = end.next()?;
        assert_eq!((got.id, first_bytes(got.buffers)), (id, vec![10 + id as u8]));
        srq.post_receive(9, rig.buffer(&[0]))?;
    }
    Ok(())
}

#[test]
fn a_shared_receive_gives_up_its_place_when_its_completion_queue_is_dropped() -> Result<()> {
    let rig = Rig::new()?;
    let srq = rig.pd.create_srq(1, 1)?;
    for cq_goes_first in [false, true] {
        let (cq, sender) = (rig.device.create_cq(1)?, End::new(&rig.pd, QpKind::Rc)?);
        let qp = rig.pd.qp_builder(QpKind::Rc, &cq).srq(&srq).build()?;
        let cq = (!cq_goes_first).then_some(cq);
        connect(&sender.qp, &qp)?;
        srq.post_receive(0, rig.buffer(&[0]))?;
        sender.run(Request::send(&[1]))?.check()?;
        drop((qp, cq));
    }
    Ok(srq.post_receive(0, ())?)
}

#[test]
fn objects_can_be_dropped_in_any_order_or_leaked_with_work_in_flight() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..20 {
        let Rig { device, pd, a, b } = Rig::new()?;
        let region = pd.create_region(1 << 18, Access::all())?;
        b.qp.post_receive(0, pd.create_buffer(1 << 18)?)?;
        a.qp.post(Request::send(region.span(..)?))?;
        b.qp.post(Request::read(pd.create_buffer(1 << 18)?, region.remote()))?;
        let mut objects: Vec<Box<dyn Send>> = vec![
            Box::new(device),
            Box::new(pd),
            Box::new(region),
            Box::new(a.qp),
            Box::new(a.cq),
            Box::new(b.cq),
        ];
        if round == 0 {
            std::mem::forget(b.qp)
        } else {
            objects.push(Box::new(b.qp))
        }
        rng.shuffle(&mut objects);
    }
    Ok(())
}

#[test]
fn a_connection_works_after_its_device_and_domain_are_dropped() -> Result<()> {
    let Rig { device, pd, a, b } = Rig::new()?;
    b.qp.post_receive(0, pd.create_buffer(5)?)?;
    drop((device, pd, a.cq));
    a.qp.post(Request::send(b"still"))?;
    assert_eq!(*b.next()?.into_buffer()?, *b"still");
    Ok(())
}

#[test]
fn a_long_list_of_buffers_is_dropped_without_recursion() -> Result<()> {
    let list: Buffers = Rig::new()?.pd.create_buffers(200_000, 0)?.into_iter().collect();
    assert_eq!(list.iter().count(), 200_000);
    Ok(())
}

#[test]
fn the_completions_of_a_reset_or_dropped_queue_pair_take_no_room() -> Result<()> {
    let rig = Rig::new()?;
    let cq = rig.device.create_cq(4)?;
    let flush = |ids: std::ops::Range<u64>| -> Result<Qp> {
        let qp = rig.pd.create_qp(QpKind::Rc, &cq)?;
        ids.into_iter().try_for_each(|id| qp.post_receive(id, ()))?;
        qp.abort().map(|()| qp)
    };
    let (_first, reset) = (flush(0..1)?, flush(10..13)?);
    reset.reset()?;
    drop(flush(20..23)?);
    let _last = flush(1..4)?;
    let ids: Vec<_> = std::iter::from_fn(|| cq.poll().unwrap()).map(|done| done.id).collect();
    assert_eq!(ids, [0, 1, 2, 3]);
    Ok(())
}

#[test]
fn a_shared_receive_gives_up_its_place_when_its_completion_finds_no_room() -> Result<()> {
    let rig = Rig::new()?;
    let (srq, cq) = (rig.pd.create_srq(2, 1)?, rig.device.create_cq(1)?);
    let sender = End::new(&rig.pd, QpKind::Rc)?;
    let qp = rig.pd.qp_builder(QpKind::Rc, &cq).srq(&srq).build()?;
    connect(&sender.qp, &qp)?;
    for id in 0..2 {
        srq.post_receive(id, rig.buffer(&[0]))?;
        sender.qp.post(Request::send(&[1]))?;
    }
    while rig.device.wait_event(PATIENCE)? != Event::QpFailed(qp.id()) {}
    assert_eq!(cq.poll()?.map(|done| done.id), Some(0));
    Ok((2..4).try_for_each(|id| srq.post_receive(id, ()))?)
}
