//! An open device.

use std::mem::offset_of;

use crate::handle::{Object, Part, Visible};
use crate::kind::Kind;
use crate::sys::*;

#[repr(C)]
pub struct Context {
    pub c: Visible<verbs_context>,
    pub inner: rxe_runtime::Context,
}

impl Part for ibv_context {
    type Whole = Context;
}

impl Object for Context {
    type C = ibv_context;
    const KIND: Kind = Kind::Context;
    const OFFSET: usize = offset_of!(verbs_context, context);
}
