//! Brings the [sysfs view](rxe_control::sysfs) up to date when a program is about to look at it.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::call;
use crate::explain::explain;

/// Programs read hundreds of files in a row, so the view counts as fresh for this long.
const LIFESPAN: Duration = Duration::from_millis(10);
/// A daemon that took this long is frozen or swamped, and is left alone for as long again.
const SLOW: Duration = Duration::from_secs(1);

/// The root, and until when it is fresh. Nobody waits for this lock, so `fork` cannot strand it.
static FRESH: Mutex<Option<(PathBuf, Instant)>> = Mutex::new(None);

/// `rxe-preload` calls this for the view's root. It returns the length, or 0 if there is no view.
#[unsafe(no_mangle)]
unsafe extern "C" fn verbs_rxe_view(out: *mut u8, room: usize) -> usize {
    let copy = || {
        let root = fresh().or_else(refresh)?;
        let root = Some(root.as_os_str().as_bytes()).filter(|root| root.len() <= room)?;
        // SAFETY: the buffer has `room` bytes.
        unsafe { out.copy_from_nonoverlapping(root.as_ptr(), root.len()) };
        Some(root.len())
    };
    call::quietly(copy).unwrap_or(0)
}

fn fresh() -> Option<PathBuf> {
    let (root, until) = FRESH.try_lock().ok()?.clone()?;
    (Instant::now() < until).then_some(root)
}

fn refresh() -> Option<PathBuf> {
    let start = Instant::now();
    let root = rxe_control::sysfs::refresh(None)
        .inspect_err(|error| explain(format_args!("cannot show /sys/class/infiniband: {error}")))
        .ok()?;
    let taken = start.elapsed();
    if let Ok(mut fresh) = FRESH.try_lock() {
        *fresh = Some((root.clone(), start + taken + if taken > SLOW { taken } else { LIFESPAN }));
    }
    Some(root)
}
