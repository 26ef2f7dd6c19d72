//! Teardown under traffic: threads make, use, break and destroy connections at random.
//!
//! A buffer that has come back is filled with a mark, which must still be there when it is next
//! used. Every buffer must come back exactly once, unless its queue pair was dropped.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use rxe_verbs::*;

const THREADS: usize = 4;
const SLOTS: usize = 16;
const DEPTH: u32 = 8;
/// Enough for three packets.
const CAPACITY: usize = 700;
const MARK: u8 = 0xee;

static VERIFIED: AtomicUsize = AtomicUsize::new(0);
static FAILED: AtomicUsize = AtomicUsize::new(0);

/// Any thread may pick up any connection, so objects die on threads other than their makers'.
pub fn run(count: usize) -> Result<()> {
    let device = Device::options().embedded().faults("loss=2%,reorder=2%,duplicate=1%").open()?;
    let pd = device.create_pd()?;
    let domains = [(); 2].map(|()| device.create_thread_domain());
    let slots = [const { Mutex::new(None::<[End; 2]>) }; SLOTS];
    let made = AtomicUsize::new(0);
    let work = || -> Result<()> {
        let mut worker = Worker { pd: &pd, domains: &domains, rng: Rng::new(), spare: Vec::new() };
        while made.load(Relaxed) < count {
            let Ok(mut slot) = slots[worker.rng.usize(..SLOTS)].try_lock() else { continue };
            match &mut *slot {
                Some(ends) if worker.rng.u8(..4) > 0 => worker.disturb(ends)?,
                _ => {
                    slot.take().into_iter().flatten().try_for_each(|end| worker.destroy(end))?;
                    let ends = slot.insert([worker.create()?, worker.create()?]);
                    worker.connect(ends)?;
                    made.fetch_add(2, Relaxed);
                }
            }
            // The events of dropped objects are withdrawn, so this only has to be safe.
            if worker.rng.u8(..16) == 0 {
                device.poll_event()?;
            }
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads = [(); THREADS].map(|()| scope.spawn(work));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    let [made, verified, failed] = [&made, &VERIFIED, &FAILED].map(|count| count.load(Relaxed));
    assert!(verified > 0 && failed > 0);
    println!("{made} lifecycles, {verified} messages verified, {failed} failed or flushed");
    Ok(())
}

struct End {
    qp: Qp,
    cq: Option<Cq>,
    region: Option<SharedRegion>,
    remote: Remote,
    /// How many buffers the queue pair has.
    lent: usize,
}

struct Worker<'a> {
    pd: &'a Pd,
    domains: &'a [ThreadDomain; 2],
    rng: Rng,
    spare: Vec<Buffer>,
}

impl Worker<'_> {
    fn create(&mut self) -> Result<End> {
        let cq = self.pd.device().create_cq(2 * DEPTH)?;
        let builder = self.pd.qp_builder(QpKind::Rc, &cq).send_depth(DEPTH).receive_depth(DEPTH);
        let qp = builder.thread_domain(&self.domains[self.rng.usize(..2)]).build()?;
        let region = self.pd.create_region(CAPACITY, Access::all())?;
        Ok(End { qp, cq: Some(cq), remote: region.remote(), region: Some(region), lent: 0 })
    }

    /// The timers are short, so that they fire in the middle of everything else.
    fn connect(&mut self, ends: &mut [End; 2]) -> Result<()> {
        let options = ConnectOptions::default()
            .ack_timeout(Duration::from_micros(self.rng.u64(100..20_000)))
            .retries(self.rng.u8(..8))
            .rnr_delay(Duration::from_micros(self.rng.u64(10..2000)))
            .rnr_retries(self.rng.u8(..7));
        for side in 0..2 {
            let mut peer = ends[1 - side].qp.endpoint();
            peer.mtu = Mtu::B256;
            // A stray packet may already have failed it.
            if let Err(error) = ends[side].qp.connect_with(peer, options) {
                assert_eq!(ends[side].qp.state(), State::Error, "{error}");
            }
        }
        self.post(ends)
    }

    fn disturb(&mut self, ends: &mut [End; 2]) -> Result<()> {
        ends.iter_mut().try_for_each(|end| self.poll(end))?;
        let end = &mut ends[self.rng.usize(..2)];
        match self.rng.u8(..12) {
            0 => end.qp.abort()?,
            1 => end.region = None,
            2 => end.cq = None,
            3 => end.remote.rkey.0 ^= 1,
            4 => {
                ends.iter_mut().try_for_each(|end| self.reset(end))?;
                return self.connect(ends);
            }
            _ => {}
        }
        self.post(ends)
    }

    fn post(&mut self, ends: &mut [End; 2]) -> Result<()> {
        let from = self.rng.usize(..2);
        let remote = ends[1 - from].remote;
        let receive = ends[1 - from].qp.post_receive(0, self.take()?);
        self.posted(&mut ends[1 - from], receive);
        for operation in [0, self.rng.u8(..4)] {
            let mut buffer = self.take()?;
            let len = if operation == 3 { 8 } else { self.rng.usize(..=CAPACITY) };
            buffer.set(&[len as u8; CAPACITY][..len])?;
            let request = match operation {
                0 => Request::send(buffer),
                1 => Request::write(buffer, remote),
                2 => Request::read(buffer, remote),
                _ => Request::fetch_add(buffer, remote, 1),
            };
            let sent =
                ends[from].qp.post(if self.rng.bool() { request.unsignaled() } else { request });
            self.posted(&mut ends[from], sent);
        }
        Ok(())
    }

    fn posted(&mut self, end: &mut End, outcome: Result<(), PostError>) {
        end.lent += 1;
        if let Err(refused) = outcome {
            assert_eq!(refused.error.kind(), ErrorKind::QueueFull, "{refused}");
            self.give_back(end, refused.buffers);
        }
    }

    fn poll(&mut self, end: &mut End) -> Result<()> {
        while let Some(done) = end.cq.as_ref().map_or(Ok(None), Cq::poll)? {
            if done.status != Status::Success {
                FAILED.fetch_add(1, Relaxed);
            } else if done.kind.is_receive() {
                let message = done.buffers.iter().next().unwrap();
                assert_eq!(**message, [done.len as u8; CAPACITY][..done.len]);
                VERIFIED.fetch_add(1, Relaxed);
            }
            self.give_back(end, done.buffers.chain(done.unsignaled));
        }
        Ok(())
    }

    fn reset(&mut self, end: &mut End) -> Result<()> {
        let buffers = end.qp.reset()?;
        self.give_back(end, buffers);
        assert_eq!(end.lent, 0, "a buffer was lost");
        // This clears out the withdrawn completions, none of which may show.
        assert!(end.cq.as_ref().map_or(Ok(None), Cq::poll)?.is_none());
        Ok(())
    }

    fn destroy(&mut self, mut end: End) -> Result<()> {
        if self.rng.bool() {
            self.reset(&mut end)?;
        }
        Ok(())
    }

    fn take(&mut self) -> Result<Buffer> {
        if self.spare.is_empty() {
            self.spare = self.pd.create_buffers(16, CAPACITY)?;
            self.spare.iter_mut().for_each(|buffer| buffer.fill(MARK));
        }
        let buffer = self.spare.swap_remove(self.rng.usize(..self.spare.len()));
        assert_eq!(*buffer, [MARK; CAPACITY], "the engine wrote to a buffer that it had returned");
        Ok(buffer)
    }

    fn give_back(&mut self, end: &mut End, buffers: impl Iterator<Item = Buffer>) {
        for mut buffer in buffers {
            end.lent = end.lent.checked_sub(1).expect("a buffer came back twice");
            buffer.set(&[MARK; CAPACITY]).unwrap();
            self.spare.push(buffer);
        }
    }
}
