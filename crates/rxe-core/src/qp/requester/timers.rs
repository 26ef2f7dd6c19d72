//! What a requester does when responses fail to come.

use super::Requester;
use crate::Time;
use crate::counters::Counter;
use crate::failure::Failure;
use crate::link::Link;
use crate::qp::context::{Env, Identity};
use crate::qp::recovery::Alarm;
use crate::qp::seat::Seat;

impl Requester {
    /// When [`expire`](Self::expire) next has something to do.
    #[inline]
    pub(in crate::qp) fn deadline(&self) -> Time {
        let seat = self.seat.as_ref().map_or(Time::NEVER, Seat::deadline);
        self.recovery.deadline().min(self.completer.deadline()).min(seat)
    }

    /// Acts on the timers that have run out.
    #[inline(never)]
    pub(in crate::qp) fn expire(
        &mut self,
        qp: &Identity,
        env: &mut Env,
        link: &mut impl Link,
    ) -> Result<(), Failure> {
        self.recovery.resume(env.now);
        self.digest(qp, env);
        let Some(id) = self.path() else { return Ok(()) };
        if self.window.is_awaiting() {
            let path = &env.paths[id];
            self.recovery.listen(&qp.attributes, path, env.now);
            self.recovery.excuse(self.window.sent_at(self.window.unacked()), &qp.attributes, path);
        }
        if self.completer.deadline() <= env.now {
            self.start_over(qp, env);
        }
        let now = env.now;
        let mut is_stopped = || link.is_stopped(&qp.flow(), now);
        while let Some(alarm) =
            self.recovery.expire(&qp.attributes, &env.paths[id], &mut is_stopped, now)?
        {
            let path = &mut env.paths[id];
            match alarm {
                Alarm::Timeout(since) => {
                    env.counters.count(Counter::Timeouts);
                    since.inspect(|&since| path.timed_out(since, env.now));
                    let retry_at = path.lane.book(now);
                    self.start_over(qp, env);
                    if retry_at > now {
                        self.recovery.pause_until(retry_at);
                    }
                }
                _ if !self.window.is_awaiting() => {}
                Alarm::Probe => {
                    env.counters.count(Counter::Probes);
                    self.mood.probe = true;
                    if self.seat.as_ref().is_some_and(|seat| seat.is_overtaken(path)) {
                        self.mood.overtaken = true;
                        self.stand_aside(env);
                    }
                }
                Alarm::Stall if path.is_shared() => self.stand_aside(env),
                Alarm::Stall => {}
            }
        }
        Ok(())
    }

    /// Starts the timers again, if they are running.
    pub(in crate::qp) fn restart_timers(&mut self, qp: &Identity, env: &Env) {
        self.recovery.rest();
        if let Some(path) = self.path().filter(|_| self.window.is_awaiting()) {
            self.recovery.listen(&qp.attributes, &env.paths[path], env.now);
        }
    }

    /// Gives up on every packet that is not done with.
    fn start_over(&mut self, qp: &Identity, env: &mut Env) {
        self.completer.forget(env);
        self.go_back(self.window.unacked(), qp, env);
        self.mood.went_back_to = None;
    }

    /// Leaves the window to the path's other queue pairs, until the peer answers this one.
    fn stand_aside(&mut self, env: &mut Env) {
        self.window.write_off();
        self.mood.stalled = true;
        self.settle(env);
    }
}
