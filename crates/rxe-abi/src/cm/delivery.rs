//! Waiting for an event, acting on it, and handing it to the program.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::Arc;

use rxe_core::cm::{DATAGRAM_QKEY, Event as News, RejectReason};
use rxe_runtime::cm::{self, Delivery};

use super::channel::Channel;
use super::event::Event;
use super::id::Id;
use super::sys::*;
use crate::call;
use crate::error::{Error, Result, required};
use crate::explain::explain;
use crate::handle::Handle;

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_get_cm_event(
    channel: Handle<rdma_event_channel>,
    event: Option<NonNull<*mut rdma_cm_event>>,
) -> c_int {
    const NAME: &str = "rdma_get_cm_event";
    let outcome = call::wait(
        NAME,
        || required(event, "event").and(Channel::for_reader(channel)?.descriptor()),
        || {
            let Some(taken) = Channel::for_reader(channel)?.claim()? else { return Ok(false) };
            // SAFETY: the program gives a place for the event.
            unsafe { required(event, "event")?.write(taken.into_c()) };
            Ok(true)
        },
    );
    if outcome == 0 || call::get_errno() != libc::EBADF {
        return outcome;
    }
    call::await_exit();
    call::minus_one(NAME, || Err(Error::new(libc::EBADF, "the event channel has been closed")))
}

impl Id {
    /// For a call whose outcome is an event. `begin` says whether one is to come, and if the id is
    /// synchronous, that is awaited and left in `id->event`. The entry point must be as for
    /// [`call::wait`].
    pub fn step(
        name: &str,
        id: Handle<rdma_cm_id>,
        begin: impl FnOnce(&Self) -> Result<bool>,
    ) -> c_int {
        let waits = call::run(name, || Ok(begin(id.get()?)? && id.get()?.held().synchronous));
        let channel = || Ok::<_, Error>(Arc::clone(&id.get()?.held().channel));
        let claim = || {
            let Some(event) = channel()?.claim()? else { return Ok(false) };
            let outcome = event.outcome();
            id.get()?.keep(Some(event));
            outcome.map(|()| true)
        };
        match waits {
            Ok(true) => {
                rxe_check::Call::go_on();
                call::wait(name, || channel()?.descriptor(), claim)
            }
            Ok(false) => 0,
            Err(_) => -1,
        }
    }
}

impl Channel {
    /// The event for a token that has been taken, unless it was withdrawn.
    pub fn claim(&self) -> Result<Option<Box<Event>>> {
        let taken =
            self.inner.claim().map_err(|error| Error::new(libc::ENODEV, error.to_string()))?;
        taken.map_or(Ok(None), translate)
    }
}

/// Acts on an event and puts it in C's form. A request that cannot be given an id is refused, and
/// the program hears nothing of it.
fn translate(Delivery { token, event, receipt }: Delivery) -> Result<Option<Box<Event>>> {
    // SAFETY: a token is the address of an id, which is not destroyed while a receipt is out.
    let handle = unsafe { Handle::<rdma_cm_id>::at(token) };
    let id = handle.get()?;
    let is_request = matches!(event, cm::Event::Requested(_));
    let needs_qp =
        !matches!(event, cm::Event::Remote(News::Disconnected { .. } | News::TimewaitExit));
    let event = match needs_qp {
        true => id.with_qp(|qp| id.inner.absorb(event, qp)),
        // A program may well be destroying its queue pair just now.
        false => id.inner.absorb(event, None),
    }?;
    let mut translated = Event::new(handle, receipt);
    match translated.describe(id, event) {
        Ok(outcome) => (translated.c.event, translated.c.status) = outcome,
        Err(Error { reason, .. }) if is_request => {
            explain(format_args!("refused a connection: {}", reason.unwrap_or_default()));
            return Ok(None);
        }
        Err(error) => return Err(error),
    }
    Ok(Some(translated))
}

