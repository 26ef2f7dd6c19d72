//! How much of the caller's stack a post or a poll uses.

#![allow(unsafe_code)]

use std::hint::black_box;
use std::{ptr, thread};

use rxe_verbs::*;

const ALLOWED: usize = 4096;
const PAINT: [u8; 16 << 10] = [0x5a; _];

/// Leaves paint on the stack below the caller's, and says where it starts.
#[inline(never)]
fn paint() -> usize {
    let mut area = PAINT;
    black_box(&mut area).as_ptr().expose_provenance()
}

/// Raises `deepest` to what `call` uses.
#[inline(never)]
fn measure<R>(deepest: &mut usize, call: &mut dyn FnMut() -> R) -> R {
    let bottom = paint();
    let result = black_box(call)();
    // SAFETY: these addresses are on this thread's stack, which is mapped, and are only read.
    let byte =
        |at: usize| unsafe { ptr::with_exposed_provenance::<u8>(bottom + at).read_volatile() };
    let untouched = (0..PAINT.len()).take_while(|&at| byte(at) == PAINT[0]).count();
    *deepest = (PAINT.len() - untouched).max(*deepest);
    result
}

fn deepest_with(options: DeviceOptions) -> Result<usize> {
    let device = options.embedded().open()?;
    let (pd, cq) = (device.create_pd()?, device.create_cq(16)?);
    // On one shard, the polling thread does the work of both ends.
    let domain = device.create_thread_domain();
    let make = || pd.qp_builder(QpKind::Rc, &cq).thread_domain(&domain).build();
    let (a, b, region) = (make()?, make()?, pd.create_region(1 << 20, Access::all())?);
    a.connect(b.endpoint())?;
    b.connect(a.endpoint())?;

    let (remote, mut deepest) = (region.remote(), 0);
    for len in (0..200).map(|round| 1 << (round % 20)) {
        let (near, far) = (|| region.span(1 << 19..(1 << 19) + len), region.span(..len)?);
        let mut receive = Some(far);
        measure(&mut deepest, &mut || receive.take().map(|it| b.post_receive(0, it)))
            .transpose()?;
        for request in [
            // It goes deepest, and so does the first packet to a peer.
            Request::read(near()?, remote),
            Request::send(near()?),
            Request::write(near()?, remote),
            Request::fetch_add(region.span(8..16)?, remote, 1),
        ] {
            let mut request = Some(request);
            measure(&mut deepest, &mut || request.take().map(|it| a.post(it))).transpose()?;
        }
        for _ in 0..5 {
            let polls = std::iter::repeat_with(|| measure(&mut deepest, &mut || cq.poll()));
            polls.filter_map(Result::transpose).next().unwrap()?.check()?;
        }
    }
    Ok(deepest)
}

#[test]
#[cfg_attr(debug_assertions, ignore = "it needs --release")]
fn posts_and_polls_use_less_than_4_kib_of_stack() {
    let all = Device::options;
    for options in [all(), all().udp_only(), all().faults("loss=1%,reorder=1%")] {
        let deepest = thread::spawn(|| deepest_with(options)).join().unwrap().unwrap();
        println!("{deepest} bytes");
        assert!((500..ALLOWED).contains(&deepest), "{deepest} bytes");
    }
}
