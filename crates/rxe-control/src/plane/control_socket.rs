//! The control plane's own socket on a device, which receives for QP 1 and for no open slot.

use std::os::fd::{AsFd, OwnedFd};
use std::task::{Context, Poll, ready};

use rxe_core::counters::{Counter, Counters};
use rxe_core::link::Route;
use rxe_core::wire::Packet;
use rxe_core::{Gid, Qpn, Slot, Time, icrc};
use rxe_net::probe::Answerer;
use rxe_net::steering::Group;
use rxe_net::{DataPath, Settings};
use tokio::io::unix::AsyncFd;

use crate::{Refusal, sys};

pub(super) struct ControlSocket {
    pub(super) path: DataPath,
    pub(super) counted: Counters,
    readiness: AsyncFd<OwnedFd>,
    answerer: Answerer,
}

impl ControlSocket {
    pub(super) fn new(group: &Group, ifindex: u32) -> Result<Self, Refusal> {
        let failed = Refusal::system("set up its own socket");
        let settings = Settings::new(ifindex, group.port()).for_one_slot().with_environment();
        let settings = settings.map_err(|error| Refusal::Environment(error.to_string()))?;
        let socket = || group.socket(Slot::CONTROL).try_clone_to_owned();
        Ok(Self {
            path: socket().and_then(|socket| DataPath::new(socket, &settings)).map_err(&failed)?,
            counted: Counters::default(),
            readiness: socket().and_then(sys::watch).map_err(&failed)?,
            answerer: Answerer::new(group.socket(Slot::CONTROL), ifindex),
        })
    }

    /// Takes some of what has arrived, and is ready if there may be more. `deliver` gets each
    /// sound packet for QP 1, and says why if it drops it.
    pub(super) fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        gids: &[Option<Gid>],
        mut deliver: impl FnMut(Route, Packet<'_>) -> Result<(), Counter>,
    ) -> Poll<()> {
        let Ok(mut ready) = ready!(self.readiness.poll_read_ready(cx)) else {
            return Poll::Pending;
        };
        let counted = &mut self.counted;
        let batches = self.path.receive(|batch| {
            if self.answerer.answer(self.readiness.as_fd(), gids, &batch) {
                return;
            }
            let route = batch.route;
            for verified in icrc::verify_batch(batch) {
                let delivered = verified.and_then(|(bytes, _)| {
                    counted.count(Counter::PacketsReceived);
                    match Packet::parse(bytes)? {
                        packet if packet.headers.destination == Qpn::CM => deliver(route, packet),
                        _ => Err(Counter::UnknownQp),
                    }
                });
                delivered.unwrap_or_else(|reason| counted.count(reason));
            }
        });
        if batches == 0 {
            ready.clear_ready();
        }
        Poll::Ready(())
    }

    /// When the path next needs flushing, other than after a send.
    pub(super) fn deadline(&self, now: Time) -> Option<Time> {
        self.path.deadline(now)
    }

    pub(super) fn counters(&self) -> Counters {
        let mut counters = self.counted.clone();
        self.path.counters().into_iter().for_each(|(counter, total)| counters.add(counter, total));
        counters
    }
}
