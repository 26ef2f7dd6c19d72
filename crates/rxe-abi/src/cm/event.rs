//! Events, as programs read them.

use std::ffi::{CStr, c_char, c_int};

use rxe_core::cm::{Terms, Transport};
use rxe_runtime::cm::Receipt;

use super::sys::*;
use crate::call;
use crate::error::{Error, Result, required};
use crate::handle::Handle;
use crate::lifetimes;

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
    /// An event for `id`, with the details left to fill in.
    pub fn new(id: Handle<rdma_cm_id>, receipt: Receipt) -> Box<Self> {
        let c = rdma_cm_event { id, ..Default::default() };
        Box::new(Self { c, private_data: Vec::new(), receipt: Some(receipt) })
    }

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

    /// The peer's offer, with the depths turned to the reader's point of view.
    pub fn offer(&mut self, Terms { peer, .. }: Terms) {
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
    pub fn keep(&mut self, private_data: Vec<u8>) {
        // Programs tell that there is none by a null pointer, which an empty vector's is not.
        if private_data.is_empty() {
            return;
        }
        self.private_data = private_data;
        self.c.param.conn.private_data = self.private_data.as_ptr();
        self.c.param.conn.private_data_len = self.private_data.len() as u8;
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int {
    call::minus_one("rdma_ack_cm_event", || {
        let address = event.addr();
        if lifetimes::is_dead(address) {
            return Err(Error::invalid("the event has been acknowledged already"));
        }
        // SAFETY: the program acknowledges each event once.
        let mut event = required(unsafe { Event::from_c(event) }, "event")?;
        event.receipt = None;
        lifetimes::free("connection event", address, event);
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
