//! The list of devices.

use std::ffi::{c_char, c_int};
use std::sync::{Arc, Mutex};

use rxe_control::{Client, DeviceInfo};
use rxe_runtime::{Engine, between_forks};

use super::{c_string, lock};
use crate::call;
use crate::error::{Error, Result};
use crate::explain::explain;
use crate::handle::{Handle, Out, Visible, free_list, null_terminated, object};
use crate::sys::*;

/// Every device that has been listed. They are never freed: programs compare them by address, and
/// use them after freeing the list.
static KNOWN: Mutex<Vec<Arc<Device>>> = Mutex::new(Vec::new());

#[repr(C)]
pub struct Device {
    c: Visible<ibv_device>,
    /// Vendor libraries tell their own devices by a pointer that follows the structure.
    provider: [usize; 16],
    pub name: String,
    guid: u64,
}
object!(Device, ibv_device);

impl Device {
    pub fn of(info: &DeviceInfo) -> Handle<ibv_device> {
        between_forks(|| Self::find_or_add(info))
    }

    fn find_or_add(info: &DeviceInfo) -> Handle<ibv_device> {
        let (name, guid) = (info.name.clone(), info.guid());
        let mut known = lock(&KNOWN);
        if let Some(device) = known.iter().find(|old| old.name == name && old.guid == guid) {
            return Handle::to(device);
        }
        let node = info.verbs_node();
        let c = Visible::new(ibv_device {
            node_type: IBV_NODE_CA,
            transport_type: IBV_TRANSPORT_IB,
            name: c_string(&name),
            dev_name: c_string(&node),
            dev_path: c_string(&format!("/sys/class/infiniband_verbs/{node}")),
            ibdev_path: c_string(&format!("/sys/class/infiniband/{name}")),
            ..Default::default()
        });
        let device = Arc::new(Self { c, provider: [0; 16], name, guid });
        known.push(Arc::clone(&device));
        Handle::to(&device)
    }
}

/// The process's engine. It never embeds a control plane: no other process could reach that one.
pub fn engine() -> Result<Arc<Engine>> {
    crate::guest::settle_in();
    rxe_runtime::set_failure_hook(|qpn, what| explain(format_args!("queue pair {qpn} {what}")));
    Ok(Engine::shared(Client::attach)?)
}

/// The devices, or an error if there are none.
pub fn devices(engine: &Engine) -> Result<Vec<DeviceInfo>> {
    match engine.devices()? {
        none if none.is_empty() => {
            Err(Error::new(libc::ENODEV, "the daemon has no device: add one with `rxe link add`"))
        }
        infos => Ok(infos),
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_get_device_list(count: Out<c_int>) -> *mut Handle<ibv_device> {
    // As on a machine with no adapter, the list is empty and not an error.
    call::null("ibv_get_device_list", || {
        let infos = call::null("ibv_get_device_list", || devices(&*engine()?));
        count.map(|count| count.write(infos.len() as c_int));
        null_terminated(infos.iter().map(Device::of).collect())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_free_device_list(list: *mut Handle<ibv_device>) {
    // SAFETY: it is null or from `ibv_get_device_list`.
    _ = call::run("ibv_free_device_list", || unsafe { free_list(list) });
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_name(device: Handle<ibv_device>) -> *const c_char {
    call::null("ibv_get_device_name", || {
        let c = device.get()?.c.as_ptr().cast_const();
        Ok(c.wrapping_byte_add(std::mem::offset_of!(ibv_device, name)).cast())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_guid(device: Handle<ibv_device>) -> u64 {
    call::null("ibv_get_device_guid", || Ok(device.get()?.guid.to_be()))
}

/// The index is the kernel's, and -1 says that it has none.
#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_index(_: Handle<ibv_device>) -> c_int {
    -1
}
