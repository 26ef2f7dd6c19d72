//! An id's options.

use std::ffi::c_int;

use super::sys::*;
use crate::call;
use crate::error::Error;
use crate::handle::{self, Handle};

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_set_option(
    id: Handle<rdma_cm_id>,
    level: c_int,
    name: c_int,
    value: *const u8,
    len: usize,
) -> c_int {
    call::minus_one("rdma_set_option", || {
        let id = &id.get()?.inner;
        // SAFETY: the value is as long as the caller says.
        let value = unsafe { handle::array(value, len) }?;
        match (level, name, value) {
            (RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &[tos]) => {
                id.configure(|options| options.traffic_class = tos)?;
            }
            (RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &[code @ ..32]) => {
                id.configure(|options| options.ack_timeout = Some(code))?;
            }
            (RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, [_, _, _, _]) => {
                id.configure(|options| options.reuse = value != [0; 4])?;
            }
            (RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, [_, _, _, _]) => {
                id.configure(|options| options.v6_only = value != [0; 4])?;
            }
            (RDMA_OPTION_ID, RDMA_OPTION_ID_TOS..=RDMA_OPTION_ID_ACK_TIMEOUT, _) => {
                return Err(Error::invalid("the value has a wrong size or range"));
            }
            _ => return Err(Error::NOT_OFFERED),
        }
        Ok(0)
    })
}
