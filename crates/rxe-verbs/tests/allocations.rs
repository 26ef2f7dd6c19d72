//! Counts every allocation of the process, so it has a program to itself.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rxe_verbs::*;

struct Counting;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: as for this call.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: as for this call.
        unsafe { System.dealloc(start, layout) }
    }
}

#[test]
fn nothing_is_allocated_per_packet_or_per_work_request() -> Result<()> {
    let device = Device::options().embedded().open()?;
    let (pd, cq) = (device.create_pd()?, device.create_cq(16)?);
    let (srq, region) = (pd.create_srq(4, 1)?, pd.create_region(20_000, Access::all())?);
    let a = pd.create_qp(QpKind::Rc, &cq)?;
    let b = pd
        .qp_builder(QpKind::Rc, &cq)
        .srq(&srq)
        .thread_domain(&device.create_thread_domain())
        .build()?;
    a.connect(b.endpoint())?;
    b.connect(a.endpoint())?;

    let (mut spare, remote) = (pd.create_buffers(6, 10_000)?, region.remote());
    let mut round = || -> Result<()> {
        let mut take = || spare.pop().unwrap();
        srq.post_receive(0, take())?;
        a.post_receive(0, take())?;
        b.post(Request::send(region.span(..10_000)?))?;
        a.post_all([
            Request::send(take()).unsignaled(),
            Request::write([take(), take()], remote).unsignaled(),
            Request::write(b"inline", remote).unsignaled(),
            Request::fetch_add(region.span(8..16)?, remote, 1).unsignaled(),
            Request::read(take(), remote),
        ])?;
        (0..4).try_for_each(|_| {
            let done = cq.wait(Duration::from_secs(60))?;
            done.check().map(|()| spare.extend(done.buffers.chain(done.unsignaled)))
        })
    };
    // Queues and pools grow to their working size at moments that depend on timing. An allocation
    // per packet or request would show in every stretch.
    let mut counts = Vec::with_capacity(10);
    while counts.len() < 10 && counts.last() != Some(&0) {
        let before = ALLOCATIONS.load(Relaxed);
        (0..200).try_for_each(|_| round())?;
        counts.push(ALLOCATIONS.load(Relaxed) - before);
    }
    assert!(counts[0] > 0, "the first stretch warms up, which shows that counting works");
    assert_eq!(counts.last(), Some(&0), "{counts:?}");
    Ok(())
}