impl Event {
    /// Fills in the details, and returns the event's type and status.
    fn describe(&mut self, id: &Id, event: cm::Event) -> Result<(u32, c_int)> {
        let failed = |kind, step: &str, error: rxe_runtime::Error| {
            explain(format_args!("{step}: {error}"));
            (kind, -error.errno())
        };
        Ok(match event {
            cm::Event::Remote(news) => return self.describe_news(id, news),
            cm::Event::Requested(request) => {
                let terms = request.terms()?.unwrap_or_default();
                self.c.listen_id = self.c.id;
                self.c.id = Handle::own(id.adopt(*request, terms.peer.transport)?);
                self.offer(terms);
                (RDMA_CM_EVENT_CONNECT_REQUEST, 0)
            }
            cm::Event::Connected(terms) => {
                self.offer(terms);
                (RDMA_CM_EVENT_ESTABLISHED, 0)
            }
            cm::Event::ConnectError(error) => {
                failed(RDMA_CM_EVENT_CONNECT_ERROR, "rdma_connect", error)
            }
            cm::Event::AddressResolved => (RDMA_CM_EVENT_ADDR_RESOLVED, 0),
            cm::Event::AddressError(error) => {
                failed(RDMA_CM_EVENT_ADDR_ERROR, "rdma_resolve_addr", error)
            }
            cm::Event::RouteResolved => (RDMA_CM_EVENT_ROUTE_RESOLVED, 0),
            cm::Event::Joined(membership) => {
                self.c.param.ud = rdma_ud_param {
                    private_data: membership.token as *const u8,
                    private_data_len: 0,
                    ah_attr: id.device()?.ah_attr(&membership.route)?,
                    qp_num: rxe_core::Qpn::MULTICAST.get(),
                    qkey: DATAGRAM_QKEY,
                };
                (RDMA_CM_EVENT_MULTICAST_JOIN, 0)
            }
            cm::Event::JoinError(membership, error) => {
                self.c.param.ud.private_data = membership.token as *const u8;
                failed(RDMA_CM_EVENT_MULTICAST_ERROR, "rdma_join_multicast", error)
            }
        })
    }

    fn describe_news(&mut self, id: &Id, news: News) -> Result<(u32, c_int)> {
        let peer = id.inner.addresses()?.peer;
        let say = |why: &dyn std::fmt::Display| {
            peer.inspect(|peer| explain(format_args!("no connection with {peer}: {why}")));
        };
        Ok(match news {
            News::Accepted(terms) => {
                self.offer(terms);
                (RDMA_CM_EVENT_CONNECT_RESPONSE, 0)
            }
            News::Found(terms) => {
                let ah_attr = id.device()?.ah_attr(&terms.path.route)?;
                let (qp_num, qkey) = (terms.peer.qpn.get(), terms.peer.qkey);
                self.c.param.ud = rdma_ud_param { ah_attr, qp_num, qkey, ..Default::default() };
                self.keep(terms.peer.private_data);
                (RDMA_CM_EVENT_ESTABLISHED, 0)
            }
            News::Rejected { reason, private_data } => {
                // An application's refusal is part of its own protocol.
                if reason != RejectReason::APPLICATION {
                    say(&reason);
                }
                self.keep(private_data);
                (RDMA_CM_EVENT_REJECTED, reason.0.into())
            }
            News::NotFound { status, private_data } => {
                if status == 1 {
                    say(&RejectReason::NO_LISTENER);
                }
                self.keep(private_data);
                (RDMA_CM_EVENT_UNREACHABLE, status.into())
            }
            News::Unreachable => {
                say(&"it does not reply; `rxe doctor` with its address finds out why");
                (RDMA_CM_EVENT_UNREACHABLE, -libc::ETIMEDOUT)
            }
            News::Established => (RDMA_CM_EVENT_ESTABLISHED, 0),
            News::Disconnected { timed_out } => {
                (RDMA_CM_EVENT_DISCONNECTED, if timed_out { -libc::ETIMEDOUT } else { 0 })
            }
            News::TimewaitExit => (RDMA_CM_EVENT_TIMEWAIT_EXIT, 0),
            News::DeviceRemoved => (RDMA_CM_EVENT_DEVICE_REMOVAL, 0),
            News::Requested { .. } => return Err(Error::invalid("a request came without an id")),
        })
    }
}
