//! `<rdma/rsocket.h>`: descriptors, flags and C structures over `rxe-sockets`.
//!
//! Under `librspreload` a program's socket calls come here, and so would this library's own. They
//! do not, because [`rsocket`](lifecycle) refuses the kind of socket that the engine makes.

mod epoll;
mod epoll_calls;
mod lifecycle;
mod memory;
mod option_calls;
mod options;
mod poll;
mod socket;
mod table;
mod transfer;
mod wait;

use crate::error::Error;

impl From<rxe_sockets::Error> for Error {
    fn from(error: rxe_sockets::Error) -> Self {
        Self { errno: error.errno(), reason: error.reason().map(|text| text.to_owned().into()) }
    }
}
