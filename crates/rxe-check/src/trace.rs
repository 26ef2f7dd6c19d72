//! Where in the program a call was made.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fs, ptr, slice};

use rxe_guest::Memo;

use crate::run::Frame;

/// The program's frames that are kept. The first ones may be the header's inline functions.
const KEPT: usize = 4;
/// Enough for ours too, in a build that inlines nothing.
pub(crate) const UNWOUND: usize = 56;

/// The innermost return addresses outside this library, padded with zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Trace([usize; KEPT]);

impl Trace {
    /// It takes some microseconds.
    #[inline(never)]
    pub fn here() -> Self {
        let mut frames = [ptr::null_mut(); UNWOUND];
        // SAFETY: the array has room for that many.
        let count = unsafe { libc::backtrace(frames.as_mut_ptr(), UNWOUND as c_int) };
        Self::of(frames.iter().take(count as usize).map(|frame| frame.addr()))
    }

    /// Takes as many of a stack's return addresses as it needs, the innermost first.
    pub fn of(addresses: impl Iterator<Item = usize>) -> Self {
        fn own_code() -> Range<usize> {
            locate(own_code as fn() -> _ as usize).map_or(0..0, |(_, code)| code)
        }
        static START: Memo = Memo::new(|| own_code().start);
        static END: Memo = Memo::new(|| own_code().end);
        let is_ours = |address: &usize| (START.get()..END.get()).contains(address);
        // A sanitizer's `backtrace` comes before our frames.
        let mut theirs = addresses.skip_while(|it| !is_ours(it)).skip_while(is_ours);
        Self(std::array::from_fn(|_| theirs.next().unwrap_or(0)))
    }

    pub fn is_empty(&self) -> bool {
        self.0[0] == 0
    }

    /// The calls, in a form that means something to another process.
    pub fn frames(&self) -> Vec<Frame> {
        let calls = self.0.iter().map_while(|after| after.checked_sub(2));
        calls.filter_map(locate).map(|(frame, _)| frame).collect()
    }
}

/// The place of `address` in its file, and the segment that it is in.
fn locate(address: usize) -> Option<(Frame, Range<usize>)> {
    type Search = (usize, Option<(Frame, Range<usize>)>);

    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, it: *mut c_void) -> c_int {
        // SAFETY: the loader describes a loaded file, and `it` is the search below.
        let (info, (address, found)) = unsafe { (&*info, &mut *it.cast::<Search>()) };
        // SAFETY: as above.
        let (name, headers) = unsafe {
            let headers = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (CStr::from_ptr(info.dlpi_name), headers)
        };
        let bias = info.dlpi_addr as usize;
        let mut segments = headers.iter().filter(|it| it.p_type == libc::PT_LOAD).map(|it| {
            let start = bias.wrapping_add(it.p_vaddr as usize);
            start..start.saturating_add(it.p_memsz as usize)
        });
        let Some(segment) = segments.find(|segment| segment.contains(address)) else { return 0 };
        let file = match name.to_bytes() {
            // The process's own link ends with its main thread.
            [] => fs::read_link("/proc/thread-self/exe"),
            name => std::path::absolute(PathBuf::from(OsStr::from_bytes(name))),
        };
        let file = file.unwrap_or_default().into_os_string();
        *found = Some((Frame { file, address: address.wrapping_sub(bias) as u64 }, segment));
        1
    }

    let mut search: Search = (address, None);
    // SAFETY: `visit` takes a search.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}
