//! Events, as programs read them.

use std::ffi::{CStr, c_char, c_int};

use rxe_core::cm::{DATAGRAM_QKEY, Event as News, RejectReason, Terms, Transport};
use rxe_runtime::cm::{self, Delivery, Receipt};

use super::id::Id;
use super::sys::*;
use crate::call;
use crate::checking::objects;
use crate::error::{Error, Result, required};
use crate::explain::explain;
use crate::handle::Handle;

/// An event, with what its pointers refer to.
#[repr(C)]
#[derive(Default)]
pub struct Event {
    pub c: rdma_cm_event,
    private_data: Vec<u8>,
    /// Holds up `rdma_destroy_id`.
    pub receipt: Option<Receipt>,
}

impl Event {
    pub fn into_c(self: Box<Self>) -> *mut rdma_cm_event {
        Box::into_raw(self).cast()
    }

    /// # Safety
    ///
    /// `event` must be null, or come from [`Event::into_c`] and not be used again.
    pub unsafe fn from_c(event: *mut rdma_cm_event) -> Option<Box<Self>> {
        // SAFETY: the caller's promise.
        (!event.is_null()).then(|| unsafe { Box::from_raw(event.cast()) })
    }

    /// The outcome of the call that a synchronous id waited for. The reason has been given.
    pub fn outcome(&self) -> Result {
        match (self.c.event, self.c.status) {
            (RDMA_CM_EVENT_DEVICE_REMOVAL, _) => Err(Error::quiet(libc::ENODEV)),
            (_, 0) => Ok(()),
            (_, 1..) => Err(Error::quiet(libc::ECONNREFUSED)),
            (_, status) => Err(Error::quiet(-status)),
        }
    }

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

    /// The peer's offer, with the depths turned to the reader's point of view.
    fn offer(&mut self, Terms { peer, .. }: Terms) {
        if peer.transport != Transport::Ud {
            self.c.param.conn = rdma_conn_param {
                responder_resources: peer.initiator_depth,
                initiator_depth: peer.responder_resources,
                flow_control: peer.flow_control.into(),
                retry_count: peer.retry_count,
                rnr_retry_count: peer.rnr_retry_count,
                srq: peer.srq.into(),
                qp_num: peer.qpn.get(),
                ..Default::default()
            };
        }
        self.keep(peer.private_data);
    }

    /// Both kinds of parameters start with the private data.
    fn keep(&mut self, private_data: Vec<u8>) {
        // Programs tell that there is none by a null pointer, which an empty vector's is not.
        if private_data.is_empty() {
            return;
        }
        self.private_data = private_data;
        self.c.param.conn.private_data = self.private_data.as_ptr();
        self.c.param.conn.private_data_len = self.private_data.len() as u8;
    }
}

/// Acts on an event and puts it in C's form. A request that cannot be given an id is refused, and
/// the program hears nothing of it.
pub fn translate(Delivery { token, event, receipt }: Delivery) -> Result<Option<Box<Event>>> {
    // SAFETY: a token is the address of an id, which is not destroyed while a receipt is out.
    let handle = unsafe { Handle::<Id>::at(token) };
    let id = handle.get()?;
    let is_request = matches!(event, cm::Event::Requested(_));
    let needs_qp =
        !matches!(event, cm::Event::Remote(News::Disconnected { .. } | News::TimewaitExit));
    let event = match needs_qp {
        true => id.with_qp(|qp| id.inner.absorb(event, qp)),
        // A program may well be destroying its queue pair just now.
        false => id.inner.absorb(event, None),
    }?;
    let mut translated = Box::new(Event { receipt: Some(receipt), ..Event::default() });
    translated.c.id = handle;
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

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int {
    call::minus_one("rdma_ack_cm_event", || {
        let address = event.addr();
        if objects::is_dead(address) {
            return Err(Error::invalid("the event has been acknowledged already"));
        }
        // SAFETY: the program acknowledges each event once.
        let mut event = required(unsafe { Event::from_c(event) }, "event")?;
        event.receipt = None;
        objects::free("connection event", address, event);
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_event_str(event: u32) -> *const c_char {
    const NAMES: [&CStr; 16] = [
        c"RDMA_CM_EVENT_ADDR_RESOLVED",
        c"RDMA_CM_EVENT_ADDR_ERROR",
        c"RDMA_CM_EVENT_ROUTE_RESOLVED",
        c"RDMA_CM_EVENT_ROUTE_ERROR",
        c"RDMA_CM_EVENT_CONNECT_REQUEST",
        c"RDMA_CM_EVENT_CONNECT_RESPONSE",
        c"RDMA_CM_EVENT_CONNECT_ERROR",
        c"RDMA_CM_EVENT_UNREACHABLE",
        c"RDMA_CM_EVENT_REJECTED",
        c"RDMA_CM_EVENT_ESTABLISHED",
        c"RDMA_CM_EVENT_DISCONNECTED",
        c"RDMA_CM_EVENT_DEVICE_REMOVAL",
        c"RDMA_CM_EVENT_MULTICAST_JOIN",
        c"RDMA_CM_EVENT_MULTICAST_ERROR",
        c"RDMA_CM_EVENT_ADDR_CHANGE",
        c"RDMA_CM_EVENT_TIMEWAIT_EXIT",
    ];
    NAMES.get(event as usize).unwrap_or(&c"UNKNOWN EVENT").as_ptr()
}

#[test]
fn an_event_without_private_data_points_to_none() {
    let mut event = Event::default();
    event.keep(Vec::new());
    // SAFETY: the union is zeroed, and `keep` writes only this member.
    assert!(unsafe { event.c.param.conn.private_data }.is_null());
}
