//! The program's own memory, in unusual places and shapes.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::Write;
use std::ptr::{self, NonNull};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, mprotect, munmap};
use rxe_verbs::*;

use crate::rig::*;

/// A whole number of pages, whatever their size.
const LEN: usize = 1 << 16;
const WRITABLE: Access =
    Access::LOCAL_WRITE.union(Access::REMOTE_WRITE).union(Access::REMOTE_ATOMIC);

/// A file that holds the pattern, mapped.
struct Mapped(File, NonNull<std::ffi::c_void>);

impl Mapped {
    fn new() -> Self {
        let mut file = File::from(memfd_create(c"mapped", MFdFlags::MFD_CLOEXEC).unwrap());
        file.write_all(&pattern(LEN)).unwrap();
        let (len, protection) =
            (LEN.try_into().unwrap(), ProtFlags::PROT_READ | ProtFlags::PROT_WRITE);
        // SAFETY: the kernel picks the place.
        let start = unsafe { mmap(None, len, protection, MapFlags::MAP_SHARED, &file, 0) };
        Self(file, start.unwrap())
    }

    fn start(&self) -> *mut u8 {
        self.1.as_ptr().cast()
    }

    fn protect(&self, protection: ProtFlags) {
        // SAFETY: no reference to the mapping exists.
        unsafe { mprotect(self.1, LEN, protection) }.unwrap();
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: no reference to the mapping exists.
        unsafe { munmap(self.1, LEN) }.unwrap();
    }
}

#[test]
fn overlapping_unaligned_regions_on_the_stack_spare_their_neighbours() -> Result<()> {
    let (rig, mut stack) = (Rig::new()?, *b"........");
    let start = stack.as_mut_ptr();
    // SAFETY: the array is not used until both regions have been dropped.
    let regions = unsafe {
        [rig.pd.register(start.add(1), 4, WRITABLE)?, rig.pd.register(start.add(3), 4, WRITABLE)?]
    };
    rig.a.run(Request::write(b"aaaa", regions[0].remote()))?.check()?;
    rig.a.run(Request::write(b"bbbb", regions[1].remote()))?.check()?;
    assert_eq!(rig.attempt(Request::write(b"ccccc", regions[1].remote()))?, Status::RemoteAccess);
    drop(regions);
    assert_eq!(&stack, b".aabbbb.");
    Ok(())
}

#[test]
fn a_read_only_file_can_be_read_but_not_registered_for_writing() -> Result<()> {
    let (rig, file) = (Rig::new()?, Mapped::new());
    file.protect(ProtFlags::PROT_READ);
    // SAFETY: the mapping outlives the regions, and is never referenced.
    let register = |start, access| unsafe { rig.pd.register(start, LEN, access) };
    assert_refused(register(file.start(), WRITABLE), "not all mapped and writable");
    assert_refused(register(file.start(), Access::REMOTE_WRITE), "local write");
    assert_refused(register(ptr::null_mut(), Access::empty()), "not all mapped");

    let region = register(file.start(), Access::REMOTE_READ)?;
    let read = rig.a.run(Request::read(rig.pd.create_buffer(LEN)?, region.remote()))?;
    assert!(*read.into_buffer()? == pattern(LEN));
    assert_eq!(
        rig.attempt(Request::read(region.span(..)?, region.remote()))?,
        Status::LocalProtection
    );
    Ok(())
}

type Register = unsafe fn(&Pd, *mut u8, usize, Access) -> Result<Region>;

fn work_on_memory_that_has_gone_fails(register: Register) -> Result<()> {
    let rig = Rig::new()?;
    let removals: [fn(&Mapped); 2] =
        [|file| file.0.set_len(0).unwrap(), |file| file.protect(ProtFlags::PROT_NONE)];
    for remove in removals {
        let file = Mapped::new();
        // SAFETY: the mapping outlives the region, and is never referenced.
        let region = unsafe { register(&rig.pd, file.start(), LEN, Access::all()) }?;
        let (span, remote) = (region.span(..8)?, region.remote());
        rig.pd.prefetch(span, true)?;
        assert_eq!(rig.attempt(Request::write(span, remote.offset(8)))?, Status::Success);

        remove(&file);
        assert_refused(rig.pd.prefetch(span, false), "not mapped");
        assert_eq!(rig.attempt(Request::write(b"x", remote))?, Status::RemoteAccess);
        assert_eq!(rig.attempt(Request::read(rig.buffer(&[0]), remote))?, Status::RemoteAccess);
        assert_eq!(
            rig.attempt(Request::fetch_add(rig.buffer(&[0; 8]), remote, 1))?,
            Status::RemoteAccess
        );
        assert_eq!(rig.attempt(Request::write(span, remote))?, Status::LocalProtection);
    }
    Ok(())
}

