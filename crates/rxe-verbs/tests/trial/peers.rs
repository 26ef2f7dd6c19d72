//! The parts that talk to another process. The test carries their endpoints across.

use std::net::IpAddr;
use std::thread;
use std::time::Duration;

use rxe_verbs::*;

use crate::{PATIENCE, cue};

const MESSAGE_LEN: usize = 16 << 10;
const DEPTH: usize = 16;
const ROUNDS: u32 = 20;
const READ_LEN: usize = 1 << 28;

fn open() -> Result<(Pd, Cq)> {
    let device = Device::open()?;
    Ok((device.create_pd()?, device.create_cq(1024)?))
}

fn meet(qp: Qp, options: ConnectOptions) -> Result<Qp> {
    println!("endpoint {}", qp.endpoint());
    qp.connect_with(cue().parse()?, options).map(|()| qp)
}

/// Streams numbered messages until its input ends, with the usual seven retries of `timeout_ms`.
pub fn source(timeout_ms: usize) -> Result<()> {
    let (pd, cq) = open()?;
    let options = ConnectOptions::default().ack_timeout(Duration::from_millis(timeout_ms as u64));
    let qp = meet(pd.create_qp(QpKind::Rc, &cq)?, options)?;
    let (stop, mut spare, mut sent) =
        (thread::spawn(cue), pd.create_buffers(DEPTH, MESSAGE_LEN)?, 0);
    while !stop.is_finished() {
        let mut message = spare.pop().map_or_else(|| cq.wait(PATIENCE)?.into_buffer(), Ok)?;
        message.fill(sent as u8);
        qp.post(Request::send(message).immediate(sent))?;
        sent += 1;
        if sent == 2 * DEPTH as u32 {
            println!("streaming");
        }
    }
    qp.post(Request::send(()).id(1))?;
    loop {
        let done = cq.wait(PATIENCE)?;
        done.check()?;
        if done.id == 1 {
            println!("{sent} sent");
            return Ok(());
        }
    }
}

/// Checks the streams of `count` sources through one shared receive queue.
pub fn sink(count: usize) -> Result<()> {
    let (pd, cq) = open()?;
    let srq = pd.create_srq(2 * DEPTH as u32, 1)?;
    pd.create_buffers(2 * DEPTH, MESSAGE_LEN)?
        .into_iter()
        .try_for_each(|b| srq.post_receive(0, b))?;
    let qp = |_| meet(pd.qp_builder(QpKind::Rc, &cq).srq(&srq).build()?, ConnectOptions::default());
    let qps = (0..count).map(qp).collect::<Result<Vec<_>>>()?;
    let (mut expected, mut ended) = (vec![0; count], 0);
    while ended < count {
        let done = cq.wait(PATIENCE)?;
        let next = &mut expected[qps.iter().position(|qp| qp.qpn() == done.qpn).unwrap()];
        let (number, message) = (done.immediate, done.into_buffer()?);
        if let Some(number) = number {
            assert!(number == *next && *message == [number as u8; MESSAGE_LEN]);
            *next += 1;
        }
        ended += usize::from(number.is_none());
        srq.post_receive(0, message)?;
    }
    println!("{} received", expected.iter().sum::<u32>());
    // Under loss, the last ACK may have to be sent again.
    cue();
    Ok(())
}

/// Answers all but the last message, and exits on that one without dropping anything.
pub fn echo() -> Result<()> {
    let (pd, cq) = open()?;
    let qp = meet(pd.create_qp(QpKind::Rc, &cq)?, ConnectOptions::default())?;
    (0..=ROUNDS).try_for_each(|_| qp.post_receive(0, ()))?;
    println!("ready");
    loop {
        let Some(message) = cq.poll()? else { continue };
        message.check()?;
        if message.immediate == Some(ROUNDS) {
            std::process::exit(0);
        }
        qp.post(Request::send(()).unsignaled())?;
    }
}

/// Talks to `echo` with no retry to spare, beside `dead` queue pairs to hosts that are not there.
///
/// A neighbour that does not answer holds its packets for three seconds, longer than the timeout.
pub fn ping(dead: usize) -> Result<()> {
    let (pd, cq) = open()?;
    let options = ConnectOptions::default().ack_timeout(Duration::from_secs(2)).retries(0);
    let qp = meet(pd.create_qp(QpKind::Rc, &cq)?, options)?;
    cue();

    let (region, unheard) =
        (pd.create_region(1 << 20, Access::empty())?, pd.device().create_cq(1024)?);
    let IpAddr::V4(ours) = qp.endpoint().gid.ip() else { panic!("the test uses IPv4") };
    let stuck = (0..dead).map(|index| {
        let ([a, b, c, _], qp) = (ours.octets(), pd.create_qp(QpKind::Rc, &unheard)?);
        let mut nobody = qp.endpoint();
        nobody.gid = IpAddr::from([a, b, c, 100 + index as u8]).into();
        qp.connect(nobody)?;
        qp.post(Request::write(region.span(..)?, region.remote()))?;
        Ok(qp)
    });
    let _stuck = stuck.collect::<Result<Vec<_>>>()?;

    for round in 0..=ROUNDS {
        qp.post_receive(0, ())?;
        qp.post(Request::send(()).immediate(round))?;
        (0..if round < ROUNDS { 2 } else { 1 }).try_for_each(|_| cq.wait(PATIENCE)?.check())?;
    }
    Ok(())
}

/// Offers a large region, and makes no further call until it is told to play `echo` as well.
pub fn readable() -> Result<()> {
    let (pd, cq) = open()?;
    let region = pd.create_region(READ_LEN, Access::REMOTE_READ)?;
    region.write(0, b"asleep")?;
    let _qp = meet(pd.create_qp(QpKind::Rc, &cq)?, ConnectOptions::default())?;
    println!("region {} {}", region.remote().address, region.remote().rkey.0);
    cue();
    echo()
}

/// Checks a little of what `readable` offers, and then reads all of it over and over.
pub fn reader() -> Result<()> {
    let (pd, cq) = open()?;
    let qp = meet(pd.create_qp(QpKind::Rc, &cq)?, ConnectOptions::default())?;
    let line = cue();
    let (address, rkey) = line.split_once(' ').unwrap();
    let remote = Remote { address: address.parse().unwrap(), rkey: Rkey(rkey.parse().unwrap()) };
    qp.post(Request::read(pd.create_buffer(6)?, remote))?;
    assert_eq!(*cq.wait(PATIENCE)?.into_buffer()?, *b"asleep");

    let region = pd.create_region(READ_LEN, Access::empty())?;
    let read = || Ok(qp.post(Request::read(region.span(..)?, remote))?);
    (0..8).try_for_each(|_| read())?;
    println!("reading");
    loop {
        cq.wait(None)?.check().and_then(|()| read())?;
    }
}
