//! The parts that need no second process.

use std::net::IpAddr;
use std::thread;
use std::time::Duration;

use rxe_verbs::*;

use crate::{PATIENCE, cue};

/// Two threads that sleep between messages. A lost wake-up would time out with a completion waiting.
pub fn ping_pongs(count: usize) -> Result<()> {
    let device = Device::open()?;
    let pd = device.create_pd()?;
    let end = || -> Result<_> {
        let channel = device.create_channel()?;
        let (sends, receives) = (device.create_cq(128)?, channel.create_cq(1)?);
        let builder = pd.qp_builder(QpKind::Rc, &sends).receive_cq(&receives);
        let qp = builder.thread_domain(&device.create_thread_domain()).build()?;
        qp.post_receive(0, ())?;
        receives.arm(Arm::Any)?;
        Ok((qp, sends, receives, channel))
    };
    let (a, b) = (end()?, end()?);
    a.0.connect(b.0.endpoint())?;
    b.0.connect(a.0.endpoint())?;
    let play =
        |(qp, sends, receives, channel): &(Qp, Cq, Cq, CompletionChannel), serves| -> Result<()> {
            for turn in 0..2 * count {
                if turn.is_multiple_of(2) == serves {
                    let request = Request::send(()).immediate(turn as u32);
                    qp.post(if turn % 64 < 2 { request } else { request.unsignaled() })?;
                    if turn % 64 < 2 {
                        sends.wait(PATIENCE)?.check()?;
                    }
                } else {
                    channel.wait(PATIENCE)?;
                    receives.arm(Arm::Any)?;
                    let message = receives.poll()?.expect("an announcement has its completion");
                    assert_eq!(message.immediate, Some(turn as u32), "{:?}", message.check());
                    qp.post_receive(0, ())?;
                }
            }
            Ok(())
        };
    thread::scope(|scope| {
        let other = scope.spawn(|| play(&b, false));
        play(&a, true).and(other.join().unwrap())
    })?;
    println!("{count} ping-pongs");
    Ok(())
}

/// Four messages of 32 KiB, each of which waits long for its receive.
pub fn slow_receiver() -> Result<()> {
    let (pd, cq, qp) = connected_to_itself(ConnectOptions::default().rnr_delay(Duration::ZERO))?;
    for fill in 0..4 {
        let mut message = pd.create_buffer(32 << 10)?;
        message.fill(fill);
        qp.post(Request::send(message).unsignaled())?;
    }
    for fill in 0..4 {
        thread::sleep(Duration::from_millis(200));
        qp.post_receive(0, pd.create_buffer(32 << 10)?)?;
        assert_eq!(*cq.wait(PATIENCE)?.into_buffer()?, [fill; 32 << 10]);
    }
    Ok(())
}

/// Connections that have each carried a message, and then do nothing.
pub fn idle(count: usize) -> Result<()> {
    let (pd, cq, _) = connected_to_itself(ConnectOptions::default())?;
    let used = (0..count).map(|_| {
        let qp = pd.qp_builder(QpKind::Rc, &cq).send_depth(1).receive_depth(1).build()?;
        qp.connect(qp.endpoint())?;
        qp.post(Request::write((), Remote { address: 0, rkey: Rkey(0) }))?;
        cq.wait(PATIENCE)?.check().map(|()| qp)
    });
    let _qps = used.collect::<Result<Vec<_>>>()?;
    println!("idle");
    cue();
    Ok(())
}

/// Sleeps on a completion and on an event, until its daemon is killed.
pub fn waiter() -> Result<()> {
    let (pd, cq, qp) = connected_to_itself(ConnectOptions::default())?;
    let device = pd.device();
    qp.post_receive(7, pd.create_buffer(64)?)?;
    println!("waiting");
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(device.wait_event(PATIENCE).unwrap(), Event::DeviceFatal));
        let done = cq.wait(PATIENCE).unwrap();
        assert_eq!((done.id, done.status, done.buffers.count()), (7, Status::Flushed, 1));
    });
    qp.post(Request::send(b"late"))?;
    assert_eq!(cq.wait(PATIENCE)?.status, Status::Flushed);
    let refusals =
        [cq.wait(None).unwrap_err(), device.create_pd().unwrap_err(), qp.check().unwrap_err()];
    assert_eq!(refusals.map(|error| error.kind()), [ErrorKind::DeviceLost; 3]);
    println!("flushed");
    cue();
    // The old objects are still alive, and must not be in a new device's way.
    let (_, cq, qp) = connected_to_itself(ConnectOptions::default())?;
    qp.post_receive(0, ())?;
    qp.post(Request::send(()))?;
    cq.wait(PATIENCE)?.check()
}

/// Members on two shards join twice, have the wrong Q_Key, and leave during traffic.
pub fn multicast() -> Result<()> {
    let device = Device::open()?;
    let (pd, group) = (device.create_pd()?, IpAddr::from([239, 1, 2, 3]));
    let joined = || {
        std::fs::read_to_string("/proc/net/igmp")
            .unwrap()
            .contains(&format!("{:08X}", u32::from_ne_bytes([239, 1, 2, 3])))
    };
    let member = |qkey, domain: &ThreadDomain| -> Result<_> {
        let cq = device.create_cq(256)?;
        let qp = pd.qp_builder(QpKind::Ud, &cq).qkey(qkey).thread_domain(domain).build()?;
        pd.create_buffers(64, 64)?.into_iter().try_for_each(|buffer| qp.post_receive(0, buffer))?;
        qp.join_multicast(group).map(|()| (qp, cq))
    };
    let domains = [(); 2].map(|()| device.create_thread_domain());
    let (twice, leaver, stranger) =
        (member(1, &domains[0])?, member(1, &domains[0])?, member(2, &domains[0])?);
    let elsewhere = member(1, &domains[1])?;
    twice.0.join_multicast(group)?;
    assert!(twice.0.join_multicast(IpAddr::from([192, 0, 2, 1])).is_err());
    assert!(joined());

    let sender = pd.create_qp(QpKind::Ud, &device.create_cq(128)?)?;
    let address = pd.create_address_handle(group)?;
    for number in 0..20 {
        sender.post(Request::send(b"all").immediate(number).to(&address, Qpn::MULTICAST, 1))?;
        if number == 10 {
            leaver.0.leave_multicast(group)?;
        }
        for (_, cq) in [&twice, &elsewhere] {
            assert_eq!(cq.wait(PATIENCE)?.immediate, Some(number));
        }
    }
    assert!(twice.1.poll()?.is_none() && stranger.1.poll()?.is_none());
    assert!((10..=11).contains(&std::iter::from_fn(|| leaver.1.poll().unwrap()).count()));
    assert!(leaver.0.leave_multicast(group).is_err());
    drop((twice, stranger, elsewhere));
    // The daemon answers in order, so by now it has been told.
    Device::list()?;
    assert!(!joined());
    Ok(())
}

fn connected_to_itself(options: ConnectOptions) -> Result<(Pd, Cq, Qp)> {
    let device = Device::open()?;
    let (pd, cq) = (device.create_pd()?, device.create_cq(256)?);
    let qp = pd.create_qp(QpKind::Rc, &cq)?;
    qp.connect_with(qp.endpoint(), options).map(|()| (pd, cq, qp))
}