#[test]
fn work_on_on_demand_memory_that_has_gone_fails_without_a_signal() -> Result<()> {
    work_on_memory_that_has_gone_fails(Pd::register_on_demand)
}

#[test]
fn with_checked_memory_the_same_goes_for_every_region() -> Result<()> {
    if std::env::var_os("RXE_CHECKED_MEMORY").is_some() {
        return work_on_memory_that_has_gone_fails(Pd::register);
    }
    // The setting is read once, so it takes a process of its own.
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    let run = again.arg("with_checked_memory").env("RXE_CHECKED_MEMORY", "1").output().unwrap();
    assert!(String::from_utf8_lossy(&run.stdout).contains("ok. 1 passed"), "{run:?}");
    Ok(())
}

#[test]
fn unmapping_an_unused_region_before_dropping_it_is_harmless() -> Result<()> {
    let (rig, file) = (Rig::new()?, Mapped::new());
    // SAFETY: no work names the region, and no peer learns its key.
    let region = unsafe { rig.pd.register(file.start(), LEN, Access::LOCAL_WRITE) }?;
    drop((file, region));
    rig.b.qp.post_receive(0, ())?;
    rig.a.run(Request::send(()))?.check()
}

#[test]
fn a_region_for_all_of_memory_is_reached_by_real_addresses() -> Result<()> {
    let (rig, text) = (Rig::new()?, b"anywhere");
    // SAFETY: nothing may write through it, and only a constant and the null page are read.
    let all = unsafe { rig.pd.register_on_demand(ptr::null_mut(), usize::MAX, Access::empty()) }?;
    let (there, address) =
        (rig.pd.create_region(8, Access::REMOTE_WRITE)?, text.as_ptr().expose_provenance());
    rig.a.run(Request::write(all.span(address..address + 8)?, there.remote()))?.check()?;
    assert_eq!(contents(&there), text);
    assert_eq!(
        rig.attempt(Request::write(all.span(..8)?, there.remote()))?,
        Status::LocalProtection
    );
    Ok(())
}

#[test]
fn once_a_region_is_dropped_in_mid_transfer_its_memory_is_never_touched() -> Result<()> {
    for reads in [false, true] {
        let (rig, file) = (Rig::new()?, Mapped::new());
        // SAFETY: the mapping outlives the region, and is never referenced.
        let region = unsafe { rig.pd.register(file.start(), LEN, Access::all()) }?;
        let (local, remote) = (rig.pd.create_region(LEN, Access::empty())?, region.remote());
        let (span, operation) =
            (local.span(..)?, if reads { Request::read } else { Request::write });
        rig.a.qp.post_all((0..100).map(|_| operation(span, remote)))?;
        rig.a.next()?.check()?;
        drop(region);
        // From here on, any access ends the test with a signal.
        file.protect(ProtFlags::PROT_NONE);
        rig.a.qp.post(operation(span, remote))?;
        let mut statuses = std::iter::repeat_with(|| rig.a.next().unwrap().status);
        assert_eq!(statuses.find(|&status| status != Status::Success), Some(Status::RemoteAccess));
    }
    Ok(())
}

#[test]
fn once_a_queue_pair_is_dropped_in_flight_its_memory_and_its_queue_are_never_touched() -> Result<()>
{
    let (Rig { pd, a, b, .. }, file) = (Rig::new()?, Mapped::new());
    // SAFETY: the mapping is never referenced, and is protected only once no work can name it.
    let region = unsafe { pd.register(file.start(), LEN, Access::all()) }?;
    let other = pd.create_region(LEN, Access::all())?;
    let (ours, theirs) = (region.span(..)?, other.span(..)?);
    b.qp.reset()?;
    a.qp.reset()?;
    a.qp.connect(b.qp.endpoint())?;
    let impatient = ConnectOptions::default().ack_timeout(std::time::Duration::from_millis(20));
    b.qp.connect_with(a.qp.endpoint(), impatient)?;
    a.qp.post_all((0..100).map(|_| Request::read(ours, other.remote())))?;
    b.qp.post_all((0..100).map(|_| Request::write(theirs, region.remote())))?;
    _ = b.next()?;

    drop(a.qp);
    file.protect(ProtFlags::PROT_NONE);
    b.qp.post(Request::write(theirs, region.remote()))?;
    while b.next()?.status == Status::Success {}
    assert_refused(b.qp.check(), "no reply");
    assert!(a.cq.poll()?.is_none());
    Ok(())
}
