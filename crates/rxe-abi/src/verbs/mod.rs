//! `libibverbs`: one file for each kind of object.

use crate::handle::Object;

mod names;
mod rate;

pub struct Ah;

impl Object for Ah {
    const NAME: &str = "Ah";
}

pub struct CompChannel;

impl Object for CompChannel {
    const NAME: &str = "CompChannel";
}

pub struct Context;

impl Object for Context {
    const NAME: &str = "Context";
}

pub struct Cq;

impl Object for Cq {
    const NAME: &str = "Cq";
}

pub struct Device;

impl Object for Device {
    const NAME: &str = "Device";
}

pub struct Dm;

impl Object for Dm {
    const NAME: &str = "Dm";
}

pub struct Mr;

impl Object for Mr {
    const NAME: &str = "Mr";
}

pub struct Mw;

impl Object for Mw {
    const NAME: &str = "Mw";
}

pub struct Pd;

impl Object for Pd {
    const NAME: &str = "Pd";
}

pub struct Qp;

impl Object for Qp {
    const NAME: &str = "Qp";
}

pub struct Srq;

impl Object for Srq {
    const NAME: &str = "Srq";
}

pub struct Td;

impl Object for Td {
    const NAME: &str = "Td";
}

pub struct Xrcd;

impl Object for Xrcd {
    const NAME: &str = "Xrcd";
}
