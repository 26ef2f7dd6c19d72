//! Regions, windows and keys.

use std::collections::HashSet;

use rxe_verbs::*;

use crate::rig::*;

#[test]
fn copies_are_exact_at_every_alignment_and_stay_in_range() -> Result<()> {
    let rig = Rig::new()?;
    let region = rig.pd.create_region(40, Access::empty())?;
    for (offset, len) in (0..9).flat_map(|offset| (0..26).map(move |len| (offset, len))) {
        let (mut expected, mut copy) = (vec![0xff; 40], vec![0; len]);
        region.write(0, &expected)?;
        region.write(offset, &pattern(len))?;
        region.read(offset, &mut copy)?;
        expected[offset..][..len].copy_from_slice(&pattern(len));
        assert_eq!((contents(&region), copy), (expected, pattern(len)));
    }
    assert_refused(region.write(33, &[0; 8]), "33..41 are not within the 40");
    assert_refused(region.read(usize::MAX, &mut [0; 8]), "not within");
    assert_refused(region.span(..=usize::MAX), "not within");
    assert_refused(region.atomic(4), "multiple of 8");
    assert_refused(rig.buffer(&[0; 2]).set(b"abc"), "not within the 2");
    Ok(())
}

#[test]
fn keys_and_queue_pair_numbers_cannot_be_guessed_from_earlier_ones() -> Result<()> {
    let rig = Rig::new()?;
    let distinct_steps = |numbers: Vec<u32>| {
        numbers.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).collect::<HashSet<_>>().len()
    };
    let key = |_| Ok(rig.pd.create_region(0, Access::empty())?.remote().rkey.0);
    assert!(distinct_steps((0..64).map(key).collect::<Result<_>>()?) > 55);
    let qpn = |_| Ok(rig.pd.create_qp(QpKind::Rc, &rig.a.cq)?.qpn().get());
    assert!(distinct_steps((0..64).map(qpn).collect::<Result<_>>()?) > 55);
    Ok(())
}

#[test]
fn a_dropped_region_is_out_of_reach_of_its_spans_and_its_key() -> Result<()> {
    let rig = Rig::new()?;
    let (gone, kept) =
        (rig.pd.create_region(8, Access::all())?, rig.pd.create_region(8, Access::all())?);
    let (span, remote) = (gone.span(..)?, gone.remote());
    drop(gone);
    assert_eq!(rig.attempt(Request::read(span, kept.remote()))?, Status::LocalProtection);
    assert_eq!(rig.attempt(Request::write(b"x", remote))?, Status::RemoteAccess);
    Ok(())
}

#[test]
fn reregistering_changes_rights_and_domain_but_not_the_key() -> Result<()> {
    let rig = Rig::new()?;
    let mut region = rig.pd.create_region(1, Access::REMOTE_READ)?;
    let remote = region.remote();
    let write = || rig.attempt(Request::write(b"x", remote));
    assert_eq!(write()?, Status::RemoteAccess);
    region.reregister(&rig.device.create_pd()?, Access::REMOTE_WRITE)?;
    assert_eq!(write()?, Status::RemoteAccess);
    region.reregister(&rig.pd, Access::REMOTE_WRITE)?;
    assert_refused(region.reregister(&Rig::new()?.pd, Access::empty()), "different devices");
    assert_eq!((write()?, contents(&region)), (Status::Success, b"x".to_vec()));
    Ok(())
}

#[test]
fn a_window_lends_only_its_span_and_only_until_it_is_rebound() -> Result<()> {
    let rig = Rig::new()?;
    let region = rig.pd.create_region(4, Access::WINDOW_BIND)?;
    let mut window = rig.pd.create_window(WindowKind::Type1)?;
    rig.b.run(Request::bind(&mut window, region.span(1..3)?, Access::REMOTE_WRITE))?.check()?;
    let remote = window.remote();
    assert_eq!(rig.attempt(Request::write(b"ab", remote))?, Status::Success);
    assert_eq!(rig.attempt(Request::write(b"xyz", remote))?, Status::RemoteAccess);
    rig.b.run(Request::bind(&mut window, region.span(..0)?, Access::empty()))?.check()?;
    assert_eq!(rig.attempt(Request::write(b"xy", remote))?, Status::RemoteAccess);
    assert_eq!(contents(&region), b"\0ab\0");
    Ok(())
}

#[test]
fn a_type_2_window_is_invalidated_locally_or_by_the_peer() -> Result<()> {
    let rig = Rig::new()?;
    let region = rig.pd.create_region(1, Access::WINDOW_BIND)?;
    let mut window = rig.pd.create_window(WindowKind::Type2)?;
    rig.b.run(Request::bind(&mut window, region.span(..)?, Access::REMOTE_WRITE))?.check()?;
    rig.b.run(Request::invalidate(&window))?.check()?;
    rig.b.run(Request::bind(&mut window, region.span(..)?, Access::REMOTE_WRITE))?.check()?;
    rig.a.run(Request::write(b"x", window.remote()))?.check()?;

    rig.b.qp.post_receive(0, ())?;
    rig.a.run(Request::send(()).invalidating(window.remote().rkey))?.check()?;
    assert_eq!(rig.b.next()?.invalidated, Some(window.remote().rkey));
    assert_eq!(rig.a.run(Request::write(b"y", window.remote()))?.status, Status::RemoteAccess);
    assert_eq!(contents(&region), b"x");
    Ok(())
}

#[test]
fn device_memory_is_reached_from_address_zero_of_its_region() -> Result<()> {
    let rig = Rig::new()?;
    let memory = rig.device.create_device_memory(16)?;
    memory.write(8, b"abcdefgh")?;
    let region = memory.register(&rig.pd, 8.., Access::REMOTE_WRITE)?;
    assert_eq!(region.remote().address, 0);
    rig.a.run(Request::write(region.span(..4)?, region.remote().offset(4)))?.check()?;
    let mut copy = [0; 8];
    memory.read(8, &mut copy)?;
    assert_eq!(&copy, b"abcdabcd");
    Ok(())
}

#[test]
fn a_peer_and_the_program_can_write_neighbouring_bytes_of_a_shared_region_at_once() -> Result<()> {
    let rig = Rig::new()?;
    let region = rig.pd.create_region(5, Access::REMOTE_WRITE)?;
    let own = |count: u16| -> Result<bool> {
        let mut copy = [0; 2];
        region.write(3, &count.to_ne_bytes())?;
        region.read(3, &mut copy).map(|()| copy == count.to_ne_bytes())
    };
    std::thread::scope(|scope| {
        let peer = scope.spawn(|| {
            (1..=200).try_for_each(|n| rig.a.run(Request::write(&[n; 3], region.remote()))?.check())
        });
        let mut counts = (0..=u16::MAX).cycle().take_while(|_| !peer.is_finished());
        assert!(counts.all(|count| own(count).unwrap()));
        peer.join().unwrap()
    })?;
    let mut theirs = [0; 3];
    region.read(0, &mut theirs)?;
    assert_eq!(theirs, [200; 3]);
    assert_refused(rig.pd.prefetch(region.span(..)?, false), "only on-demand");
    Ok(())
}
