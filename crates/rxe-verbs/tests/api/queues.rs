//! Waiting, notification, overflow, limits and draining.

use std::time::Duration;

use rxe_verbs::*;

use crate::rig::*;

const NOWHERE: Remote = Remote { address: 0, rkey: Rkey(0) };

#[test]
fn waits_end_when_their_time_is_up() -> Result<()> {
    let rig = Rig::new()?;
    let channel = rig.device.create_channel()?;
    for timeout in [Duration::ZERO, Duration::from_millis(5)] {
        let began = rig.device.clock();
        let errors = [
            rig.a.cq.wait(timeout).err(),
            channel.wait(timeout).err(),
            rig.device.wait_event(timeout).err(),
        ];
        assert_eq!(errors.map(|error| error.unwrap().kind()), [ErrorKind::TimedOut; 3]);
        assert!(rig.device.clock() - began >= 3 * timeout);
    }
    assert_refused(channel.create_cq(1)?.wait(None), "wait on that");
    rig.a.qp.post(Request::write((), NOWHERE))?;
    rig.a.cq.wait(Duration::MAX)?.check()
}

#[test]
fn a_queue_armed_for_solicited_messages_announces_only_those_and_only_once() -> Result<()> {
    let rig = Rig::new()?;
    let (channel, sender) = (rig.device.create_channel()?, End::new(&rig.pd, QpKind::Rc)?);
    let cq = channel.create_cq(4)?;
    let qp = rig.pd.create_qp(QpKind::Rc, &cq)?;
    connect(&qp, &sender.qp)?;
    cq.arm(Arm::Solicited)?;
    let solicited = || Request::send(()).solicited();
    for (request, announced) in
        [(Request::send(()), None), (solicited(), Some(cq.id())), (solicited(), None)]
    {
        qp.post_receive(0, ())?;
        sender.run(request)?.check()?;
        assert_eq!(channel.poll()?, announced);
    }
    Ok(())
}

#[test]
fn an_overflow_keeps_what_fitted_and_a_reset_returns_the_rest() -> Result<()> {
    let rig = Rig::new()?;
    rig.a.cq.resize(2)?;
    (0..5).try_for_each(|id| rig.a.qp.post_receive(id, rig.buffer(&[0])))?;
    rig.a.qp.abort()?;
    assert_eq!(rig.device.wait_event(PATIENCE)?, Event::CqOverflow(rig.a.cq.id()));
    assert_eq!([rig.a.next()?.id, rig.a.next()?.id], [0, 1]);
    assert_eq!(rig.a.next().unwrap_err().kind(), ErrorKind::Overflow);
    assert_eq!(rig.a.qp.reset()?.count(), 3);
    Ok(())
}

#[test]
fn a_shared_queue_reports_its_limit_and_a_failed_members_last_receive() -> Result<()> {
    let rig = Rig::new()?;
    let (srq, sender) = (rig.pd.create_srq(2, 1)?, End::new(&rig.pd, QpKind::Rc)?);
    let qp = rig.pd.qp_builder(QpKind::Rc, &rig.b.cq).srq(&srq).build()?;
    connect(&qp, &sender.qp)?;
    (0..2).try_for_each(|id| srq.post_receive(id, ()))?;
    assert_refused(srq.post_receive(2, ()), "full");
    assert_refused(qp.post_receive(2, ()), "no receive queue of its own");
    assert_refused(srq.resize(1), "holds 2");
    srq.resize(3)?;
    srq.post_receive(2, ())?;

    srq.set_limit(2)?;
    for event in [None, Some(Event::SrqLimit(srq.id()))] {
        sender.run(Request::send(()))?.check()?;
        assert_eq!(rig.device.poll_event()?, event);
    }
    drop(srq);
    sender.run(Request::send(()))?.check()?;
    assert_eq!([(); 3].map(|()| rig.b.next().unwrap().id), [0, 1, 2]);
    qp.abort()?;
    assert_eq!(rig.device.poll_event()?, Some(Event::LastReceive(qp.id())));
    Ok(())
}

#[test]
fn a_drained_queue_pair_holds_new_work_until_it_resumes() -> Result<()> {
    let rig = Rig::new()?;
    rig.a.qp.drain()?;
    assert_eq!(rig.device.wait_event(PATIENCE)?, Event::Drained(rig.a.qp.id()));
    rig.a.qp.post(Request::write((), NOWHERE))?;
    assert!(rig.a.cq.wait(Duration::from_millis(20)).is_err());
    rig.a.qp.resume()?;
    rig.a.next()?.check()
}

#[test]
fn a_completion_queue_can_hold_a_million() -> Result<()> {
    assert_eq!(Rig::new()?.device.create_cq(1 << 20)?.capacity(), 1 << 20);
    Ok(())
}

#[test]
fn a_parent_domain_shares_its_memory_and_uses_its_thread_domain() -> Result<()> {
    let device = Device::open()?;
    let (pd, cq, domain) =
        (device.create_pd()?, device.create_cq(4)?, device.create_thread_domain());
    let parent = pd.create_parent_domain(&domain);
    let (a, b) = (parent.create_qp(QpKind::Rc, &cq)?, pd.create_qp(QpKind::Rc, &cq)?);
    let neighbour = pd.qp_builder(QpKind::Rc, &cq).thread_domain(&domain).build()?;
    let slot = |qp: &Qp| qp.endpoint().qpn.slot();
    assert!(slot(&a) == slot(&neighbour) && slot(&a) != slot(&b));

    connect(&a, &b)?;
    let shared = parent.create_region(8, Access::REMOTE_READ)?;
    a.post(Request::read(pd.create_buffer(8)?, shared.remote()))?;
    assert_eq!(cq.wait(PATIENCE)?.into_buffer()?.len(), 8);
    Ok(())
}
