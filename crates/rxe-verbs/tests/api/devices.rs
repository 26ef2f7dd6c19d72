//! Opening devices, and what their options do.

use std::time::Duration;

use rxe_verbs::*;

use crate::rig::*;

#[test]
fn every_object_can_cross_threads() {
    fn shareable<T: Send + Sync>() {}
    shareable::<(Device, Pd, Cq, CompletionChannel, Qp, Srq, XrcDomain, AddressHandle, ThreadDomain)>(
    );
    shareable::<(Buffer, Buffers, Region, SharedRegion, Window, DeviceMemory, Completion, PostError)>(
    );
}

#[test]
fn bad_options_are_refused_with_their_cause() {
    let embedded = || Device::options().embedded();
    assert_refused(embedded().name("rxe9").open(), "no device 'rxe9'");
    assert_refused(embedded().netdev("nowhere0").open(), "no network interface 'nowhere0'");
    assert_refused(embedded().faults("loss=lots").open(), "expected a chance");
    assert_refused(embedded().capture("/nowhere/file").open(), "cannot capture");
}

#[test]
fn total_loss_fails_a_request_with_the_peer_and_the_tries_and_flushes_the_rest() -> Result<()> {
    let pd = Device::options().embedded().faults("loss=100%").open()?.create_pd()?;
    let end = End::new(&pd, QpKind::Rc)?;
    let impatient = ConnectOptions::default().ack_timeout(Duration::from_millis(1)).retries(2);
    end.qp.connect_with(end.qp.endpoint(), impatient)?;
    end.qp.post_all([Request::send(b"one"), Request::send(b"two")])?;

    let (culprit, bystander) = (end.next()?, end.next()?);
    assert_eq!(culprit.check().unwrap_err().kind(), ErrorKind::Failed(Status::RetryExceeded));
    assert_eq!(bystander.status, Status::Flushed);
    for outcome in [culprit.check(), bystander.check(), end.qp.check()] {
        assert_refused(outcome, "no reply from 127.0.0.1 after 3 tries");
    }
    Ok(())
}

#[test]
fn a_capture_holds_the_packets() -> Result<()> {
    let path = std::env::temp_dir().join(format!("rxe-capture-{}.pcap", std::process::id()));
    let rig = Rig::on(Device::options().embedded().capture(&path).open()?, QpKind::Rc)?;
    rig.b.qp.post_receive(0, rig.buffer(&[0; 16]))?;
    rig.a.run(Request::send(b"on the wire"))?.check()?;
    drop(rig);
    let captured = std::fs::read(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    assert!(captured.windows(11).any(|bytes| bytes == b"on the wire"));
    Ok(())
}

#[test]
fn an_object_that_cannot_be_finished_leaves_nothing_behind() -> Result<()> {
    let (rig, foreign) = (Rig::new()?, Rig::new()?);
    let (foreign_srq, domain) = (foreign.pd.create_srq(1, 1)?, rig.device.create_xrc_domain()?);
    let builder = || rig.pd.qp_builder(QpKind::Rc, &rig.a.cq);
    assert_refused(builder().send_depth(1 << 19).build(), "depth must be from 0 to 262144");
    assert_refused(builder().receive_depth(u32::MAX).build(), "depth must be");
    assert_refused(builder().buffers_per_request(33).build(), "from 0 to 32");
    assert_refused(builder().inline_bytes(1025).build(), "inline");
    assert_refused(builder().gid_index(99).build(), "no GID at index 99");
    assert_refused(builder().receive_cq(&foreign.a.cq).build(), "different devices");
    assert_refused(builder().srq(&foreign_srq).build(), "different devices");
    assert_refused(builder().xrc_domain(&domain).build(), "XRC domain");
    assert_refused(domain.create_srq(&rig.pd, &foreign.a.cq, 1, 1), "different devices");
    assert_refused(rig.device.create_cq(0), "from 1 to");
    assert_refused(rig.pd.create_srq(1, 33), "from 0 to 32");
    assert_refused(rig.pd.create_buffer(usize::MAX), "cannot allocate");
    assert_refused(rig.pd.create_buffers(usize::MAX, 2), "cannot allocate");

    // The whole allowance is still there after a refusal, and again after a drop.
    let most = rig.device.create_device_memory(15 << 20)?;
    assert_refused(rig.device.create_device_memory(2 << 20), "at most");
    drop(most);
    rig.device.create_device_memory(16 << 20)?;
    rig.b.qp.post_receive(0, ())?;
    rig.a.run(Request::send(()))?.check()
}

#[test]
fn a_refused_connection_leaves_the_queue_pair_ready_for_another() -> Result<()> {
    let end = End::new(&Rig::new()?.pd, QpKind::Rc)?;
    let (peer, options) = (end.qp.endpoint(), ConnectOptions::default());
    assert_refused(end.qp.connect_with(peer, options.retries(8)), "from 0 to 7");
    assert_refused(end.qp.connect_with(peer, options.rnr_retries(7)), "from 0 to 6");
    assert_refused(end.qp.connect_with(peer, options.read_depth(129)), "from 0 to 128");
    assert_refused(end.qp.connect("::1,5,5,1024".parse()?), "same IP version");
    assert_refused(end.qp.post(Request::send(())), "state INIT");
    end.qp.connect(peer.to_string().parse()?)?;
    assert_refused(end.qp.connect(peer), "from RTS to RTR");
    for bad in ["", "::1,5,5", "::1,5,5,1000", "::1,16777216,5,1024", "::1,5,5,1024,"] {
        assert_refused(bad.parse::<Endpoint>(), "ADDRESS,QPN,PSN,MTU");
    }
    Ok(())
}
