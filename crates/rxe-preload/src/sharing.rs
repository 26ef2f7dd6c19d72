//! The call by which the verbs library asks to hear of the process.

use crate::observer::{self, Observer};
use crate::{handlers, heap, stderr, waits};

/// The verbs library calls this, and is never unloaded. The name changes with [`Observer`].
#[unsafe(no_mangle)]
extern "C" fn rxe_share_process_1(observer: &'static Observer) {
    heap::prepare();
    handlers::prepare();
    stderr::prepare();
    waits::prepare();
    observer::install(observer);
}
