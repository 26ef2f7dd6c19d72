//! Each operation moves the right bytes.

use std::sync::atomic::Ordering::SeqCst;

use rxe_verbs::*;

use crate::rig::*;

#[test]
fn a_send_gathers_and_a_receive_scatters() -> Result<()> {
    let (rig, data) = (Rig::new()?, pattern(10_000));
    let before = rig.device.clock();
    rig.b.qp.post_receive(5, [3, 9000, 2000, 10].map(|len| rig.pd.create_buffer(len).unwrap()))?;
    let parts = [&data[..4097], &[], &data[4097..]].map(|part| rig.buffer(part));
    let sent = rig.a.run(Request::send(parts).immediate(0x0102_0304).id(4))?;
    assert_eq!((sent.id, sent.kind, sent.buffers.count()), (4, CompletionKind::Send, 3));

    let got = rig.b.next()?;
    assert_eq!((got.id, got.len, got.immediate), (5, 10_000, Some(0x0102_0304)));
    assert!((before..=rig.device.clock()).contains(&got.timestamp));
    assert!(got.buffers.iter().map(|buffer| buffer.len()).eq([3, 9000, 997, 0]));
    assert_eq!(got.buffers.flat_map(|buffer| buffer.to_vec()).collect::<Vec<_>>(), data);
    Ok(())
}

#[test]
fn writes_and_reads_are_exact_despite_faults() -> Result<()> {
    let faulty = Device::options().embedded().faults("loss=3%,reorder=3%,duplicate=3%");
    let (rig, data) = (Rig::on(faulty.open()?, QpKind::Rc)?, pattern(500_000));
    let (here, there) = (
        rig.pd.create_region(500_000, Access::empty())?,
        rig.pd.create_region(500_002, Access::all())?,
    );
    here.write(0, &data)?;
    let halves = [here.span(..77)?, here.span(77..)?];
    rig.a.qp.post(Request::write(&halves[..], there.remote().offset(1)).unsignaled())?;
    let read = rig.a.run(Request::read(rig.pd.create_buffer(500_002)?, there.remote()))?;
    assert!(*read.into_buffer()? == [&[0], &data[..], &[0]].concat());
    Ok(())
}

#[test]
fn atomics_atomic_writes_and_flushes_act_on_the_word() -> Result<()> {
    let rig = Rig::new()?;
    let region = rig.pd.create_region(16, Access::all())?;
    let (word, old) = (region.remote().offset(8), || rig.buffer(&[9; 8]));
    let fetch = |request| rig.a.run(request)?.into_buffer().map(|old| old.to_vec());

    rig.a.run(Request::atomic_write(40_u64.to_ne_bytes(), word))?.check()?;
    assert_eq!(fetch(Request::fetch_add(old(), word, 2))?, 40_u64.to_ne_bytes());
    assert_eq!(fetch(Request::compare_swap(old(), word, 41, 0).fenced())?, 42_u64.to_ne_bytes());
    assert_eq!(fetch(Request::compare_swap(old(), word, 42, 7))?, 42_u64.to_ne_bytes());
    rig.a.run(Request::flush(word, 8))?.check()?;
    assert_eq!((region.atomic(0)?.load(SeqCst), region.atomic(8)?.load(SeqCst)), (0, 7));
    Ok(())
}

#[test]
fn an_unreliable_write_with_immediate_data_uses_up_a_receive() -> Result<()> {
    let rig = Rig::on(Device::options().embedded().open()?, QpKind::Uc)?;
    let region = rig.pd.create_region(5, Access::REMOTE_WRITE)?;
    rig.b.qp.post_receive(0, rig.buffer(b"untouched"))?;
    rig.a.run(Request::write(b"hello", region.remote()).immediate(1))?.check()?;
    let got = rig.b.next()?;
    assert_eq!((got.kind, got.len, got.immediate), (CompletionKind::WriteReceived, 5, Some(1)));
    assert!(got.into_buffer()?.is_empty());
    assert_eq!(contents(&region), b"hello");
    Ok(())
}

#[test]
fn same_host_traffic_works_from_every_address_and_datagrams_name_their_sender() -> Result<()> {
    let rig = Rig::new()?;
    for (index, gid) in rig.device.info()?.gids.into_iter().enumerate() {
        let (gid, cq) = (gid.unwrap(), &rig.a.cq);
        let own = rig.pd.qp_builder(QpKind::Rc, cq).gid_index(index).build()?;
        own.connect(own.endpoint())?;
        own.post_receive(0, rig.buffer(&[0; 4]))?;
        own.post(Request::send(b"self").unsignaled())?;
        assert_eq!(*rig.a.next()?.into_buffer()?, *b"self");

        let from = rig.pd.create_qp(QpKind::Ud, cq)?;
        let to = rig.pd.qp_builder(QpKind::Ud, cq).qkey(77).build()?;
        to.post_receive(0, rig.buffer(&[0; 64]))?;
        let address = rig.pd.create_address_handle(gid)?;
        from.post(Request::send(b"wrong key").to(&address, to.qpn(), 78).unsignaled())?;
        from.post(Request::send(b"datagram").to(&address, to.qpn(), 77).unsignaled())?;
        let got = rig.a.next()?;
        let (sender, bytes) = (got.sender.unwrap(), got.into_buffer()?);
        assert_eq!((sender.qpn, sender.gid(&bytes)), (from.qpn(), Some(gid)));
        assert_eq!(bytes[Sender::HEADER_LEN..], *b"datagram");
    }
    Ok(())
}

#[test]
fn xrc_delivers_to_the_queue_that_the_sender_names() -> Result<()> {
    let rig = Rig::new()?;
    let (domain, sender) = (rig.device.create_xrc_domain()?, End::new(&rig.pd, QpKind::XrcSend)?);
    let receiver = rig.pd.qp_builder(QpKind::XrcReceive, &rig.b.cq).xrc_domain(&domain).build()?;
    connect(&sender.qp, &receiver)?;
    for (end, text) in [(&rig.a, b"one"), (&rig.b, b"two")] {
        let srq = domain.create_srq(&rig.pd, &end.cq, 4, 1)?;
        srq.post_receive(0, rig.buffer(&[0; 8]))?;
        sender.run(Request::send(text).to_srq(srq.number().unwrap()))?.check()?;
        assert_eq!(*end.next()?.into_buffer()?, *text);
    }
    Ok(())
}

#[test]
fn posts_leave_and_are_served_though_nobody_calls_again() -> Result<()> {
    let rig = Rig::new()?;
    let region = rig.pd.create_region(8, Access::REMOTE_WRITE)?;
    for round in 1..=5_u64 {
        // Long polling is what lets later posts be deferred.
        let until = rig.device.clock() + std::time::Duration::from_millis(20);
        while rig.device.clock() < until {
            _ = rig.a.cq.poll()?;
        }
        for value in [0, 0, round] {
            rig.a.qp.post(Request::write(&value.to_ne_bytes(), region.remote()))?;
        }
        eventually(|| region.atomic(0).unwrap().load(SeqCst) == round);
    }
    Ok(())
}
