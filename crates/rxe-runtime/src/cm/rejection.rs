//! Saying why a connection was refused.

use rxe_control::Mode;
use rxe_core::cm::RejectReason;

use super::Id;

impl Id {
    /// The reason in words. A control plane inside the process knows no other process's listeners,
    /// so "nothing listens" alone would mislead.
    pub fn explain(&self, reason: RejectReason) -> String {
        let path = self.addresses().ok().and_then(|addresses| addresses.path);
        let on_this_host = path.is_some_and(|path| path.route.source == path.route.destination);
        let private = self.engine().client().daemon().mode == Mode::Embedded;
        if reason == RejectReason::NO_LISTENER && on_this_host && private {
            return format!(
                "{reason} of this process's own device, which no other process shares: \
                 to reach one, start both with `rxe run`, or start `rxe-daemon` first"
            );
        }
        reason.to_string()
    }
}
