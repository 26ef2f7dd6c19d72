//! What the library does as the process ends.

use rxe_guest::sanitizers;

use crate::cm::Shared;

/// `rxe-abi-build` asks for this by name, as nothing else refers to it.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".fini_array")]
static rxe_on_unload: extern "C" fn() = on_unload;

/// Valgrind takes a thread that is still running for a leak, and the program cannot close the
/// contexts that keep ours going. Elsewhere that is no reason to pull them from under its threads.
extern "C" fn on_unload() {
    _ = std::panic::catch_unwind(rxe_check::exit);
    if sanitizers::is_under_valgrind() {
        _ = std::panic::catch_unwind(Shared::close_all);
    }
}
